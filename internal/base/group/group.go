// Package group describes consumer groups, in the same terms for every source and front end.
package group

import (
	"unicode/utf8"

	"topicfs/internal/base/fault"
)

const (
	// NoCommit is the offset of a partition in which a group has committed nothing.
	NoCommit = -1
	// Unknown is an end offset that could not be read.
	Unknown = -1
	// Empty is the state of a group without members.
	Empty = "Empty"
	// MaxNameBytes is the longest string that Kafka's protocol can carry.
	MaxNameBytes = 1<<15 - 1
	// MaxMetadataBytes is Kafka's default for offset.metadata.max.bytes.
	MaxMetadataBytes = 4096
)

// CheckName takes any name that Kafka lets a consumer join under.
func CheckName(name string) error {
	if name == "" || len(name) > MaxNameBytes || !utf8.ValidString(name) {
		return fault.Invalid.Errorf("%.100q cannot name a group", name).Remedy("use 1 to %d bytes of UTF-8", MaxNameBytes)
	}
	return nil
}

// Commit is the next offset that a group is to read in a partition.
type Commit struct {
	Group, Topic string
	Partition    int
	// Offset may be below NoCommit: KafkaJS rewinds a group by committing -2. It is kept
	// for Kafka's clients, and to topicfs's own readers it means the log's start.
	Offset int64
	// Metadata is what a Kafka client stored with the offset.
	Metadata string
	// LeaderEpoch is that of the last record read, if a Kafka client gave it.
	LeaderEpoch *int32
}

// Position is where a group stands in a partition.
type Position struct {
	Group, Topic string
	Partition    int
	// Next is the first offset that the group will read, and End the one after the last
	// readable record. If End is Unknown, Next is the offset as it is stored.
	Next, End int64
	// Uncommitted says that the group has no offset here, so that it reads from the log's start.
	Uncommitted bool
	// Missed counts the offsets before Next that were deleted before the group had committed them.
	Missed int64
}

// Lag counts the offsets that the group has yet to commit, or is Unknown.
func (p Position) Lag() int64 {
	if p.End == Unknown {
		return Unknown
	}
	return max(p.End-p.Next, 0)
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

// MemberLister knows the members of a data folder's groups. The listener's coordinator is one.
type MemberLister interface {
	// Names returns the groups that have members.
	Names() []string
	// Members gives an unknown group the state Empty.
	Members(name string) Membership
	// IfNoMembers runs change, and lets nobody join or commit meanwhile. It fails with
	// fault.Busy if the group has members.
	IfNoMembers(name string, change func() error) error
}
