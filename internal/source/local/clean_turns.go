package local

import (
	"context"

	"topicfs/partition"
)

const (
	// The classes of size go up to smallestClass, to classStep times that, and to classStep² times that.
	smallestClass = 8 << 20
	classStep     = 8
	// spareMapShare divides log.cleaner.dedupe.buffer.size for a spare turn.
	spareMapShare = 8
	// minSegmentCost is about the bytes that compaction gets through while one segment is synced.
	minSegmentCost = 1 << 20
)

// compactions bounds the memory of those that run at once. Only one gets a map of keys of the full size. So that
// a small log need not wait for a large one, each class of size has a spare turn, which comes with a smaller map.
type compactions struct {
	main  turn
	spare [3]turn
}

// turn is taken by sending on it, and given back by receiving.
type turn chan struct{}

func newCompactions() compactions {
	return compactions{make(turn, 1), [...]turn{make(turn, 1), make(turn, 1), make(turn, 1)}}
}

// acquire returns the turn that it has taken, and the share of mapBytes that comes with it.
func (c *compactions) acquire(ctx context.Context, log *partition.Log, mapBytes int64) (turn, int64, error) {
	select {
	case c.main <- struct{}{}:
		return c.main, mapBytes, nil
	default:
	}
	spare := c.spareFor(log)
	select {
	case c.main <- struct{}{}:
		return c.main, mapBytes, nil
	case spare <- struct{}{}:
		return spare, mapBytes / spareMapShare, nil
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
}

// spareFor returns nil, which is never free, for the largest logs.
func (c *compactions) spareFor(log *partition.Log) turn {
	var cost int64
	segments := log.Segments()
	for _, s := range segments[:len(segments)-1] {
		cost += max(s.Bytes, minSegmentCost)
	}
	for class, limit := 0, int64(smallestClass); class < len(c.spare); class, limit = class+1, limit*classStep {
		if cost <= limit {
			return c.spare[class]
		}
	}
	return nil
}
