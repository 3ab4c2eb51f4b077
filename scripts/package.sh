#!/usr/bin/env bash
# Builds a static topicfs for Linux as a tarball, a .deb and a container image, and prints their paths.
#
#   [VERSION=1.2.0] [OUT=dist] scripts/package.sh [amd64] [arm64]
#
# With no argument it builds both. The version is taken from git unless it is given.
set -euo pipefail
umask 022

die() {
	echo "package.sh: $1" >&2
	exit "${2-1}"
}

# A tag v1.2.0 gives 1.2.0, and the third commit after it 1.2.0+3.gHASH.
version_from_git() {
	local described
	if described=$(git describe --tags --match 'v[0-9]*' --dirty=+dirty 2>/dev/null); then
		sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/; s/-/~/g' <<<"$described"
	else
		described=$(git describe --always --exclude '*' --dirty=+dirty) || die "this is not a git checkout, so set VERSION"
		echo "0.0.0+$(git rev-list --count HEAD).g$described"
	fi
}

build() { # ARCH FILE
	GOARCH=$1 go build -trimpath -buildvcs=false -ldflags "-s -w -X topicfs/internal/app/cli.version=$version" -o "$2" .
}

# The binary holds Go's library and these modules, whose licences ask to go with it.
other_licences() {
	local module folder file
	while read -r module folder; do
		while read -r file; do
			printf '==== %s ====\n\n%s\n\n' "$module" "$(<"$file")"
		done < <(find "$folder/" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' | sort)
	done < <(
		echo "Go $(go env GOROOT)"
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' . | sort -u
	)
}

# Lays out all that is the same on every architecture, as it lies under /usr or /usr/local.
lay_out_common() { # PREFIX
	local share=$1/share native=$work/topicfs
	build "$(go env GOHOSTARCH)" "$native"
	mkdir -p "$1"/{bin,sbin,lib/systemd/system} \
		"$share"/{doc/topicfs,man/man1,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
	ln -s ../bin/topicfs "$1/sbin/mount.topicfs"
	cp scripts/packaging/topicfs.service "$1/lib/systemd/system/"
	"$native" man | gzip -9n >"$share/man/man1/topicfs.1.gz"
	"$native" completion bash >"$share/bash-completion/completions/topicfs"
	"$native" completion zsh >"$share/zsh/site-functions/_topicfs"
	"$native" completion fish >"$share/fish/vendor_completions.d/topicfs.fish"
	cp -r README.md LICENSE docs "$share/doc/topicfs/"
	{ printf '%s\n\n' "$(<LICENSE)" && other_licences; } >"$share/doc/topicfs/copyright"
	chmod -R u=rwX,go=rX "$1"
}

archive() { tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$@"; }

make_tarball() { # PREFIX FILE
	archive -C "$(dirname "$1")" -c "$(basename "$1")" | gzip -n >"$2"
}

make_deb() { # PREFIX FILE ARCH
	local root=$work/deb-$3
	mkdir -p "$root/DEBIAN"
	cp -a "$1" "$root/usr"
	mv "$root"/usr/share/zsh/{site-functions,vendor-completions} # where Debian's zsh looks
	install scripts/packaging/debian/{postinst,prerm} "$root/DEBIAN/"
	sed "s/@VERSION@/$version/; s/@ARCH@/$3/; s/@SIZE@/$(du -sk --apparent-size "$root/usr" | cut -f1)/" \
		scripts/packaging/debian/control >"$root/DEBIAN/control"
	(cd "$root" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$2" >/dev/null
}

# Moves a file into an image's blobs, and prints the fields that describe it there.
add_blob() { # LAYOUT FILE MEDIA_TYPE
	local digest
	digest=$(sha256sum <"$2" | cut -c1-64)
	printf '"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %d' "$3" "$digest" "$(stat -c %s "$2")"
	mv "$2" "$1/blobs/sha256/$digest"
}

blob_path() { sed -E 's|.*"sha256:([0-9a-f]+)".*|blobs/sha256/\1|' <<<"$1"; }

# The image has one layer, with no shell and no libraries. Its user owns only /data.
make_image() { # PREFIX FILE ARCH
	local root=$work/root-$3 layout=$work/image-$3 user=65532 tag=${version//[+~]/_} content layer config manifest
	mkdir -p "$root"/{usr/bin,usr/share/doc/topicfs,etc/ssl/certs,tmp,data} "$layout/blobs/sha256"
	cp "$1/bin/topicfs" "$root/usr/bin/"
	cp "$1/share/doc/topicfs/copyright" "$root/usr/share/doc/topicfs/"
	# For an archive over HTTPS. These are Mozilla's alone, without any authority that this machine has added.
	cat "$authorities"/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
	echo "topicfs:x:$user:$user::/data:/nonexistent" >"$root/etc/passwd"
	echo "topicfs:x:$user:" >"$root/etc/group"
	chmod 1777 "$root/tmp"
	chmod 700 "$root/data"
	archive -C "$root" -cf "$root.tar" etc tmp usr
	archive -C "$root" --owner=$user --group=$user -rf "$root.tar" data
	content=$(sha256sum <"$root.tar" | cut -c1-64)
	gzip -n "$root.tar"
	layer=$(add_blob "$layout" "$root.tar.gz" layer.v1.tar+gzip)
	sed "s/@VERSION@/$version/; s/@ARCH@/$3/; s/@USER@/$user/g; s/@LAYER@/$content/; s/@CREATED@/$(date -ud "@$SOURCE_DATE_EPOCH" +%FT%TZ)/" \
		scripts/packaging/image.json >"$work/config"
	config=$(add_blob "$layout" "$work/config" config.v1+json)
	printf '{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": {%s}, "layers": [{%s}]}\n' \
		"$config" "$layer" >"$work/manifest"
	manifest=$(add_blob "$layout" "$work/manifest" manifest.v1+json)
	printf '{"schemaVersion": 2, "manifests": [{%s, "annotations": {"%s": "%s", "%s": "%s"}}]}\n' "$manifest" \
		org.opencontainers.image.ref.name "$tag" io.containerd.image.name "docker.io/library/topicfs:$tag" >"$layout/index.json"
	echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
	# docker load reads this one, unless it keeps its images in containerd.
	printf '[{"Config": "%s", "RepoTags": ["topicfs:%s"], "Layers": ["%s"]}]\n' "$(blob_path "$config")" "$tag" "$(blob_path "$layer")" >"$layout/manifest.json"
	archive -C "$layout" -cf "$2" blobs index.json manifest.json oci-layout
}

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
out=$(realpath -m "${OUT:-$checkout/dist}")
cd "$checkout"

(($#)) || set -- amd64 arm64
for arch; do
	[[ $arch == amd64 || $arch == arm64 ]] || die "unknown architecture $arch: choose amd64 or arm64" 2
done
version=${VERSION:-$(version_from_git)}
[[ $version =~ ^[0-9][A-Za-z0-9.+~]*$ ]] || die "the version $version must start with a digit, and hold only letters, digits and . + ~" 2
command -v dpkg-deb >/dev/null || die "dpkg-deb is missing: install the package dpkg"
authorities=/usr/share/ca-certificates/mozilla
[[ -d $authorities ]] || die "$authorities is missing: install the package ca-certificates"

export CGO_ENABLED=0 GOOS=linux LC_ALL=C
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

lay_out_common "$work/common"
for arch; do
	name=topicfs-$version-linux-$arch
	tarball=$out/$name.tar.gz deb=$out/topicfs_${version}_$arch.deb image=$out/$name.oci.tar
	cp -a "$work/common" "$work/$name"
	build "$arch" "$work/$name/bin/topicfs"
	make_tarball "$work/$name" "$tarball"
	make_deb "$work/$name" "$deb" "$arch"
	make_image "$work/$name" "$image" "$arch"
	printf '%s\n' "$tarball" "$deb" "$image"
done
