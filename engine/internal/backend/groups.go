package backend

import "context"

// NoCommit is the offset of a partition in which a group has committed nothing.
const NoCommit = -1

// Coordinator is a Source whose groups span topics, as Kafka's do. Of any other source,
// the engine asks each topic in turn, and takes every group to have no members.
type Coordinator interface {
	// Groups returns the names of the groups that have offsets or members, sorted.
	Groups(ctx context.Context) ([]string, error)
	// Commits returns the offsets of the named groups in every topic, or of all groups if
	// names is nil. An unknown group has none. Beside an error, it returns those that it could read.
	Commits(ctx context.Context, names []string) ([]Commit, error)
	// Members gives an unknown group the state GroupEmpty.
	Members(ctx context.Context, name string) (Membership, error)
}

// Commit is the next offset that a group is to read in a partition.
type Commit struct {
	Group, Topic string
	Partition    int
	Offset       int64
}

// GroupEmpty is the state of a group without members.
const GroupEmpty = "Empty"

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

// Surveyor is a Source that finds the bounds of many topics faster than by asking each partition.
type Surveyor interface {
	// Survey returns the bounds of each partition of the named topics, or of the listed
	// ones if names is nil. It leaves out topics that do not exist.
	Survey(ctx context.Context, names []string) (map[string][]Bounds, error)
}

// Bounds is what Reader.Bounds returns.
type Bounds struct {
	Start, End int64
	Err        error
}
