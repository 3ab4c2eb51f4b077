package fusefs

import (
	"bytes"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/vfs/ingest"
)

func (f *filesystem) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h := f.handles.get(in.Fh)
	if h == nil || h.Writer == nil {
		return 0, lostHandle
	}
	f.barrier.clear(h)
	ctx, err := f.afterCloses(cancel, h.node)
	if err != nil {
		return 0, f.refuseOnce(h, err)
	}
	if ctx.Done() == nil && h.node.Flags().Slow {
		ctx = interruptible(cancel)
	}
	n, status := f.writeOnce(ctx, h, in, data)
	f.noteConfigWrite(h)
	f.noteCtlWrite(h)
	if n == 0 {
		return 0, status
	}
	// The kernel sends no FSYNC for a direct write.
	if in.Flags&syscall.O_DSYNC != 0 {
		// The records are stored, so the sync gets one more try than other work does.
		if f.conn.Crashes(&in.InHeader) > kernel.MaxCrashes {
			return 0, f.refuseOnce(h, errSuspect())
		}
		if err := h.node.Sync(context.Background()); err != nil {
			return 0, f.refuseOnce(h, err)
		}
	}
	// Beside an error the count is short, and the next write gets the error.
	return uint32(n), fuse.OK
}

// writeOnce gives a WRITE that is sent again after a crash the answer that it was to get.
func (f *filesystem) writeOnce(ctx context.Context, h *handle, in *fuse.WriteIn, data []byte) (n int, status fuse.Status) {
	request := kernel.RequestID(&in.InHeader)
	err := f.write(ctx, h, &in.InHeader, data, func(ctx context.Context, skip int) (err error) {
		if last := h.saved.lastWrite; last.request == request {
			n, status = last.count, last.status
			return nil
		}
		h.author, h.closedAt = author{owner: in.LockOwner}, time.Time{}
		// What follows the last whole line is only kept, which is safe to try again.
		if f.isSuspect(&in.InHeader) && (skip == 0 || bytes.IndexByte(data[skip:], '\n') >= 0) {
			if skip == 0 {
				f.loseWrite(h, data, suspectCause)
			}
			n, status = skip, f.refuseOnce(h, errSuspect())
			h.saved.lastWrite = writeReply{request, n, status}
			return nil
		}
		n, err = h.Writer.WriteAt(ctx, data[skip:], int64(in.Offset))
		if n+skip == 0 && ingest.IsBadLine(err) && hearsErrors(in) {
			h.Writer.Heard()
		}
		n, status = n+skip, f.refuseOnce(h, err)
		h.saved.lastWrite = writeReply{request, n, status}
		return nil
	})
	if err != nil {
		return 0, f.refuseOnce(h, err)
	}
	return n, status
}

// Flush comes with every close, also of a copy of the descriptor, so it stores nothing unless it ends a lock.
func (f *filesystem) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	h := f.handles.get(in.Fh)
	if h == nil {
		return fuse.OK
	}
	var status fuse.Status
	if h.Writer != nil {
		status = f.checkWrites(h, in)
	}
	// Any close ends a process's fcntl lock on the file.
	if err := f.posixUnlock(h, in.LockOwner, &in.InHeader); status.Ok() {
		return f.refuseOnce(h, err)
	}
	return status
}

func (f *filesystem) checkWrites(h *handle, in *fuse.FlushIn) fuse.Status {
	defer f.noteConfigWrite(h)
	var pending bool
	err := f.write(context.Background(), h, &in.InHeader, nil, func(ctx context.Context, _ int) error {
		if h.Writer.Pending() {
			if signal := h.author.noteClose(in); signal != 0 {
				f.drop(h, killedBy(signal))
			} else {
				h.closedAt = time.Now()
				f.barrier.set(h, false)
			}
		}
		if pending = h.Writer.Pending(); pending && f.isSuspect(&in.InHeader) {
			return errSuspect()
		}
		err := h.Writer.Check(ctx)
		if pending = h.Writer.Pending(); !pending {
			f.barrier.clear(h)
		}
		return err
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
		return lostHandle
	}
	ctx := context.Background()
	if f.isSuspect(&in.InHeader) {
		if h.Writer != nil { // to pass over what it has stored
			f.refuseOnce(h, f.write(ctx, h, &in.InHeader, nil, func(context.Context, int) error { return nil }))
		}
		return f.refuse(h.user, h.node.Path(), errSuspect())
	}
	f.barrier.clear(h)
	err := f.barrier.wait(ctx, h.node)
	if h.Writer != nil {
		err = errors.Join(err, f.write(ctx, h, &in.InHeader, nil, func(ctx context.Context, _ int) error { return h.Writer.Sync(ctx) }))
	}
	// What was stored before a bad line is made durable all the same.
	return f.refuseOnce(h, errors.Join(err, h.node.Sync(ctx)))
}

// finish stores what only the last close ends. in is the RELEASE, or nil.
func (f *filesystem) finish(h *handle, in *fuse.InHeader) error {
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
	_, err := f.beginWrite(h, in, nil)
	if f.isSuspect(in) {
		f.loseWrite(h, nil, suspectCause)
		pending = false
	}
	err = errors.Join(err, h.Writer.Finish(context.Background()))
	f.noteAppend(h.node.Topic())
	f.noteCtlWrite(h)
	if err == nil && pending && h.synced {
		err = h.node.Sync(context.Background())
	}
	f.refuseOnce(h, err)
	return err
}
