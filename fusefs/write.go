package fusefs

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/caller"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/keeper"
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
		// The records are stored already, so the sync is given up one crash later than other work.
		if f.conn.Crashes(&in.InHeader) > keeper.MaxCrashes {
			return 0, f.refuseOnce(h, errSuspect())
		}
		if status := f.syncBeforeReply(h, &in.InHeader); !status.Ok() {
			return 0, status
		}
	}
	// If there was an error too, the count is short, and the next write gets the error.
	return uint32(n), fuse.OK
}

// Brief is true of a plain append file of a data folder, unless a write there may wait for a close or a flush.
// The conditional, staged and raw ones, which it leaves out, may also wait for another writer or store much at a sync.
func (f *filesystem) Brief(id uint64) (topic string, brief bool) {
	h := f.handles.get(id)
	if h == nil || f.slowSource || f.barrier.count.Load() > 0 {
		return "", false
	}
	if flags := h.node.Flags(); !flags.Appends || !flags.Cacheable || flags.Sequential || !strings.HasPrefix(h.node.dentry.name, "append") {
		return "", false
	}
	info := h.node.Topic().Info()
	return info.Name, !info.Settings.AppendsMaySync()
}

// write runs a request's call on the handle's Writer, and saves what it leads to. p is the data
// of a WRITE, of which the call is to skip what an earlier server has stored.
func (f *filesystem) write(h *handle, in *fuse.InHeader, p []byte, call func(skip int) error) error {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	if h.finished {
		return errClosing()
	}
	defer f.noteAppend(h.node.Topic())
	defer h.save()
	skip, err := f.beginWrite(h, in, p)
	if err != nil {
		return err
	}
	return call(skip)
}

// writeOnce gives a WRITE that is sent again after a crash the answer that it was to get.
func (f *filesystem) writeOnce(ctx context.Context, h *handle, in *fuse.WriteIn, data []byte) (n int, status fuse.Status) {
	request := kernel.RequestID(&in.InHeader)
	err := f.write(h, &in.InHeader, data, func(skip int) (err error) {
		if last := h.lastWrite; last.request == request {
			n, status = last.count, last.status
			return nil
		}
		h.lastWriter, h.closedAt = lastWriter{owner: in.LockOwner}, time.Time{}
		// A suspect is tried again only if all its whole lines are stored, so that the rest just has to be kept as pending.
		if f.isSuspect(&in.InHeader) && (skip == 0 || bytes.IndexByte(data[skip:], '\n') >= 0) {
			if skip == 0 {
				f.discardWrite(h, data, suspectCause)
			}
			n, status = skip, f.refuseOnce(h, errSuspect())
			h.lastWrite = writeReply{request, n, status}
			return nil
		}
		n, err = h.Writer.WriteAt(ctx, data[skip:], int64(in.Offset))
		// The caller is sure to get this error only if the WRITE is all of its write(2). The kernel cuts a larger call into several,
		// and gives a short count in place of a later one's error. After an error from sendfile or splice, programs try write.
		if n+skip == 0 && ingest.IsBadLine(err) && caller.IsWriting(in.Pid, in.Size) {
			h.Writer.ErrorSeen()
		}
		n, status = n+skip, f.refuseOnce(h, err)
		h.lastWrite = writeReply{request, n, status}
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
	if err := f.unlock(fileLock{handle: h, owner: in.LockOwner}, &in.InHeader); status.Ok() {
		return f.refuseOnce(h, err)
	}
	return status
}

// checkWrites gives a close the error that the pending bytes would get, and notes that they may now be a last line.
func (f *filesystem) checkWrites(h *handle, in *fuse.FlushIn) fuse.Status {
	defer f.noteConfigWrite(h)
	var pending bool
	err := f.write(h, &in.InHeader, nil, func(int) error {
		if h.Writer.Pending() {
			if signal := h.lastWriter.noteClose(in); signal != 0 {
				f.drop(h, killedBy(signal))
			} else {
				h.closedAt = time.Now()
				f.barrier.set(h, false)
			}
		}
		pending = h.Writer.Pending()
		if pending && f.isSuspect(&in.InHeader) {
			return errSuspect()
		}
		err := h.Writer.Check(context.Background())
		pending = h.Writer.Pending()
		if !pending {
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
		if h.Writer != nil { // so that it forgets what the crashed server stored for this request
			f.refuseOnce(h, f.write(h, &in.InHeader, nil, func(int) error { return nil }))
		}
		return f.refuse(h.user, h.node.Path(), errSuspect())
	}
	f.barrier.clear(h)
	err := f.barrier.wait(ctx, h.node)
	if h.Writer != nil {
		err = errors.Join(err, f.write(h, &in.InHeader, nil, func(int) error { return h.Writer.Sync(ctx) }))
	}
	if err == nil {
		return f.syncBeforeReply(h, &in.InHeader)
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
	if signal := h.lastWriter.killedEarly; signal != 0 && h.Writer.Pending() {
		f.drop(h, killedBy(signal))
	}
	pending := h.Writer.Pending()
	if pending {
		f.barrier.set(h, true)
	}
	_, err := f.beginWrite(h, in, nil)
	if f.isSuspect(in) {
		f.discardWrite(h, nil, suspectCause)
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
