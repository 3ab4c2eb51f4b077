// Package settings holds Kafka's settings as one table: their names, defaults,
// precedence and the ways that people write them.
package settings

import "math"

// Topic is a topic's effective settings. Once shared it never changes.
// Times are milliseconds, and math.MaxInt64 where Kafka's default is "never".
type Topic struct {
	Delete, Compact bool // cleanup.policy

	SegmentBytes       int64
	SegmentMs          int64
	SegmentJitterMs    int64
	SegmentIndexBytes  int64
	IndexIntervalBytes int64

	RetentionMs       int64 // negative for no limit
	RetentionBytes    int64 // negative for no limit
	FileDeleteDelayMs int64

	// These act only in a data folder with an archive. The first two are negative for no limit of their own.
	LocalRetentionMs, LocalRetentionBytes int64
	ArchiveSync                           bool

	DeleteRetentionMs      int64
	MinCleanableDirtyRatio float64
	MinCompactionLagMs     int64
	MaxCompactionLagMs     int64

	FlushMessages int64
	FlushMs       int64

	MaxMessageBytes      int64
	MaxDecompressedBytes int64  // of a record that a Kafka client has compressed
	Compression          string // producer, uncompressed, gzip, snappy, lz4 or zstd
	LogAppendTime        bool   // message.timestamp.type
	TimestampBeforeMaxMs int64
	TimestampAfterMaxMs  int64

	Partitioner string // murmur2 or crc32

	DropUnfinishedLines   bool // unfinished.line.policy
	TruncateOversizeLines bool // oversize.line.policy
}

// Entry is one line of a listing of settings.
type Entry struct {
	Key, Value string
	Set        bool // false if the value is inherited
}

// IsInternalTopic reports whether Kafka keeps a name for itself. A broker makes such a topic with
// settings of its own, and breaks if it finds one that was made like any other.
func IsInternalTopic(name string) bool {
	switch name {
	case "__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata", "__remote_log_metadata":
		return true
	}
	return false
}

// AppendsMaySync reports whether flush.messages or flush.ms can make an append wait for the disk.
func (t *Topic) AppendsMaySync() bool { return t.FlushMs == 0 || t.FlushMessages != math.MaxInt64 }
