package tree

import (
	"context"
	"math"
	"sync/atomic"

	"topicfs/internal/vfs/view"
)

// fetched is the content of a cluster's view under ExactSizes. Stat fetches it into
// the cache, or streams and counts it if it does not fit.
type fetched struct {
	estimated
	counted atomic.Pointer[measurement]
}

func (s *fetched) Stat(ctx context.Context) (Stat, error) {
	return s.describe(ctx, true, func(now []view.Part) (int64, error) {
		size, rest := s.counted.Load().rest(now)
		more, err := sum(ctx, rest, s.count)
		if err == nil {
			s.counted.Store(&measurement{now, size + more})
		}
		return size + more, err
	})
}

func (s *fetched) count(ctx context.Context, part view.Part) (int64, error) {
	found, err := readSizes(ctx, part, s.spec.Format.Measure(part.Number), math.MaxInt64)
	return found.text, err
}
