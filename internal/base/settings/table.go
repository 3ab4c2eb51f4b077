package settings

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"topicfs/internal/base/fault"
)

// MaxPartitions is the most partitions that a topic may have.
const MaxPartitions = 100_000

const (
	never     = math.MaxInt64
	neverText = "9223372036854775807"
)

// setting is one row of the table.
type setting struct {
	key      string
	fallback string // Kafka 4's default, but for retention.ms: a data folder may be the only copy
	kind     kind
	synonyms []synonym // of several that are given, the key wins, and then the first
}

// synonym is another name under which a mount takes a setting.
type synonym struct {
	key  string
	kind kind // nil if it is the setting's own
}

func also(keys ...string) []synonym {
	synonyms := make([]synonym, len(keys))
	for i, key := range keys {
		synonyms[i].key = key
	}
	return synonyms
}

// topicSettings are those that each topic may set for itself, sorted by key.
var topicSettings = []setting{
	{"cleanup.policy", "delete", policies, also("log.cleanup.policy")},
	{"compression.type", "producer", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd").
		orAlias(map[string]string{"none": "uncompressed"}), also("compression.codec")},
	{"delete.retention.ms", "86400000", millis(0), also("log.cleaner.delete.retention.ms")},
	{"file.delete.delay.ms", "60000", millis(0), also("log.segment.delete.delay.ms")},
	{"flush.messages", neverText, count(1, never), also("log.flush.interval.messages")},
	{"flush.ms", neverText, millis(0), also("log.flush.interval.ms", "log.flush.scheduler.interval.ms")},
	{"index.interval.bytes", "4096", size(0, math.MaxInt32), also("log.index.interval.bytes")},
	{"max.compaction.lag.ms", neverText, millis(1), also("log.cleaner.max.compaction.lag.ms")},
	{"max.message.bytes", "1048588", size(0, 100<<20), also("message.max.bytes")},
	{"message.timestamp.after.max.ms", "3600000", millis(0), also("log.message.timestamp.after.max.ms")},
	{"message.timestamp.before.max.ms", neverText, millis(0), also("log.message.timestamp.before.max.ms")},
	{"message.timestamp.type", "CreateTime", oneOf("CreateTime", "LogAppendTime"), also("log.message.timestamp.type")},
	{"min.cleanable.dirty.ratio", "0.5", ratio, also("log.cleaner.min.cleanable.ratio")},
	{"min.compaction.lag.ms", "0", millis(0), also("log.cleaner.min.compaction.lag.ms")},
	{"oversize.line.policy", "fail", oneOf("fail", "truncate"), nil},
	{"partitioner", "murmur2", oneOf("murmur2", "crc32").
		orAlias(map[string]string{"murmur2_random": "murmur2", "consistent_random": "crc32", "consistent": "crc32"}), nil},
	{"preallocate", "false", boolean, also("log.preallocate")},
	{"retention.bytes", "-1", size(math.MinInt64, never), also("log.retention.bytes")},
	{"retention.ms", "-1", millis(-1), []synonym{
		{"log.retention.ms", brokerRetention(1)},
		{"log.retention.minutes", brokerRetention(minute)},
		{"log.retention.hours", brokerRetention(hour)},
	}},
	{"segment.bytes", "1073741824", size(1024, math.MaxInt32), also("log.segment.bytes")},
	{"segment.index.bytes", "10485760", size(4, math.MaxInt32), also("log.index.size.max.bytes")},
	{"segment.jitter.ms", "0", millis(0), []synonym{{"log.roll.jitter.ms", nil}, {"log.roll.jitter.hours", timeIn(hour, 0)}}},
	{"segment.ms", "604800000", millis(1), []synonym{{"log.roll.ms", nil}, {"log.roll.hours", timeIn(hour, 1)}}},
	{"unfinished.line.policy", "store", oneOf("store", "drop"), nil},
}

// IsWriterKey says whether a topic's setting is one that Kafka does not have, since it
// governs how writes become records. A cluster has nowhere to keep those.
func IsWriterKey(key string) bool {
	return key == "partitioner" || key == "oversize.line.policy" || key == "unfinished.line.policy"
}

