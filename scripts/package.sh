#!/usr/bin/env bash
# Builds a static topicfs for Linux as a tarball and a .deb, and prints their paths.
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

make_tarball() { # PREFIX FILE
	tar -C "$(dirname "$1")" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		-c "$(basename "$1")" | gzip -n >"$2"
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

export CGO_ENABLED=0 GOOS=linux LC_ALL=C
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

lay_out_common "$work/common"
for arch; do
	name=topicfs-$version-linux-$arch
	tarball=$out/$name.tar.gz deb=$out/topicfs_${version}_$arch.deb
	cp -a "$work/common" "$work/$name"
	build "$arch" "$work/$name/bin/topicfs"
	make_tarball "$work/$name" "$tarball"
	make_deb "$work/$name" "$deb" "$arch"
	printf '%s\n' "$tarball" "$deb"
done
