#!/usr/bin/env bash
# Prints all that a mounted fixture holds: describe.sh MNT
set -euo pipefail
cd "$1"
for topic in *; do
	stat -c '== %n %a' "$topic"
	grep -v '^#' "$topic/config" | sort
	for partition in "$topic"/[0-9]*; do
		stat -c '-- %n %s' "$partition/log"
		cat "$partition/log.jsonl"
		echo "from 00:00:30: $(wc -l <"$partition/time/2026-01-01T00:00:30Z.jsonl")"
	done
	find "$topic/groups" -mindepth 1 -maxdepth 1 | sort | while read -r group; do
		echo "-- $group"
		cat "$group/offsets.jsonl"
	done
done
