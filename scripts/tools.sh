#!/usr/bin/env bash
# Builds the pinned versions of outside tools, once, into a cache outside the repository.
set -euo pipefail

usage() {
	cat >&2 <<'END'
usage: scripts/tools.sh install|path golangci-lint|uutils

  install   build the tool unless it is there (uutils needs cargo), and print its path
  path      print its path, or fail if it is not there
END
	exit 2
}

# shellcheck source=scripts/versions.sh
. "$(dirname "${BASH_SOURCE[0]}")/versions.sh"

[[ $# == 2 && ($1 == install || $1 == path) ]] || usage
case $2 in
golangci-lint)
	home=$cache/golangci-lint-$golangci_lint_version
	program=$home/golangci-lint
	build=(env "GOBIN=$home" go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$golangci_lint_version")
	;;
uutils)
	# Only the tools that the tests compare with GNU's, and unoptimized, which builds far sooner.
	home=$cache/uutils-$uutils_version
	program=$home/bin/coreutils
	build=(cargo install --quiet --locked --debug --root "$home" "coreutils@$uutils_version"
		--no-default-features --features "cat,tail,cp" --bin coreutils)
	;;
*) usage ;;
esac

if [[ ! -x $program ]]; then
	if [[ $1 == path ]]; then
		echo "not installed; run scripts/tools.sh install $2" >&2
		exit 1
	fi
	echo "tools.sh: building $2 into $home" >&2
	"${build[@]}" >&2
fi
echo "$program"
