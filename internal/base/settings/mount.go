package settings

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/fault"
)

// Mount is the settings of a whole mount, and the defaults of its topics.
// Once shared it never changes.
type Mount struct {
	NumPartitions     int
	ReplicationFactor int
	// These say whether the two above were given. If not, a cluster's own defaults hold.
	NumPartitionsSet, ReplicationFactorSet bool

	AutoCreateTopics      bool // for Kafka's clients
	DeleteTopicEnable     bool
	CleanerEnable         bool
	PackEnable            bool
	ReadCommitted         bool
	AbortOpenTransactions bool // in a broker's folder

	RetentionCheckIntervalMs int64
	CleanerBackoffMs         int64
	DedupeBufferBytes        int64
	ProducerIDExpirationMs   int64

	TransactionMaxTimeoutMs, TransactionalIDExpirationMs int64

	ArchiveSync                         bool // the default of its topics
	ArchiveIntervalMs, ArchiveTimeoutMs int64
	// ArchiveHistoryMs is negative for no limit. Unless it is set, an archive keeps the one that it has.
	ArchiveHistoryMs  int64
	ArchiveHistorySet bool

	GroupInitialRebalanceDelayMs, GroupMinSessionTimeoutMs, GroupMaxSessionTimeoutMs int64
	GroupConsumerHeartbeatIntervalMs, GroupConsumerSessionTimeoutMs                  int64

	// Client holds the keys for a cluster's client as they were given, secrets too.
	Client map[string]string

	given values
}

// values holds normalized values by each setting's first name.
type values map[string]string

func (v values) text(key string) string {
	if value, given := v[key]; given {
		return value
	}
	// Before Kafka 3.6, one setting held for both directions.
	both, given := v["message.timestamp.difference.max.ms"]
	if given && (key == "message.timestamp.before.max.ms" || key == "message.timestamp.after.max.ms") {
		return both
	}
	return names[key].setting.fallback
}

func (v values) number(key string) int64 {
	n, _ := strconv.ParseInt(v.text(key), 10, 64) // normalized, so it parses
	return n
}

func newMount(given values, client map[string]string) *Mount {
	return &Mount{
		NumPartitions:            int(given.number("num.partitions")),
		ReplicationFactor:        int(given.number("default.replication.factor")),
		NumPartitionsSet:         given["num.partitions"] != "",
		ReplicationFactorSet:     given["default.replication.factor"] != "",
		AutoCreateTopics:         given.text("auto.create.topics.enable") == "true",
		DeleteTopicEnable:        given.text("delete.topic.enable") == "true",
		CleanerEnable:            given.text("log.cleaner.enable") == "true",
		PackEnable:               given.text("log.pack.enable") == "true",
		ReadCommitted:            given.text("isolation.level") == "read_committed",
		AbortOpenTransactions:    given.text("open.transactions") == "abort",
		RetentionCheckIntervalMs: given.number("log.retention.check.interval.ms"),
		CleanerBackoffMs:         given.number("log.cleaner.backoff.ms"),
		DedupeBufferBytes:        given.number("log.cleaner.dedupe.buffer.size"),
		ProducerIDExpirationMs:   given.number("producer.id.expiration.ms"),
		Client:                   client,
		given:                    given,

		ArchiveSync:       given.text("archive.sync") == "true",
		ArchiveIntervalMs: given.number("archive.interval.ms"),
		ArchiveTimeoutMs:  given.number("archive.timeout.ms"),
		ArchiveHistoryMs:  given.number("archive.history.ms"),
		ArchiveHistorySet: given["archive.history.ms"] != "",

		TransactionMaxTimeoutMs:     given.number("transaction.max.timeout.ms"),
		TransactionalIDExpirationMs: given.number("transactional.id.expiration.ms"),

		GroupInitialRebalanceDelayMs: given.number("group.initial.rebalance.delay.ms"),
		GroupMinSessionTimeoutMs:     given.number("group.min.session.timeout.ms"),
		GroupMaxSessionTimeoutMs:     given.number("group.max.session.timeout.ms"),

		GroupConsumerHeartbeatIntervalMs: given.number("group.consumer.heartbeat.interval.ms"),
		GroupConsumerSessionTimeoutMs:    given.number("group.consumer.session.timeout.ms"),
	}
}