// mountSettings hold for a whole mount.
var mountSettings = []setting{
	{"auto.create.topics.enable", "true", boolean, nil},
	{"default.replication.factor", "1", count(1, math.MaxInt16), also("replication.factor")},
	{"delete.topic.enable", "true", boolean, nil},
	{"group.initial.rebalance.delay.ms", "0", count(0, math.MaxInt32), nil},
	{"group.max.session.timeout.ms", "1800000", count(1, math.MaxInt32), nil},
	{"group.min.session.timeout.ms", "6000", count(1, math.MaxInt32), nil},
	{"isolation.level", "read_committed", oneOf("read_committed", "read_uncommitted"), nil},
	{"log.cleaner.backoff.ms", "15000", millis(0), nil},
	{"log.cleaner.dedupe.buffer.size", "134217728", size(1, never), nil},
	{"log.cleaner.enable", "true", boolean, nil},
	{"log.pack.enable", "true", boolean, nil},
	{"log.retention.check.interval.ms", "300000", millis(1), nil},
	{"num.partitions", "1", count(1, MaxPartitions), also("partitions")},
	{"open.transactions", "wait", oneOf("wait", "abort"), nil},
	{"producer.id.expiration.ms", "86400000", millis(1), nil},
}

func allSettings() []setting { return slices.Concat(mountSettings, topicSettings) }

// name is one of a setting's names.
type name struct {
	setting string
	rank    int // the lowest wins
	kind    kind
}

// find looks a key up under every name of every setting in a table.
func find(table []setting, key string) (name, bool) {
	for _, s := range table {
		if s.key == key {
			return name{s.key, 0, s.kind}, true
		}
		for i, other := range s.synonyms {
			if other.key != key {
				continue
			}
			if other.kind == nil {
				other.kind = s.kind
			}
			return name{s.key, i + 1, other.kind}, true
		}
	}
	return name{}, false
}

// IsTopicKey says whether key is a setting that Normalize knows.
func IsTopicKey(key string) bool {
	found, ok := find(topicSettings, key)
	return ok && found.setting == key
}

// Normalize checks a topic's setting, and returns its value as Kafka would store
// it: "7d" becomes "604800000".
func Normalize(key, value string) (string, error) {
	found, ok := find(topicSettings, key)
	if !ok || found.setting != key {
		return "", notATopicKey(key)
	}
	value, err := found.kind(strings.TrimSpace(value))
	if err != nil {
		return "", fmt.Errorf("%s: %w", key, err)
	}
	return value, nil
}

func notATopicKey(key string) error {
	if found, ok := find(topicSettings, key); ok {
		return fault.Invalid.Errorf("%s names a mount's default; on a topic, did you mean %s?", key, found.setting)
	}
	if found, ok := find(mountSettings, key); ok && found.setting == key || isClientKey(key) {
		return fault.Invalid.Errorf("%s is a setting of the whole mount, not of a topic", key).
			Remedy("give it to topicfs mount, with -X or --config")
	}
	known := []string{"partitions", "replication.factor"}
	for _, s := range topicSettings {
		known = append(known, s.key)
	}
	return unknownKey(key, known)
}

func unknownKey(key string, known []string) error {
	if end := strings.IndexAny(key, " \t:"); end >= 0 {
		key = key[:end] + "..." // what follows may be a secret that lacks its "="
	}
	suggestion, _ := nearest(key, known)
	return fault.Invalid.Errorf("unknown setting %s; did you mean %s?", quote(key), suggestion)
}

// mountKeys returns every key that a mount knows by name.
func mountKeys() []string {
	keys := slices.Clone(clientKeys)
	for _, s := range allSettings() {
		keys = append(keys, s.key)
		for _, other := range s.synonyms {
			keys = append(keys, other.key)
		}
	}
	return keys
}

// nearest returns the known key that takes the fewest edits to reach, and how many.
// A changed letter counts twice, so that a shortened key finds its full form.
func nearest(key string, known []string) (best string, edits int) {
	key = strings.ToLower(key[:min(len(key), 100)])
	key = strings.NewReplacer("_", ".", "-", ".").Replace(key)
	edits = math.MaxInt
	for _, candidate := range known {
		if n := smetrics.WagnerFischer(key, candidate, 1, 1, 2); n < edits {
			best, edits = candidate, n
		}
	}
	return best, edits
}
