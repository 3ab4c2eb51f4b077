#!/usr/bin/env bash
# Runs every test, most with the race detector. Only Go is required: a test that lacks FUSE, Java or another
# outside part says so and is skipped, unless CI=true, where it fails.
# Arguments go to go test in place of ./...: scripts/test.sh ./test -run TestScript/first_steps
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

go_without() {
	if [[ ${CI-} == true ]]; then
		echo "test.sh: CI=true, so the tests cannot run without $1" >&2
		exit 1
	fi
	echo "test.sh: running without $1" >&2
}

scripts/kafka.sh fetch || go_without "Kafka"
scripts/kafka.sh --version 2.8 fetch || go_without "Kafka 2.8"

# lint.sh runs go vet, which go test would run again on every dependency.
common=(-count=1 -timeout=30m -vet=off)
flags=("${common[@]}")
if [[ $(go env CGO_ENABLED) == 1 ]]; then
	flags+=(-race)
else
	go_without "the race detector, which needs a C compiler"
fi

# Property tests try the same cases on every run; a soak looks for new ones.
if [[ ${TOPICFS_SOAK-} != 1 ]]; then
	export RAPID_SEED=${RAPID_SEED:-1} RAPID_NOFAILFILE=true
fi

# Tests note here what they were skipped for, since go test shows that only with -v.
TOPICFS_TEST_MISSING=$(mktemp)
export TOPICFS_TEST_MISSING
report_missing() {
	if [[ -s $TOPICFS_TEST_MISSING ]]; then
		echo "Some tests were skipped:"
		sort -u "$TOPICFS_TEST_MISSING" | sed 's/^/  /'
	fi
	rm -f "$TOPICFS_TEST_MISSING"
}
trap report_missing EXIT

if (($#)); then
	go test "${flags[@]}" "$@"
else
	# These start thousands of processes, or move much data between real brokers and clients,
	# which the race detector makes three times as slow. The longest come first, so that the others run beside them.
	plain=(topicfs/test/{cluster,clients,archive,copy,conformance,load,release,manual})
	# These go over many bytes, twenty times as slowly under the detector. Their callers' tests race them.
	plain+=(topicfs/internal/base/batch topicfs/internal/vfs/format)
	mapfile -t raced < <(go list -tags race ./test ./... | grep -vxF "$(printf '%s\n' "${plain[@]}")")
	go test "${flags[@]}" "${raced[@]}"

	# Files with the build tag !race hold what the detector hides or makes too slow: bounds on memory, and whole fault sweeps.
	mapfile -t tagged < <(go list ./... | xargs go list -tags race -e -f '{{if .IgnoredGoFiles}}{{.ImportPath}}{{end}}')
	# With the flags of package.sh, so that the two share Go's cache.
	GOFLAGS="$(go env GOFLAGS) -trimpath"
	export GOFLAGS CGO_ENABLED=0
	go test "${common[@]}" "${plain[@]}" "${tagged[@]}"
	go test -C test/bench "${common[@]}" ./... # a module of its own
fi
