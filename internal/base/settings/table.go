package settings

import (
	"fmt"
	"maps"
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
	// retired stands for the default of a setting that Kafka 4 has dropped. It is listed only where it is set.
	retired = ""
	// largestMessage holds whatever max.message.bytes says, as socket.request.max.bytes does on a broker.
	largestMessage = 100 << 20
)

// Type is what a setting's value is to Kafka, numbered as in DescribeConfigs.
type Type int8

// Kafka's types. Zero is an unknown one.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// setting is one row of the table.
type setting struct {
	key       string
	valueType Type
	fallback  string // Kafka 4's default, but for retention.ms: a data folder may be the only copy
	kind      kind
	synonyms  []synonym // of several that are given, the key wins, and then the first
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

// topicSettings are those that each topic may set for itself, sorted by key. They include all of
// Kafka's, since tools give up on a topic's settings if one is refused. The first synonym is a broker's name.
var topicSettings = []setting{
	{"archive.sync", Boolean, "false", boolean, nil},
	{"cleanup.policy", List, "delete", policies, also("log.cleanup.policy")},
	{"compression.gzip.level", Int, "-1", gzipLevel, also("compression.gzip.level")},
	{"compression.lz4.level", Int, "9", count(1, 17), also("compression.lz4.level")},
	{"compression.type", String, "producer", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd").
		orAlias(map[string]string{"none": "uncompressed"}), also("compression.type", "compression.codec")},
	{"compression.zstd.level", Int, "3", count(-131072, 22), also("compression.zstd.level")},
	{"delete.retention.ms", Long, "86400000", millis(0), also("log.cleaner.delete.retention.ms")},
	{"errors.deadletterqueue.group.enable", Boolean, "false", boolean, nil},
	{"file.delete.delay.ms", Long, "60000", millis(0), also("log.segment.delete.delay.ms")},
	{"flush.messages", Long, neverText, count(1, never), also("log.flush.interval.messages")},
	{"flush.ms", Long, neverText, millis(0), also("log.flush.interval.ms", "log.flush.scheduler.interval.ms")},
	{"follower.replication.throttled.replicas", List, EmptyList, replicas, nil},
	{"index.interval.bytes", Int, "4096", size(0, math.MaxInt32), also("log.index.interval.bytes")},
	{"leader.replication.throttled.replicas", List, EmptyList, replicas, nil},
	{"local.retention.bytes", Long, "-2", size(-2, never), also("log.local.retention.bytes")},
	{"local.retention.ms", Long, "-2", millis(-2), also("log.local.retention.ms")},
	{"max.compaction.lag.ms", Long, neverText, millis(1), also("log.cleaner.max.compaction.lag.ms")},
	{"max.decompressed.message.bytes", Int, "2147483639", size(1, 2147483639), also("max.decompressed.message.bytes")},
	{"max.message.bytes", Int, "1048588", size(0, math.MaxInt32), also("message.max.bytes")},
	{"message.downconversion.enable", Boolean, retired, boolean, nil},
	{"message.format.version", String, retired, formatVersion, nil},
	{"message.timestamp.after.max.ms", Long, "3600000", millis(0), also("log.message.timestamp.after.max.ms")},
	{"message.timestamp.before.max.ms", Long, neverText, millis(0), also("log.message.timestamp.before.max.ms")},
	{"message.timestamp.difference.max.ms", Long, retired, millis(0), nil},
	{"message.timestamp.type", String, "CreateTime", oneOf("CreateTime", "LogAppendTime"), also("log.message.timestamp.type")},
	{"min.cleanable.dirty.ratio", Double, "0.5", ratio, also("log.cleaner.min.cleanable.ratio")},
	{"min.compaction.lag.ms", Long, "0", millis(0), also("log.cleaner.min.compaction.lag.ms")},
	{"min.insync.replicas", Int, "1", count(1, math.MaxInt32), also("min.insync.replicas")},
	{"oversize.line.policy", String, "fail", oneOf("fail", "truncate"), nil},
	{"partitioner", String, "murmur2", oneOf("murmur2", "crc32").
		orAlias(map[string]string{"murmur2_random": "murmur2", "consistent_random": "crc32", "consistent": "crc32"}), nil},
	{"preallocate", Boolean, "false", boolean, also("log.preallocate")},
	{"remote.copy.lag.bytes", Long, "-1", size(-1, never), also("log.remote.copy.lag.bytes")},
	{"remote.copy.lag.ms", Long, "0", millis(-1), also("log.remote.copy.lag.ms")},
	{"remote.log.copy.disable", Boolean, "false", boolean, nil},
	{"remote.log.delete.on.disable", Boolean, "false", boolean, nil},
	{"remote.storage.enable", Boolean, "false", boolean, nil},
	{"retention.bytes", Long, "-1", size(math.MinInt64, never), also("log.retention.bytes")},
	{"retention.ms", Long, "-1", millis(-1), []synonym{
		{"log.retention.ms", brokerRetention(1)},
		{"log.retention.minutes", brokerRetention(minute)},
		{"log.retention.hours", brokerRetention(hour)},
	}},
	{"segment.bytes", Int, "1073741824", size(1024, math.MaxInt32), also("log.segment.bytes")},
	{"segment.index.bytes", Int, "10485760", size(4, math.MaxInt32), also("log.index.size.max.bytes")},
	{"segment.jitter.ms", Long, "0", millis(0), []synonym{{"log.roll.jitter.ms", nil}, {"log.roll.jitter.hours", timeIn(hour, 0)}}},
	{"segment.ms", Long, "604800000", millis(1), []synonym{{"log.roll.ms", nil}, {"log.roll.hours", timeIn(hour, 1)}}},
	{"unclean.leader.election.enable", Boolean, "false", boolean, also("unclean.leader.election.enable")},
	{"unfinished.line.policy", String, "store", oneOf("store", "drop"), nil},
}

// IsWriterKey says whether a topic's setting is one that Kafka does not have, since it
// governs how writes become records, or when they count as stored. A cluster has nowhere to keep those.
func IsWriterKey(key string) bool {
	return key == "archive.sync" || key == "partitioner" || key == "oversize.line.policy" || key == "unfinished.line.policy"
}

// mountSettings hold for a whole mount.
var mountSettings = []setting{
	{"archive.history.ms", Long, "604800000", millis(-1), nil},
	{"archive.interval.ms", Long, "1000", number(ParseMillis, 1, hour), nil},
	{"archive.timeout.ms", Long, "30000", number(ParseMillis, 1, 24*hour), nil},
	{"auto.create.topics.enable", Boolean, "true", boolean, nil},
	{"default.replication.factor", Int, "1", count(1, math.MaxInt16), also("replication.factor")},
	{"delete.topic.enable", Boolean, "true", boolean, nil},
	{"group.consumer.heartbeat.interval.ms", Int, "1000", count(1, math.MaxInt32), nil},
	{"group.consumer.session.timeout.ms", Int, "45000", count(1, math.MaxInt32), nil},
	{"group.initial.rebalance.delay.ms", Int, "0", count(0, math.MaxInt32), nil},
	{"group.max.session.timeout.ms", Int, "1800000", count(1, math.MaxInt32), nil},
	{"group.min.session.timeout.ms", Int, "6000", count(1, math.MaxInt32), nil},
	{"isolation.level", String, "read_committed", oneOf("read_committed", "read_uncommitted"), nil},
	{"log.cleaner.backoff.ms", Long, "15000", millis(0), nil},
	{"log.cleaner.dedupe.buffer.size", Long, "134217728", size(1, never), nil},
	{"log.cleaner.enable", Boolean, "true", boolean, nil},
	{"log.pack.enable", Boolean, "true", boolean, nil},
	{"log.retention.check.interval.ms", Long, "300000", millis(1), nil},
	{"num.partitions", Int, "1", count(1, MaxPartitions), also("partitions")},
	{"open.transactions", String, "wait", oneOf("wait", "abort"), nil},
	{"producer.id.expiration.ms", Int, "86400000", millis(1), nil},
	{"transaction.max.timeout.ms", Int, "900000", millis(1), nil},
	{"transactional.id.expiration.ms", Int, "604800000", millis(1), nil},
}

var allSettings = slices.Concat(mountSettings, topicSettings)

// name is one of a setting's names.
type name struct {
	setting *setting
	rank    int // of several names that are given, the lowest wins
	kind    kind
	ofTopic bool
}

// names holds every name of every setting.
var names = func() map[string]name {
	all := map[string]name{}
	for i := range allSettings {
		s, ofTopic := &allSettings[i], i >= len(mountSettings)
		for rank, other := range s.synonyms {
			if other.kind == nil {
				other.kind = s.kind
			}
			all[other.key] = name{s, rank + 1, other.kind, ofTopic}
		}
		all[s.key] = name{s, 0, s.kind, ofTopic}
	}
	return all
}()

// IsTopicKey says whether key is a setting that Normalize knows.
func IsTopicKey(key string) bool { return names[key].ofTopic && names[key].rank == 0 }

func isMountKey(key string) bool { return names[key].setting != nil || isClientKey(key) }

// TypeOf takes a key that Entries, TopicEntries or BrokerEntries gives.
func TypeOf(key string) Type {
	if found, ok := names[key]; ok {
		return found.setting.valueType
	}
	return 0
}

// Normalize checks a topic's setting, and returns its value as Kafka would store
// it: "7d" becomes "604800000".
func Normalize(key, value string) (string, error) {
	if !IsTopicKey(key) {
		return "", notATopicKey(key)
	}
	value, err := names[key].kind(strings.TrimSpace(value))
	if err != nil {
		return "", fmt.Errorf("%s: %w", key, err)
	}
	return value, nil
}

func notATopicKey(key string) error {
	found, known := names[key]
	if found.ofTopic {
		return fault.Invalid.Errorf("%s names a mount's default; on a topic, did you mean %s?", key, found.setting.key)
	}
	if known && found.rank == 0 || isClientKey(key) {
		return fault.Invalid.Errorf("%s is a setting of the whole mount, not of a topic", key).
			Remedy("give it to topicfs mount, with -X or --config")
	}
	keys := []string{"partitions", "replication.factor"}
	for _, s := range topicSettings {
		keys = append(keys, s.key)
	}
	return unknownKey(key, keys)
}

func unknownKey(key string, known []string) error {
	if end := strings.IndexAny(key, " \t:"); end >= 0 {
		key = key[:end] + "..." // what follows may be a secret that lacks its "="
	}
	suggestion, _ := Nearest(key, known)
	return fault.Invalid.Errorf("unknown setting %s; did you mean %s?", quote(key), suggestion)
}

// mountKeys returns every key that a mount knows by name.
func mountKeys() []string { return slices.Concat(clientKeys, slices.Sorted(maps.Keys(names))) }

// Nearest returns the known name that takes the fewest edits to reach, and how many. Case and the choice
// of separator cost nothing. A changed letter counts twice, so that a shortened name finds its full form.
func Nearest(typed string, known []string) (best string, edits int) {
	const longest = 250 // a topic's name is the longest that can be known
	dotted := strings.NewReplacer("_", ".", "-", ".").Replace
	typed = dotted(strings.ToLower(typed[:min(len(typed), longest)]))
	edits = math.MaxInt
	for _, candidate := range known {
		if n := smetrics.WagnerFischer(typed, dotted(strings.ToLower(candidate)), 1, 1, 2); n < edits {
			best, edits = candidate, n
		}
	}
	return best, edits
}
