package source

import (
	"context"

	"topicfs/internal/base/group"
)

// The terms that the sources share with the front ends.
const (
	NoCommit   = group.NoCommit
	GroupEmpty = group.Empty
)

// The types that the sources share with the front ends.
type (
	// Commit is the next offset that a group is to read in a partition.
	Commit = group.Commit
	// Membership is who is in a group.
	Membership = group.Membership
	// Member is a consumer that has joined a group.
	Member = group.Member
)

// Coordinator is a Source whose groups span topics, as Kafka's do. Of any other source,
// the engine asks each topic in turn, and learns of members from a group.MemberLister.
type Coordinator interface {
	// Groups returns the names of the groups that have offsets or members, sorted.
	Groups(ctx context.Context) ([]string, error)
	// Commits returns the offsets of the named groups in every topic, or of all groups if
	// names is nil. An unknown group has none. Beside an error, it returns those that it could read.
	Commits(ctx context.Context, names []string) ([]Commit, error)
	// Members gives an unknown group the state GroupEmpty.
	Members(ctx context.Context, name string) (Membership, error)
}

// GroupIndex is a Source that keeps each topic's groups apart, and knows where to look for one.
type GroupIndex interface {
	// TopicsOfGroup returns the topics that have the group, and those whose groups are not known.
	TopicsOfGroup(ctx context.Context, name string) ([]string, error)
}

// GroupChecker is a Partition that lowers the commits which a power cut has left past its end.
// It does so before its first append, unless it is asked earlier.
type GroupChecker interface {
	// CheckGroups reports whether this call did it.
	CheckGroups() bool
}

// OffsetFinder is a Topic that finds a group's offset in one partition faster than GroupOffsets finds them all.
type OffsetFinder interface {
	GroupOffset(ctx context.Context, name string, partition int) (int64, error)
}

// ClientGroups is a Topic that keeps what Kafka clients commit, as a data folder's does.
type ClientGroups interface {
	// GroupCommits returns a group's commits with their metadata, by rising partition.
	// An unknown group is fault.NotFound.
	GroupCommits(ctx context.Context, name string) ([]Commit, error)
	// StoreCommits makes the group if need be. NoCommit deletes an offset, and the
	// group goes with its last.
	StoreCommits(ctx context.Context, name string, commits []Commit) error
}

// MemberStore is a Source that keeps a coordinator's record of each group's members,
// so that they need not join again after a restart.
type MemberStore interface {
	// SaveMembers durably replaces a group's record. An empty one removes it.
	SaveMembers(name string, record []byte) error
	// SavedMembers returns all the records. Beside an error, it returns those that it could read.
	SavedMembers() ([][]byte, error)
}

// BoundsLister is a Source that finds the bounds of many topics faster than by asking each partition.
type BoundsLister interface {
	// ListBounds returns the bounds of each partition of the named topics, or of the listed
	// ones if names is nil. It leaves out topics that do not exist.
	ListBounds(ctx context.Context, names []string) (map[string][]Bounds, error)
}

// Bounds is what Reader.Bounds returns.
type Bounds struct {
	Start, End int64
	Err        error
}
