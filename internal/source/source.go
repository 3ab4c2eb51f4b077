// Package source is the interface between the engine and a source of topics.
// It is shaped like Kafka: only encoded batches cross it, offsets may have gaps,
// and a partition's start moves. Errors carry a fault.Kind.
//
// All is safe for concurrent use except a Scanner. The engine checks names,
// partition numbers and records, and refuses changes to a read-only source,
// before it calls.
package source

import (
	"context"
	"io/fs"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/producers"
	"topicfs/internal/base/settings"
	"topicfs/internal/source/fragments"
)

// Source is a data folder, a broker's folder or a cluster.
type Source interface {
	Traits() Traits
	// Topics returns the names of the listed topics, sorted.
	Topics(ctx context.Context) ([]string, error)
	// Topic returns the same value for as long as the topic lives, or fault.NotFound.
	Topic(ctx context.Context, name string) (Topic, error)
	CreateTopic(ctx context.Context, name string, access Access) error
	DeleteTopic(ctx context.Context, name string) error
	// DeleteEmptyTopic fails with fault.NotEmpty if the topic holds records.
	DeleteEmptyTopic(ctx context.Context, name string) error
	// Fragments is where a writable source sets aside what it did not store. A topic's are deleted with it.
	Fragments() *fragments.File
	// Close makes all that was written durable, and wakes every watcher.
	Close() error
}

// Traits says what a source can do.
type Traits struct {
	ReadOnly bool
	// CostlySizes says that opening a Range may scan or download, so that stat by
	// path makes do with Partition.EstimateBytes.
	CostlySizes bool
	// SegmentFiles says that partitions have files on this machine.
	SegmentFiles bool
	// UnknownPolicy says that topics' settings are not known, so any may be compacted.
	UnknownPolicy bool
	// LargeBatches says that each batch costs a round trip.
	LargeBatches bool
	// NoDelete says that the user has not allowed records, topics or groups to be deleted.
	NoDelete bool
	// Folder is where the data lies, if on this machine.
	Folder string
}

// Access is a topic's owner, group and permission bits.
type Access struct {
	UID, GID uint32
	Mode     fs.FileMode
}

// Info is what is known of a topic without asking a disk or a broker.
type Info struct {
	Name string
	// ID differs between a topic and a later one of the same name.
	ID         [16]byte
	Partitions int
	// Absent holds the partitions that a broker's folder lacks, since they lie on
	// other brokers. They read as empty, and are not shown.
	Absent   map[int]bool
	Access   Access
	Created  time.Time
	Settings *settings.Topic
	// UnknownSettings says that the topic's own may not be read. Lenient ones stand in, and it may be compacted.
	UnknownSettings bool
	// Deleted says that the topic is gone. Every call then fails with fault.Stale.
	Deleted bool
}

// Topic is a set of partitions with their settings and groups.
type Topic interface {
	Info() Info
	Partition(number int) Partition
	// Append stores each write's batches and fills in its outcome. Once it has
	// stored or sent anything, it reports no error of the context's. No two writes
	// have one partition. A data folder stores all of them or none.
	Append(ctx context.Context, writes []Write)
	// Grow raises the number of partitions to count.
	Grow(ctx context.Context, count int) error
	SetAccess(ctx context.Context, access Access) error
	// Config lists every effective setting, partitions and replication.factor among them.
	Config(ctx context.Context) ([]settings.Entry, error)
	// Configure durably sets one key but "partitions", from a value as the user
	// typed it. An empty value inherits again.
	Configure(ctx context.Context, key, value string) error
	Groups
}

// TwoCoreBytes is the size of a write from which a second core repays the time that it takes to wake.
const TwoCoreBytes = 256 << 10

// Write is some batches for one partition, and what became of them.
type Write struct {
	Partition int
	// Batches has no gaps. The source may change its bytes, and may not keep them.
	Batches *batch.Set
	// ExpectedEnd, unless nil, refuses the append with fault.Exists if the partition ends
	// elsewhere. The engine never sets it for a cluster.
	ExpectedEnd *int64
	// Receipt, unless nil, is filled in for a Kafka client's batches, and has a retry
	// store nothing. The engine sets it only for a source that has ProducerIDs.
	Receipt *producers.Receipt
	// Room, unless nil, may be used up if the disk is full. All the writes of an append have the same.
	Room Room

	// Stored records, the first ones, got the offsets from FirstOffset on.
	FirstOffset int64
	Stored      int
	// Jumps is set if other producers' records came between the batches. It maps the
	// offset that a record would have had to the one that it got.
	Jumps map[int64]int64
	// Err may be set with a full count, if the records are stored but not synced.
	Err error
}

// Groups keeps a topic's consumer groups. An offset is the next one to be read.
// An unknown group is fault.NotFound.
type Groups interface {
	// GroupNames returns the names, sorted.
	GroupNames(ctx context.Context) ([]string, error)
	// CreateGroup takes an offset for each partition.
	CreateGroup(ctx context.Context, name string, offsets []int64) error
	DeleteGroup(ctx context.Context, name string) error
	// GroupOffsets returns an offset for each partition: NoCommit where none is stored.
	GroupOffsets(ctx context.Context, name string) ([]int64, error)
	// SetGroupOffsets stores offsets by partition, as safely as Append stores records.
	SetGroupOffsets(ctx context.Context, name string, offsets map[int]int64) error
	// SyncGroup makes the group's offsets durable.
	SyncGroup(ctx context.Context, name string) error
}
