package fusefs

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func (f *filesystem) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h := f.handles.get(in.Fh)
	if h == nil || h.Writer == nil {
		return 0, fuse.EBADF
	}
	f.barrier.clear(h)
	ctx, err := f.afterCloses(cancel, h.node)
	if err != nil {
		return 0, f.refuseOnce(h, err)
	}
	var n int
	err = h.write(func() (err error) {
		h.author, h.closedAt = author{owner: in.LockOwner}, time.Time{}
		n, err = h.Writer.WriteAt(ctx, data, int64(in.Offset))
		return err
	})
	status := f.refuseOnce(h, err)
	if n == 0 {
		return 0, status
	}
	// The kernel sends no FSYNC for a direct write.
	if in.Flags&syscall.O_DSYNC != 0 {
		if err := h.node.Sync(context.Background()); err != nil {
			return 0, f.refuseOnce(h, err)
		}
	}
	// Beside an error the count is short, and the next write gets the error.
	return uint32(n), fuse.OK
}

// Flush comes with every close, also of a copy of the descriptor, so it stores nothing.
func (f *filesystem) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	h := f.handles.get(in.Fh)
	if h == nil || h.Writer == nil {
		return fuse.OK
	}
	var pending bool
	err := h.write(func() error {
		if pending = h.Writer.Pending(); pending {
			if signal := h.author.noteClose(in); signal != 0 {
				f.drop(h, killedBy(signal))
			} else {
				h.closedAt = time.Now()
				f.barrier.set(h, false)
			}
		}
		return h.Writer.Check(context.Background())
	})
	if err != nil && pending {
		// The line may yet go on. If it does not, RELEASE reports it.
		return fuse.Status(errnoOf(err))
	}
	return f.refuseOnce(h, err)
}

// Fsync also serves `sync FILE`, which opens the file anew and only to read.
func (f *filesystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	h := f.handles.get(in.Fh)
	if h == nil {
		return fuse.EBADF
	}
	ctx := context.Background()
	f.barrier.clear(h)
	err := f.barrier.wait(ctx, h.node)
	if h.Writer != nil {
		err = errors.Join(err, h.write(func() error { return h.Writer.Sync(ctx) }))
	}
	// What was stored before a bad line is made durable all the same.
	return f.refuseOnce(h, errors.Join(err, h.node.Sync(ctx)))
}

// finish stores what only the last close ends.
func (f *filesystem) finish(h *handle) error {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	if h.finished {
		return nil
	}
	h.finished = true
	defer f.barrier.clear(h)
	if signal := h.author.killedEarly; signal != 0 && h.Writer.Pending() {
		f.drop(h, killedBy(signal))
	}
	pending := h.Writer.Pending()
	if pending {
		f.barrier.set(h, true)
	}
	err := h.Writer.Finish(context.Background())
	if err == nil && pending && h.synced {
		err = h.node.Sync(context.Background())
	}
	f.refuseOnce(h, err)
	return err
}
