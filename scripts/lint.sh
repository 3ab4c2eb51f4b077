#!/usr/bin/env bash
# Runs gofmt, go vet and the pinned golangci-lint on every module, tests included.
# With arguments, lints only those packages of the current module: scripts/lint.sh ./segment/...
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
linter=$("$root/scripts/tools.sh" install golangci-lint)

# The linter finds a cached result by the files' contents, yet keeps their absolute paths in it. A result
# from another checkout would be judged by that checkout's paths and lines, so each has its own cache.
# shellcheck source=scripts/versions.sh
. "$root/scripts/versions.sh"
GOLANGCI_LINT_CACHE=$cache/lint-results/$(sha256sum <<<"$root" | cut -c1-16)
export GOLANGCI_LINT_CACHE

# With the flags of package.sh, so that the two share Go's cache.
GOFLAGS="$(go env GOFLAGS) -trimpath"
export GOFLAGS CGO_ENABLED=0

lint() {
	go vet "$@"
	"$linter" run --config "$root/.golangci.yml" "$@"
}

if (($#)); then
	lint "$@"
	exit
fi

cd "$root"
tracked() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

unformatted=$(tracked '*.go' | xargs -0 gofmt -l)
if [[ -n $unformatted ]]; then
	printf 'gofmt would change:\n%s\n' "$unformatted" >&2
	exit 1
fi

mapfile -d '' modules < <(tracked go.mod '*/go.mod')
for module in "${modules[@]}"; do
	cd "$root/$(dirname "$module")"
	lint ./...
done
