#!/usr/bin/env bash
# Measures topicfs through a real mount, side by side with Kafka, Redis, NATS, a plain file and a FUSE
# file that does nothing. The peers need Java, Maven, kcat and redis-server. See scripts/bench.sh -help.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
out=$root/dist/bench
CGO_ENABLED=0 go build -C "$root" -trimpath -o "$out/topicfs" .
CGO_ENABLED=0 go build -C "$root/test/bench" -trimpath -o "$out/bench" .
exec "$out/bench" -topicfs "$out/topicfs" -kafka-script "$root/scripts/kafka.sh" -out "$out" "$@"
