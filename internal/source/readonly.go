package source

import "context"

// A source that is only ever read embeds these three, each with the error that says why.
type (
	// ReadOnlySource refuses the changes of a Source.
	ReadOnlySource struct{ Refusal error }
	// ReadOnlyTopic refuses the changes of a Topic.
	ReadOnlyTopic struct{ Refusal error }
	// ReadOnlyPartition refuses the changes of a Partition.
	ReadOnlyPartition struct{ Refusal error }
)

func (r ReadOnlySource) CreateTopic(context.Context, string, Access) error { return r.Refusal }
func (r ReadOnlySource) DeleteTopic(context.Context, string) error         { return r.Refusal }
func (r ReadOnlySource) DeleteEmptyTopic(context.Context, string) error    { return r.Refusal }

func (r ReadOnlyTopic) Append(_ context.Context, writes []Write, _ AppendOptions) {
	for i := range writes {
		writes[i].Err = r.Refusal
	}
}

func (r ReadOnlyTopic) Grow(context.Context, int) error                    { return r.Refusal }
func (r ReadOnlyTopic) SetAccess(context.Context, Access) error            { return r.Refusal }
func (r ReadOnlyTopic) Configure(context.Context, string, string) error    { return r.Refusal }
func (r ReadOnlyTopic) CreateGroup(context.Context, string, []int64) error { return r.Refusal }
func (r ReadOnlyTopic) DeleteGroup(context.Context, string) error          { return r.Refusal }
func (r ReadOnlyTopic) SetGroupOffsets(context.Context, string, map[int]GroupOffset) error {
	return r.Refusal
}
func (r ReadOnlyTopic) SyncGroup(context.Context, string) error { return r.Refusal }

func (r ReadOnlyPartition) Writable() bool                            { return false }
func (r ReadOnlyPartition) Sync(context.Context) error                { return r.Refusal }
func (r ReadOnlyPartition) Roll(context.Context) error                { return r.Refusal }
func (r ReadOnlyPartition) Clean(context.Context) error               { return r.Refusal }
func (r ReadOnlyPartition) DeleteBefore(context.Context, int64) error { return r.Refusal }
