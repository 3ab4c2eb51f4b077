#!/usr/bin/env bash
# Runs the long form of the fault tests, and then fuzzes each parser. Every part is bounded in count and time.
#   scripts/soak.sh [PART]...    all of the parts below, unless some are named
# SOAK_TIMEOUT (1h) bounds each part, and FUZZ_TIME (30s) each parser. The power cuts need root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# With CI=true a test that lacks FUSE or a loop device fails, so that a soak never passes by skipping.
export TOPICFS_SOAK=1 CI=true

parts=(sweeps kills takeover power transactions archive model memory copy kafka librdkafka release fuzz)

soak() { go test -count=1 -v -timeout="${SOAK_TIMEOUT:-1h}" "$@"; }

fuzz() {
	local file target status=0
	while IFS=: read -r file target; do
		go test "$(dirname "$file")" -run='^$' -fuzz="^${target#func }\$" -fuzztime="${FUZZ_TIME:-30s}" \
			-fuzzminimizetime=1x </dev/null || status=1
	done < <(grep -ro --include='*_test.go' '^func Fuzz[A-Za-z0-9]*' . | sort)
	return "$status"
}

run() {
	case $1 in
	sweeps) soak ./internal/source/local ./partition -run Every ;;
	kills) soak ./test/durability -run Kills ;;
	takeover) soak ./test -run "Ledger|KilledWritersAndStops" ;;
	power) soak ./test/durability -run PowerCuts ;;
	transactions) soak ./internal/source/local ./test/durability ./test/clients -p 1 -run "Interleaved|Bank|ExactlyOnceThroughKills|IsExactlyOnce" ;;
	archive) scripts/tools.sh install minio && scripts/tools.sh install rclone &&
		soak -p 1 ./internal/source/archived ./test/archive && soak ./test/clients -run LossesOfTheDisk ;;
	model) soak ./test/model ;;
	# As in a release, since the stacks of the C library's threads would count against the memory cap.
	memory) CGO_ENABLED=0 soak ./test/memory ;;
	copy) soak ./test/copy && soak ./test/durability -run Backup ;;
	kafka) scripts/kafka.sh --version 3.7 fetch && soak ./test/cluster -run "Tiered|GroupInUse|OneBroker" ;;
	librdkafka) scripts/clients.sh install librdkafka && soak ./test/clients -run Librdkafka ;;
	release) soak ./test/release ;;
	fuzz) fuzz ;;
	esac
}

(($#)) || set -- "${parts[@]}"
for part; do
	if [[ " ${parts[*]} " != *" $part "* ]]; then
		echo "usage: scripts/soak.sh [PART]...; the parts are ${parts[*]}" >&2
		exit 2
	fi
done

failed=()
for part; do
	echo "soak.sh: $part"
	run "$part" || failed+=("$part")
done
if ((${#failed[@]})); then
	echo "soak.sh: failed: ${failed[*]}" >&2
	exit 1
fi
