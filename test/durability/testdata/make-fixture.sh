#!/usr/bin/env bash
# Makes the fixture of a format version in a new folder: make-fixture.sh test/durability/testdata/format-N
# Once a version is released its fixture is never made again, since every later topicfs must open that one.
# PYTHON names a Python that has confluent_kafka.
set -euo pipefail
fixture=$(realpath -m "$1")
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
work=$(mktemp -d)
trap '"$work/topicfs" umount "$work/mnt" 2>/dev/null || true; rm -rf --one-file-system "$work"' EXIT
go build -C "$here/../../.." -o "$work/topicfs" .
mkdir "$fixture"
cd "$work"
./topicfs mount --daemon --listen 19292 -X file.delete.delay.ms=0 "$fixture/data" mnt

stamped() { # FIRST LAST: keyed records, a second apart, from the start of 2026
	for n in $(seq "$1" "$2"); do
		echo "{\"timestamp\":$((1767225600000 + n * 1000)),\"key\":\"k$((n % 7))\",\"value\":\"v$n\",\"headers\":[{\"key\":\"n\",\"value\":\"$n\"}]}"
	done >records
	cat records # in one write, and so in one batch
}

mkdir mnt/orders
printf '%s\n' partitions=3 retention.ms=-1 segment.bytes=1024 index.interval.bytes=100 >mnt/orders/config
chmod 750 mnt/orders
for n in $(seq 0 5 55); do stamped "$n" $((n + 4)) >>mnt/orders/0/append.jsonl; done
echo '{"timestamp":1767225600000,"value_base64":"AP8K"}' >>mnt/orders/1/append.jsonl
echo 'delete-before 3' >mnt/orders/0/ctl
mkdir mnt/orders/groups/{billing,idle}
printf '0 20\n1 0\n' >mnt/orders/groups/billing/commit

mkdir mnt/packed
echo retention.ms=-1 >mnt/packed/config
for codec in gzip snappy lz4 zstd; do
	echo "compression.type=$codec" >mnt/packed/config
	stamped 0 9 >>mnt/packed/append.jsonl
done

mkdir mnt/table
printf '%s\n' cleanup.policy=compact delete.retention.ms=9223372036854775807 >mnt/table/config
stamped 0 29 >>mnt/table/append.jsonl
echo '{"timestamp":1767225700000,"key":"k3","value":null}' >>mnt/table/append.jsonl
printf 'roll\nclean\n' >mnt/table/ctl
stamped 35 36 >>mnt/table/append.jsonl

mkdir -p mnt/ledger/{0,1} mnt/totals
echo retention.ms=-1 | tee mnt/{ledger,totals}/config >/dev/null
./topicfs consume mnt/orders/groups/idle --output mnt/totals/append -- wc -l
"${PYTHON:-python3}" - <<'END'
from confluent_kafka import Consumer, Producer, TopicPartition

def begin(name, value, offset):
    producer = Producer({"bootstrap.servers": "127.0.0.1:19292", "transactional.id": name})
    producer.init_transactions()
    producer.begin_transaction()
    for partition in 0, 1:
        producer.produce("ledger", value, partition=partition, timestamp=1767225600000 + offset * 1000)
    producer.flush()
    group = Consumer({"bootstrap.servers": "127.0.0.1:19292", "group.id": "billing"})
    producer.send_offsets_to_transaction([TopicPartition("orders", 0, offset, "by " + name)], group.consumer_group_metadata())
    return producer

begin("teller", "committed", 25).commit_transaction()
interleaved = begin("zombie", "aborted", 30)
begin("teller", "committed behind it", 35).commit_transaction()
interleaved.abort_transaction()
begin("sleeper", "left open", 40)
END

bash "$here/describe.sh" mnt >"$fixture/described.txt"
./topicfs umount mnt
rm "$fixture/data/topicfs.reserve"
