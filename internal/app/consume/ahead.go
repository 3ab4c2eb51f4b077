package consume

import (
	"context"
	"maps"
	"sync"
)

// ahead is the next batch of a backlog, which was gathered while the last one's commit waited for the disk.
type ahead struct {
	in     *input // nil if there is none
	from   ranges
	limits batchLimits
}

// gatherAhead uses the gatherer until wait has returned. It leaves any error to the gathering that then takes its place.
func (w *worker) gatherAhead(ctx context.Context, from ranges, limits batchLimits) (wait func()) {
	var gathering sync.WaitGroup
	gathering.Go(func() {
		in, _ := w.gatherer.gather(ctx, from, limits)
		w.ahead = ahead{in, from, limits}
	})
	return gathering.Wait
}

// take returns the batch if it is the one that is wanted, and otherwise nil.
func (a *ahead) take(from ranges, limits batchLimits) (in *input) {
	if maps.Equal(a.from, from) && a.limits == limits {
		in, a.in = a.in, nil
	}
	a.drop()
	return in
}

func (a *ahead) drop() {
	if a.in != nil {
		_ = a.in.file.Close() // it has no name
	}
	*a = ahead{}
}
