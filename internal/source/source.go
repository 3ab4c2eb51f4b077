// Package source is the interface between the engine and a source of topics.
// It is shaped like Kafka: only encoded batches cross it, offsets may have gaps,
// and a partition's start moves. Errors carry a fault.Kind.
//
// All is safe for concurrent use except a Scanner. The engine checks names,
// partition numbers and records, and refuses changes to a read-only source,
// before it calls.
//
// What only a data folder can do is in [Store]. What only a cluster can is in
// [Replicated] and [ConditionalAppender].
package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"topicfs/internal/archive"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/base/settings"
	"topicfs/internal/source/fragments"
	"topicfs/partition"
)

// AllPartitions stands for a partition's number where the whole topic is meant.
const AllPartitions = -1

// Source is a data folder, its archive, a broker's folder or a cluster.
type Source interface {
	Coordinator
	Traits() Traits
	// Topics returns the names of the listed topics, sorted.
	Topics(ctx context.Context) ([]string, error)
	// Topic returns the same value for as long as the topic lives, or fault.NotFound.
	Topic(ctx context.Context, name string) (Topic, error)
	CreateTopic(ctx context.Context, name string, access Access) error
	DeleteTopic(ctx context.Context, name string) error
	// DeleteEmptyTopic fails with fault.NotEmpty if the topic holds records.
	DeleteEmptyTopic(ctx context.Context, name string) error
	// ListBounds returns the bounds of each partition of the named topics, or of the listed ones if names
	// is nil. It leaves out topics that do not exist. Beside an error, it returns those that it could read.
	ListBounds(ctx context.Context, names []string) (map[string][]Bounds, error)
	// Fragments is where a writable source sets aside what it did not store. A topic's are deleted with it.
	Fragments() *fragments.File
	// Close makes all that was written durable, and wakes every watcher.
	Close() error
}

// Archived is a Source that may have an archive, or be one.
type Archived interface {
	// ArchiveStatus reports false if there is none.
	ArchiveStatus() (archive.Status, bool)
}

// Polled is a Source that learns of changes only from time to time.
type Polled interface {
	// CatchUp looks for them now.
	CatchUp(ctx context.Context)
}

// ArchiveStatus is Archived.ArchiveStatus for any source.
func ArchiveStatus(s Source) (archive.Status, bool) {
	if archived, ok := s.(Archived); ok {
		return archived.ArchiveStatus()
	}
	return archive.Status{}, false
}

// Bounds is what Reader.Bounds returns.
type Bounds struct {
	Start, End int64
	Err        error
}

