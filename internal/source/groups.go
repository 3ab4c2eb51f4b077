package source

import (
	"context"
	"slices"
)

const (
	// NoCommit is the offset of a partition in which a group has committed nothing.
	NoCommit = -1
	// GroupEmpty is the state of a group without members.
	GroupEmpty = "Empty"
)

// Coordinator shows a source's consumer groups as Kafka has them: each spans topics, and may have members.
// Beside an error, its methods return what they could read.
type Coordinator interface {
	// Groups returns the names of the groups that have offsets or members, sorted.
	Groups(ctx context.Context) ([]string, error)
	// Commits returns the offsets of the named groups in every topic, or of all groups if
	// names is nil. An unknown group has none.
	Commits(ctx context.Context, names []string) ([]Commit, error)
	// Members gives an unknown group the state GroupEmpty.
	Members(ctx context.Context, name string) (Membership, error)
}

// Groups keeps the offsets of consumer groups in one topic. An offset is the next one to be read.
// A group that has none here is fault.NotFound.
type Groups interface {
	// GroupNames returns the names, sorted.
	GroupNames(ctx context.Context) ([]string, error)
	// CreateGroup takes an offset for each partition.
	CreateGroup(ctx context.Context, name string, offsets []int64) error
	DeleteGroup(ctx context.Context, name string) error
	// GroupOffsets returns an offset for each partition: NoCommit where none is stored.
	GroupOffsets(ctx context.Context, name string) ([]GroupOffset, error)
	// SetGroupOffsets stores offsets by partition, as safely as Append stores records.
	SetGroupOffsets(ctx context.Context, name string, offsets map[int]GroupOffset) error
	// SyncGroup makes the group's offsets durable.
	SyncGroup(ctx context.Context, name string) error
}

// GroupOffset is the next offset that a group is to read in a partition, with the commit's metadata.
type GroupOffset struct {
	Next     int64
	Metadata string
}

// OffsetsByPartition implements Groups.GroupOffsets from a group's commits in one topic.
func OffsetsByPartition(commits []Commit, partitions int) []GroupOffset {
	offsets := slices.Repeat([]GroupOffset{{Next: NoCommit}}, partitions)
	for _, c := range commits {
		if c.Partition < partitions {
			offsets[c.Partition] = GroupOffset{c.Offset, c.Metadata}
		}
	}
	return offsets
}

// NextOffsets is Groups.GroupOffsets without the metadata.
func NextOffsets(ctx context.Context, topic Groups, name string) (next []int64, err error) {
	offsets, err := topic.GroupOffsets(ctx, name)
	for _, offset := range offsets {
		next = append(next, offset.Next)
	}
	return next, err
}

// SetNextOffsets is Groups.SetGroupOffsets without metadata.
func SetNextOffsets(ctx context.Context, topic Groups, name string, next map[int]int64) error {
	offsets := make(map[int]GroupOffset, len(next))
	for partition, offset := range next {
		offsets[partition] = GroupOffset{Next: offset}
	}
	return topic.SetGroupOffsets(ctx, name, offsets)
}

// Commit is the next offset that a group is to read in a partition.
type Commit struct {
	Group, Topic string
	Partition    int
	// Offset may be below NoCommit: KafkaJS rewinds a group by committing -2. It is kept
	// for Kafka's clients, and to topicfs's own readers it means the log's start.
	Offset int64
	// Metadata is what a Kafka client stored with the offset, or else what package progress has encoded.
	Metadata string
	// LeaderEpoch is that of the last record read, if a Kafka client gave it.
	LeaderEpoch *int32
}

// GroupCommit moves a group of some topic of the same source.
type GroupCommit struct {
	Topic Topic
	Group string
	// To holds the new offsets, by partition.
	To map[int]GroupOffset
}

// Membership is who is in a group.
type Membership struct {
	// State is Kafka's: Empty, Stable, PreparingRebalance and so on.
	State   string
	Members []Member
}

// Member is a consumer that has joined a group.
type Member struct {
	// InstanceID is empty unless the member is static.
	ID, InstanceID, ClientID, Host string
	// Assignment holds partitions by topic.
	Assignment map[string][]int32
}

// MemberLister knows the members of a Store's groups. The listener's coordinator is one.
type MemberLister interface {
	// Names returns the groups that have members.
	Names() []string
	// Members gives an unknown group the state GroupEmpty.
	Members(name string) Membership
	// IfNoMembers runs change, and lets nobody join or commit meanwhile. It fails with
	// fault.Busy if the group has members.
	IfNoMembers(name string, change func() error) error
}
