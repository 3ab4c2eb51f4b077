#!/usr/bin/env bash
# Makes the fixture of an archive's format in a new folder: make-archive-fixture.sh test/durability/testdata/archive-N
# Once a version is released its fixture is never made again, since every later topicfs must open that one.
set -euo pipefail
fixture=$(realpath -m "$1")
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
work=$(mktemp -d)
trap '"$work/topicfs" umount "$work/mnt" 2>/dev/null || true; rm -rf --one-file-system "$work"' EXIT
go build -C "$here/../../.." -o "$work/topicfs" .
mkdir "$fixture"
cd "$work"
describe() { bash "$here/describe.sh" mnt | cut -c 1-200; }
await() { timeout 60 bash -c "until $1; do sleep 0.1; done"; }

# That folder has transactions, groups, producers and each codec.
cp -r "$here/format-2/data" first
./topicfs mount --daemon --archive archive -X archive.history.ms=-1 -X archive.sync=true -X log.pack.enable=false first mnt
mkdir mnt/{wide,ticks,doomed}
chmod 600 mnt/orders/append
echo kept-by-history >>mnt/doomed/append

# Each batch is over half a block, so that the segment's blocks get an object of their own.
for n in $(seq 17); do printf '%0132000d\n' "$n" >>mnt/wide/append; done
echo local.retention.bytes=0 >mnt/wide/config
echo roll >mnt/wide/ctl
await '[ "$(jq .local_bytes mnt/wide/status.jsonl)" = 0 ]'
sync mnt/wide/append
describe >"$fixture/described-then.txt"
date +%s%3N >"$fixture/then.txt"
sleep 0.1
echo delete >mnt/doomed/ctl

# A thousand points bring a checkpoint, and so a pack and a snapshot.
for n in $(seq 1000); do echo "$n" >>mnt/ticks/append && sync mnt/ticks/append; done
echo 'delete-before 990' >mnt/ticks/0/ctl
await '[ "$(ls archive/points | wc -l)" -lt 100 ]'
sleep 1
./topicfs umount mnt

./topicfs restore archive data
./topicfs mount --daemon data mnt
echo 'after the restore' >>mnt/orders/0/append
echo '0 60' >mnt/orders/groups/billing/commit
describe >"$fixture/described.txt"
./topicfs umount mnt
rm data/topicfs.reserve
cp -r archive data "$fixture"