// Topic returns the effective settings of a topic that has set these for itself.
func (m *Mount) Topic(overrides map[string]string) (*Topic, error) {
	v := values{}
	maps.Copy(v, m.given)
	for _, key := range slices.Sorted(maps.Keys(overrides)) {
		value, err := Normalize(key, overrides[key])
		if err != nil {
			return nil, err
		}
		v[key] = value
	}
	if v.text("remote.storage.enable") == "true" {
		return nil, fault.Invalid.Errorf("remote.storage.enable cannot be true, since topicfs has no tiered storage for single topics").
			Remedy("leave it false, and mount with --archive; local.retention.ms and local.retention.bytes then work")
	}
	dirtyRatio, _ := strconv.ParseFloat(v.text("min.cleanable.dirty.ratio"), 64) // normalized, so it parses
	t := &Topic{
		Delete:                 strings.Contains(v.text("cleanup.policy"), "delete"),
		Compact:                strings.Contains(v.text("cleanup.policy"), "compact"),
		SegmentBytes:           v.number("segment.bytes"),
		SegmentMs:              v.number("segment.ms"),
		SegmentJitterMs:        v.number("segment.jitter.ms"),
		SegmentIndexBytes:      v.number("segment.index.bytes"),
		IndexIntervalBytes:     v.number("index.interval.bytes"),
		RetentionMs:            v.number("retention.ms"),
		RetentionBytes:         v.number("retention.bytes"),
		LocalRetentionMs:       v.number("local.retention.ms"),
		LocalRetentionBytes:    v.number("local.retention.bytes"),
		ArchiveSync:            v.text("archive.sync") == "true",
		FileDeleteDelayMs:      v.number("file.delete.delay.ms"),
		DeleteRetentionMs:      v.number("delete.retention.ms"),
		MinCleanableDirtyRatio: dirtyRatio,
		MinCompactionLagMs:     v.number("min.compaction.lag.ms"),
		MaxCompactionLagMs:     v.number("max.compaction.lag.ms"),
		FlushMessages:          v.number("flush.messages"),
		FlushMs:                v.number("flush.ms"),
		MaxMessageBytes:        min(v.number("max.message.bytes"), largestMessage),
		MaxDecompressedBytes:   v.number("max.decompressed.message.bytes"),
		Compression:            v.text("compression.type"),
		LogAppendTime:          v.text("message.timestamp.type") == "LogAppendTime",
		TimestampBeforeMaxMs:   v.number("message.timestamp.before.max.ms"),
		TimestampAfterMaxMs:    v.number("message.timestamp.after.max.ms"),
		Partitioner:            v.text("partitioner"),
		DropUnfinishedLines:    v.text("unfinished.line.policy") == "drop",
		TruncateOversizeLines:  v.text("oversize.line.policy") == "truncate",
	}
	if t.MinCompactionLagMs > t.MaxCompactionLagMs {
		return nil, fault.Invalid.Errorf("min.compaction.lag.ms (%d) is above max.compaction.lag.ms (%d)",
			t.MinCompactionLagMs, t.MaxCompactionLagMs)
	}
	return t, nil
}

// TopicEntries lists the effective settings of a topic that has set these, already
// normalized, for itself. It leaves out partitions and replication.factor.
func (m *Mount) TopicEntries(overrides map[string]string) []Entry {
	return list(topicSettings, overrides, m.given)
}

// Entries lists the mount's settings, its topics' defaults and its client's keys, with secrets hidden.
func (m *Mount) Entries() []Entry {
	entries := list(allSettings, m.given, nil)
	for _, key := range slices.Sorted(maps.Keys(m.Client)) {
		value := m.Client[key]
		if isSecret(key) {
			value = "[hidden]"
		}
		entries = append(entries, Entry{Key: key, Value: value, Set: true})
	}
	return entries
}

// BrokerEntries lists the mount's settings under the names that a broker has for them.
func (m *Mount) BrokerEntries() (entries []Entry) {
	for _, s := range allSettings {
		key := s.key
		switch {
		case IsTopicKey(key) && len(s.synonyms) == 0, key == "isolation.level", key == "open.transactions", strings.HasPrefix(key, "archive."):
			continue
		case IsTopicKey(key):
			key = s.synonyms[0].key
		}
		_, set := m.given[s.key]
		entries = append(entries, Entry{Key: key, Value: m.given.text(s.key), Set: set})
	}
	return entries
}

func list(table []setting, own, inherited values) []Entry {
	all := values{}
	maps.Copy(all, inherited)
	maps.Copy(all, own)
	entries := make([]Entry, 0, len(table))
	for _, s := range table {
		_, set := own[s.key]
		if value := all.text(s.key); value != retired {
			entries = append(entries, Entry{Key: s.key, Value: value, Set: set})
		}
	}
	return entries
}
