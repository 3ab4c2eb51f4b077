#!/usr/bin/env bash
# Makes the fixture of what erasures, histories and jobs store: make-erasure-fixture.sh test/durability/testdata/erasure-N
# Once a version is released its fixture is never made again, since every later topicfs must open that one.
set -euo pipefail
fixture=$(realpath -m "$1")
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
work=$(mktemp -d)
trap '"$work/topicfs" umount "$work/mnt" 2>/dev/null || true; rm -rf --one-file-system "$work"' EXIT
go build -C "$here/../../.." -o "$work/topicfs" .
mkdir "$fixture"
cd "$work"
await() { timeout 60 bash -c "until $1; do sleep 0.1; done"; }

./topicfs mount --daemon --pid-file pid --archive archive -X archive.history.ms=-1 -X archive.sync=true data mnt
mkdir -p mnt/jobs/groups/g mnt/keyed mnt/logins
printf '%s\t%s\n' ann 1 followed secret bob 2 pending secret >>mnt/logins/append.kv
sync mnt/logins/append
date +%s%3N >"$fixture/then.txt"
sleep 0.1
printf 'ann\t3\n' >>mnt/logins/append.kv
echo 'erase-key followed' >mnt/logins/ctl
await 'grep -qx erasures=0 mnt/.topicfs/archive'

# The job at offset 1 has failed twice, and that at offset 3 is done.
seq 0 4 >>mnt/jobs/append
echo '0 3-3' >mnt/jobs/groups/g/commit
./topicfs consume mnt/jobs/groups/g --max-records 1 -- true
./topicfs consume mnt/jobs/groups/g --max-records 1 --retries 1 --backoff 0 -- false || true

seq 1000 | awk '{printf "k%d\t%020d\n", $1 % 400, $1}' >>mnt/keyed/append.kv
sync mnt/keyed/append
cat mnt/keyed/history/k7
./topicfs reload mnt

# The daemon dies before the archive has followed this one.
echo 'erase-key pending' >mnt/logins/ctl
kill -9 "$(cat pid)"
await '! ls mnt > /dev/null 2>&1'
rm data/topicfs.reserve
cp -r archive data "$fixture"
