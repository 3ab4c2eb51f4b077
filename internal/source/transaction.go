package source

import "context"

// Transactor is a Topic that can store records and move a group in one step.
type Transactor interface {
	// AppendAndCommit durably does both or neither, whenever the process dies or the power fails.
	// The caller keeps other changes away from the groups of the commit's topic meanwhile.
	AppendAndCommit(ctx context.Context, writes []Write, commit GroupCommit) error
}

// GroupCommit moves a group of some topic of the same source.
type GroupCommit struct {
	Topic Topic
	Group string
	// From and To hold, by partition, the stored offset and the new one.
	From, To map[int]int64
}