// Traits says what a source can do.
type Traits struct {
	ReadOnly bool
	// Remote says that the source is a cluster, so that any call may wait for the network.
	Remote bool
	// CostlySizes says that opening a Range may scan or download, so that stat by
	// path makes do with Partition.EstimateBytes.
	CostlySizes bool
	// SegmentFiles says that partitions have segments that are known, and mostly files on this machine.
	SegmentFiles bool
	// UnknownPolicy says that topics' settings are not known, so any may be compacted.
	UnknownPolicy bool
	// LargeBatches says that each batch costs a round trip.
	LargeBatches bool
	// NoDelete says that the user has not allowed records, topics or groups to be deleted.
	NoDelete bool
	// Folder is where the data lies, unless the source is remote.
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
	Append(ctx context.Context, writes []Write, opts AppendOptions)
	// LastAppend returns the latest Reader.LastAppend of the partitions.
	LastAppend() time.Time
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

// ConditionalAppender is a cluster's Topic, for a writer that is alone in it and may be killed.
type ConditionalAppender interface {
	// NewProducerID returns an id that the writer keeps from one process to the next.
	NewProducerID(ctx context.Context) (int64, error)
}

// PathOf names a partition in a report, or its topic for AllPartitions.
func PathOf(topic string, partition int) string {
	if partition == AllPartitions {
		return topic
	}
	return fmt.Sprintf("%s/%d", topic, partition)
}

// AppendOptions is what the writes of one Append share. Any field may be left out.
type AppendOptions struct {
	// Journal is told by a data folder how far the append has got.
	Journal Journal
	// Room may be used up if a data folder's disk is full.
	Room Room
	// ProducerID is what a cluster needs for a Write with an ExpectedEnd. It comes from ConditionalAppender.
	ProducerID int64
}

// Journal notes how far a writer's appends have got, so that they are stored exactly once even if the server crashes.
type Journal interface {
	partition.CommitHook
	// Route notes a record of the next append that is to get a receipt: the index of its write, and its partition.
	Route(write, partition int)
	// MarkInDoubt takes the place of Begin on a cluster, where an append cannot be undone.
	MarkInDoubt()
}

// Write is some batches for one partition, and what became of them.
type Write struct {
	Partition int
	// Batches has no gaps. The source may change its bytes, and may not keep them.
	Batches *batch.Set
	// ExpectedEnd, unless nil, refuses the append with fault.Exists if the partition ends elsewhere, or has
	// an open transaction. A cluster takes it only in a single write with a ProducerID, and then stores a repetition once.
	ExpectedEnd *int64
	// Receipt, unless nil, is filled in for a Kafka client's batches, and has a retry
	// store nothing. The engine sets it only for a Store.
	Receipt *producers.Receipt

	// Stored records, the first ones, got the offsets from FirstOffset on.
	FirstOffset int64
	Stored      int
	// Jumps is set if other producers' records came between the batches. It maps the
	// offset that a record would have had to the one that it got.
	Jumps map[int64]int64
	// Err may be set with a full count, if the records are stored but not synced.
	Err error
}

type requestStartKey struct{}

// AsOfNow notes in ctx when a user's request began. An answer that a cluster was asked for after that is new enough
// for the whole request, so opening a view costs a few round trips instead of several for each partition.
//
// This only saves work: without the note each call asks the brokers itself. A request that waits for records must go without it.
func AsOfNow(ctx context.Context) context.Context {
	return context.WithValue(ctx, requestStartKey{}, time.Now())
}

// RequestStart returns the time that AsOfNow has noted, or else the present.
func RequestStart(ctx context.Context) time.Time {
	if began, noted := ctx.Value(requestStartKey{}).(time.Time); noted {
		return began
	}
	return time.Now()
}

type firstTimestampKey struct{}

// WithFirstTimestamp has Status find FirstTimestamp. Otherwise it may leave that out, since it takes a read, perhaps from an archive.
func WithFirstTimestamp(ctx context.Context) context.Context {
	return context.WithValue(ctx, firstTimestampKey{}, true)
}

// WantsFirstTimestamp is true after WithFirstTimestamp.
func WantsFirstTimestamp(ctx context.Context) bool { return ctx.Value(firstTimestampKey{}) != nil }

// EachTopic visits the named topics, or all if names is nil. It goes on after an error,
// and passes over what is deleted meanwhile.
func EachTopic(ctx context.Context, s Source, names []string, visit func(Topic) error) (err error) {
	if names == nil {
		names, err = s.Topics(ctx)
	}
	for _, name := range names {
		topic, topicErr := s.Topic(ctx, name)
		if topicErr == nil {
			topicErr = visit(topic)
		}
		err = errors.Join(err, UnlessGone(topicErr))
	}
	return err
}

// UnlessGone drops an error which says only that something does not exist, or no longer does.
func UnlessGone(err error) error {
	if errors.Is(err, fault.NotFound) || errors.Is(err, fault.Stale) {
		return nil
	}
	return err
}

// BoundsOfEach implements Source.ListBounds by asking each partition.
func BoundsOfEach(ctx context.Context, s Source, names []string) (map[string][]Bounds, error) {
	byTopic := map[string][]Bounds{}
	return byTopic, EachTopic(ctx, s, names, func(topic Topic) error {
		info := topic.Info()
		bounds := make([]Bounds, info.Partitions)
		for number := range bounds {
			if b := &bounds[number]; info.Absent[number] {
				b.Err = fault.NotFound.Errorf("partition %d of %s lies on other brokers", number, info.Name)
			} else {
				b.Start, b.End, b.Err = topic.Partition(number).Bounds(ctx)
			}
		}
		byTopic[info.Name] = bounds
		return nil
	})
}

// LastAppendOf implements Topic.LastAppend by asking each partition.
func LastAppendOf(t Topic) (latest time.Time) {
	for number := range t.Info().Partitions {
		if at := t.Partition(number).LastAppend(); at.After(latest) {
			latest = at
		}
	}
	return latest
}
