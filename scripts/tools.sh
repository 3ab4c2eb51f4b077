#!/usr/bin/env bash
# Installs the pinned versions of outside tools, once, into a cache outside the repository.
set -euo pipefail

usage() {
	cat >&2 <<'END'
usage: scripts/tools.sh install|path golangci-lint|uutils|python|minio|rclone

  install   install the tool unless it is there, and print its path
  path      print its path, or fail if it is not there

python is an interpreter that has the packages of scripts/requirements.txt.
uutils needs cargo. minio and rclone are S3 servers, and need micromamba.
END
	exit 2
}

# shellcheck source=scripts/versions.sh
. "$(dirname "${BASH_SOURCE[0]}")/versions.sh"

install_python() {
	python3 -m venv --clear "$home"
	"$program" -m pip install --quiet --disable-pip-version-check --requirement "$requirements"
	touch "$installed"
}

installed= # a file that appears last, where that is not the program itself
[[ $# == 2 && ($1 == install || $1 == path) ]] || usage
case $2 in
golangci-lint)
	home=$cache/golangci-lint-$golangci_lint_version
	program=$home/bin/golangci-lint
	if command -v micromamba >/dev/null; then # conda-forge's build saves minutes of compiling
		build=(micromamba create --quiet --yes --prefix "$home" --channel conda-forge "golangci-lint=$golangci_lint_version")
	else
		build=(env "GOBIN=$home/bin" go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint_version")
	fi
	;;
uutils)
	# Only the tools that the tests compare with GNU's, and unoptimized, which builds far sooner.
	home=$cache/uutils-$uutils_version
	program=$home/bin/coreutils
	build=(env CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug --root "$home" "coreutils@$uutils_version"
		--no-default-features --features "cat,tail,cp" --bin coreutils)
	;;
python)
	requirements=$(dirname "${BASH_SOURCE[0]}")/requirements.txt
	home=$cache/python-$(sha256sum <"$requirements" | head -c 12)
	program=$home/bin/python
	installed=$home/installed
	build=(install_python)
	;;
minio)
	home=$cache/minio-$minio_version
	program=$home/bin/minio
	build=(micromamba create --quiet --yes --prefix "$home" --channel conda-forge "minio-server=$minio_version")
	;;
rclone)
	home=$cache/rclone-$rclone_version
	program=$home/bin/rclone
	build=(micromamba create --quiet --yes --prefix "$home" --channel conda-forge "rclone=$rclone_version")
	;;
*) usage ;;
esac

if [[ ! -e ${installed:-$program} ]]; then
	if [[ $1 == path ]]; then
		echo "not installed; run scripts/tools.sh install $2" >&2
		exit 1
	fi
	echo "tools.sh: installing $2 into $home" >&2
	"${build[@]}" >&2
fi
echo "$program"
