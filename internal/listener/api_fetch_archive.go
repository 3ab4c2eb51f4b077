package listener

import (
	"context"
	"time"
)

// maxArchiveWait is how long a Fetch waits for records that are only in the archive, and so how long they hold up the
// client's other partitions. Once it has passed, each further partition still has its download begun.
const maxArchiveWait = 250 * time.Millisecond

// archiveWait is a context whose deadline is set when someone first waits on it. So a Fetch from the disk needs no timer. It serves one goroutine.
type archiveWait struct {
	context.Context
	cancel context.CancelFunc
}

func (w *archiveWait) Done() <-chan struct{} {
	if w.cancel == nil {
		w.Context, w.cancel = context.WithTimeout(w.Context, maxArchiveWait)
	}
	return w.Context.Done()
}

func (w *archiveWait) stop() {
	if w.cancel != nil {
		w.cancel()
	}
}
