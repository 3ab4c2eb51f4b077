package source

import (
	"context"
	"iter"

	"topicfs/internal/base/batch"
)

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
