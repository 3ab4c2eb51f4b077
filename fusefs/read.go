package fusefs

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/vfs"
)

func (f *filesystem) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	h := f.handles.get(in.Fh)
	if h == nil || h.Reader == nil {
		return nil, lostHandle
	}
	var ctx context.Context = interruptible(cancel)
	var err error
	if h.Hangup == nil && h.Writer == nil {
		if _, err = f.afterCloses(cancel, h.node); err != nil {
			return nil, f.refuseOnce(h, err)
		}
		ctx = f.queryContext(cancel)
	}
	// One who updates a key in place must start from its latest value.
	if h.Writer != nil && in.Offset == 0 && in.ReadFlags&fuse.READ_LOCKOWNER != 0 {
		if err := f.refresh(cancel, h, &in.InHeader, false); err != nil {
			return nil, f.refuseOnce(h, err)
		}
	}
	var n int
	// Only a read(2) has a lock owner. The rest fill the page cache.
	if in.ReadFlags&fuse.READ_LOCKOWNER != 0 {
		n, err = f.readDirect(ctx, h, in, buffer[:in.Size])
	} else {
		n, err = f.fill(ctx, h, in, buffer[:in.Size])
	}
	if err != nil {
		return nil, f.refuseOnce(h, err)
	}
	return fuse.ReadResultData(buffer[:n]), fuse.OK
}

func (f *filesystem) readDirect(ctx context.Context, h *handle, in *fuse.ReadIn, p []byte) (int, error) {
	h.readMu.Lock()
	h.showSize(in)
	n, err := h.readOnce(ctx, in, p)
	h.readMu.Unlock()
	if err == nil {
		f.noteRead(h, in, p[:n])
	}
	return n, err
}

func (f *filesystem) fill(ctx context.Context, h *handle, in *fuse.ReadIn, p []byte) (int, error) {
	position := int64(in.Offset)
	h.readMu.Lock()
	defer h.readMu.Unlock()
	f.helper.Start() // it aborts the mount if this server is killed while a notification waits for this page
	n, err := h.node.size.fill(in.Pid, position, len(p), func() (int, error) { return h.Reader.Fill(ctx, p, position) })
	if err == nil {
		f.noteFill(h, in)
	} else if ctx.Err() == nil {
		h.node.cached.Store(nil) // so that the next reader gets every record up to the damage
	}
	return n, err
}

// showSize comes before a read. At offset 0 it gives the reader the size that its program may have got from fstat. It needs readMu.
func (h *handle) showSize(in *fuse.ReadIn) {
	if ender, ok := h.Reader.(vfs.Ender); ok && in.Offset == 0 {
		ender.Shown(h.node.size.get().bytes)
	}
}

// Waiter lets a read(2) of a blocking view wait for its records.
func (f *filesystem) Waiter(in *fuse.ReadIn) kernel.Wait {
	h := f.handles.get(in.Fh)
	if h == nil || h.Await == nil || in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
		return nil
	}
	return func(cancel <-chan struct{}) ([]byte, fuse.Status) {
		request := recordSleeper{sleeper{f.conn, &in.InHeader}, h.node.Topic()}
		if !h.readMu.TryLock() { // another thread waits on the same descriptor
			request.BeginWait()
			h.readMu.Lock()
			request.EndWait()
		}
		defer h.readMu.Unlock()
		answer, err := h.Await(interruptible(cancel), int64(in.Offset), int(in.Size), request)
		return answer, f.refuseOnce(h, err)
	}
}

// sleeper is a request that may wait for records or a lock.
type sleeper struct {
	conn *kernel.Conn
	in   *fuse.InHeader
}

func (s sleeper) BeginWait() { s.conn.BeginWait(s.in) }
func (s sleeper) EndWait()   { s.conn.EndWait(s.in) }

// recordSleeper is a read that may wait for a topic's records.
type recordSleeper struct {
	sleeper
	topic *engine.Topic
}

func (s recordSleeper) RetryOnWake(watch vfs.WakeWatch) bool {
	return s.conn.RetryOnWake(s.in, s.topic.Info().Name, watch)
}

// Lease serves a read(2) from text that was rendered ahead. That lies below the size
// which the reader already knows, so it need not wait at the close barrier.
func (f *filesystem) Lease(in *fuse.ReadIn) (pieces [][]byte, done func()) {
	h := f.handles.get(in.Fh)
	if h == nil || in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
		return nil, nil
	}
	leaser, ok := h.Reader.(vfs.Leaser)
	if !ok {
		return nil, nil
	}
	h.readMu.Lock()
	h.showSize(in)
	pieces, done = leaser.Lease(int64(in.Offset), int(in.Size))
	h.readMu.Unlock()
	if done == nil {
		return nil, nil
	}
	f.noteRead(h, in, pieces...)
	return pieces, done
}

// CopyFileRange makes cat and cp fall back on read(2). Left to itself the kernel would
// copy through the page cache, where a view has no end as of the open.
func (f *filesystem) CopyFileRange(<-chan struct{}, *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	return 0, fuse.EINVAL
}
