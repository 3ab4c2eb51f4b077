package tree

import (
	"context"

	"topicfs/internal/vfs/view"
)

// replicated is a partition of a cluster, as source.Replicated describes it.
type replicated interface {
	Offline(context.Context) (bool, error)
	Truncations(context.Context) (int64, error)
}

// anyOffline reports soon whether measuring some parts would have to wait for a broker to come back.
func anyOffline(ctx context.Context, parts []view.Part) (bool, error) {
	for _, part := range parts {
		if p, ok := part.Partition.(replicated); ok {
			if offline, err := p.Offline(ctx); offline || err != nil {
				return offline, err
			}
		}
	}
	return false, nil
}

// truncations returns a number that grows whenever offsets of some parts may have gone to other records.
func truncations(ctx context.Context, parts []view.Part) (total int64, err error) {
	for _, part := range parts {
		if p, ok := part.Partition.(replicated); ok {
			count, err := p.Truncations(ctx)
			if err != nil {
				return 0, err
			}
			total += count
		}
	}
	return total, nil
}
