package source

import (
	"context"
	"io/fs"
	"iter"
	"math"
	"os"
	"time"

	"topicfs/internal/base/batch"
)

// NoEnd is the end of a range that grows.
const NoEnd = math.MaxInt64

// Partition is one ordered log.
type Partition interface {
	Reader

	// Writable reports whether an append stands a chance. It is cheap.
	Writable() bool
	// Sync makes the records durable that were acknowledged by RequestStart. With archive.sync it waits for the archive too.
	Sync(ctx context.Context) error
	Roll(ctx context.Context) error
	// Clean runs retention and compaction now, whatever the dirty ratio, and rewrites a segment that still holds deleted records.
	Clean(ctx context.Context) error
	DeleteBefore(ctx context.Context, offset int64) error
}

// Reader is the part of a partition that changes nothing. It shows neither control
// batches nor aborted ones, and nothing at or above the stable offset.
type Reader interface {
	// Bounds returns the first retained offset and the stable offset.
	Bounds(ctx context.Context) (start, stable int64, err error)
	// Status sets Replication even beside an error, if a cluster's partition is offline.
	Status(ctx context.Context) (Status, error)
	// LastAppend returns when records last arrived, as far as is known without asking a broker
	// or reading any. It is zero if that is not known.
	LastAppend() time.Time
	// OffsetForTime returns the offset of the first retained record with a timestamp
	// at or after the given one. If there is none, it returns the stable offset and false.
	OffsetForTime(ctx context.Context, timestamp int64) (offset int64, found bool, err error)
	// Spans returns, in order, the stretches of [from, to) that may hold a record which a filter
	// picks. Only a data folder knows which do not. The others read nothing to find out.
	Spans(ctx context.Context, from, to int64, filter batch.Filter) ([]batch.Span, error)

	// OpenRange pins the offsets [from, to), clipped to what is retained, as measured
	// text. It or a later call may fail with fault.Unseekable; Stream still works then.
	OpenRange(ctx context.Context, from, to int64, measure batch.Measure) (Range, error)
	// EstimateBytes guesses the size of a range without reading records.
	// It is 0 only if the range is empty.
	EstimateBytes(ctx context.Context, from, to int64) (int64, error)
	// Stream reads on from an offset, clipped to what is retained, without sizes. It
	// passes over what compaction dropped, and fails with fault.Stale where retention
	// overtook it. After an io.EOF it sends on wake, if that is not nil, as Watch does.
	Stream(ctx context.Context, from int64, wake chan<- struct{}) (Scanner, error)
	// Watch sends on wake, without blocking, when records arrive, the topic is
	// deleted or the source closes. Give wake room for one.
	Watch(wake chan<- struct{}) (stop func())

	// SegmentFiles lists the partition's .log, .index and .timeindex files.
	SegmentFiles(ctx context.Context) ([]fs.FileInfo, error)
	// OpenSegmentFile opens one of them for reading, or fails with fault.NotFound.
	OpenSegmentFile(ctx context.Context, name string) (*os.File, error)

	// PartOffsets returns where each segment's retained records start, ascending.
	PartOffsets(ctx context.Context) ([]int64, error)
	// Part returns the records from one of those offsets to the end of its segment,
	// or fails with fault.NotFound.
	Part(ctx context.Context, first int64) (Part, error)
}

// Replicated is what a cluster's partitions have beyond Reader.
type Replicated interface {
	// Offline reports, without waiting for a failover, whether the partition has no leader that answers.
	Offline(ctx context.Context) (bool, error)
	// Truncations counts the times that the log has lost records that were read, whose offsets
	// other records may then get. It is as new as the last call of Bounds.
	Truncations(ctx context.Context) (int64, error)
}

// Erasable is a partition of a data folder or of its archive, which may lose any record.
type Erasable interface {
	// Erasures grows whenever records may have been erased. It is as new as the last call of Bounds.
	Erasures() int64
}

// Part is the retained records of one segment.
type Part struct {
	// Version tells apart the parts that have started at the same offset. While it is
	// the same, records are only added at the end, also from one process to the next.
	Version string
	// Modified returns when the segment was last written.
	Modified func() time.Time
	// Closed reports whether a later part has begun.
	Closed func() bool
	// Open returns a range that grows until the log rolls.
	Open func(batch.Measure) Range
}

// Status describes a partition.
type Status struct {
	StartOffset, EndOffset, StableOffset int64
	// Segments and Bytes are -1 where unknown.
	Segments int
	Bytes    int64
	// FirstTimestamp is the first retained record's, and LastTimestamp the largest.
	// They are batch.NoTimestamp where there is none. See WithFirstTimestamp.
	FirstTimestamp, LastTimestamp int64
	// Transactions is the open ones of a data folder's Kafka clients, oldest first.
	Transactions []OpenTransaction
	// Archive is nil unless in a data folder that has one, and is open for writing.
	Archive *ArchivedPart
	// Replication is nil unless on a cluster.
	Replication *Replication
	// HighWatermark is nil unless in a broker's folder, where it is what the broker
	// last checkpointed, or -1 if it has not.
	HighWatermark *int64
}

// ArchivedPart says how far an archive has a partition, and how much of that is on the disk.
type ArchivedPart struct{ EndOffset, LocalStart, LocalBytes int64 }

// Replication says which brokers hold a partition.
type Replication struct {
	Leader        int32
	Replicas, ISR []int32
}

// Range is some of a partition's records as text whose byte positions never
// shift, whatever is cleaned later. Position 0 is the start of its first record.
//
// A stretch that was damaged or unlinked before it could be measured counts as
// one byte, so that a reader who gets there meets its error and never skips it.
type Range interface {
	// Start is the first offset in the range.
	Start() int64
	// Grow adds the records that have arrived, and returns the offset after them
	// and the size of the whole. The other methods know only what it has added.
	Grow(ctx context.Context) (end, size int64, err error)
	// Current reports whether no cleaning has changed the log since the range was opened.
	Current() bool
	// RecordAt returns the offset and the position of the record whose text holds
	// the byte at position, which must be below the size.
	RecordAt(ctx context.Context, position int64) (offset, start int64, err error)
	// PositionOf returns the size of the records whose offsets are below offset.
	PositionOf(ctx context.Context, offset int64) (int64, error)
	// OffsetForTime returns the offset of the first record in [from, to) with a
	// timestamp at or after the given one, or else to.
	OffsetForTime(ctx context.Context, from, to, timestamp int64) (int64, error)
	// TimestampBound returns a timestamp that no record in the range exceeds. It is cheap.
	TimestampBound() int64
	// Scan reads on from an offset. Bytes that were unlinked give fault.Stale.
	Scan(from int64) Scanner
	Close()
}

// Scanner yields verified batches in order.
type Scanner = batch.Scanner

// Records yields the retained records in [from, to) that a partition has so far, as batch.Scan does.
func Records(ctx context.Context, partition Reader, from, to int64) iter.Seq2[*batch.Record, error] {
	return func(yield func(*batch.Record, error) bool) {
		if from >= to {
			return
		}
		scanner, err := partition.Stream(ctx, from, nil)
		if err != nil {
			yield(nil, err)
			return
		}
		batch.Scan(ctx, scanner, from, to)(yield)
	}
}
