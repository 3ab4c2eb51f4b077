package fusefs

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/vfs/tree"
)

func (f *filesystem) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	h := f.handles.get(in.Fh)
	if h == nil || h.Reader == nil {
		return nil, lostHandle
	}
	var ctx context.Context = interruptible(cancel)
	var err error
	if h.Hangup == nil && h.Writer == nil {
		if ctx, err = f.afterCloses(cancel, h.node); err != nil {
			return nil, f.refuseOnce(h, err)
		}
	}
	// One who updates a key in place must start from its latest value.
	if h.Writer != nil && in.Offset == 0 && in.ReadFlags&fuse.READ_LOCKOWNER != 0 {
		if err := f.refresh(cancel, h, false); err != nil {
			return nil, f.refuseOnce(h, err)
		}
	}
	h.readMu.Lock()
	defer h.readMu.Unlock()
	var n int
	// Only a read(2) has a lock owner. The rest fill the page cache.
	if in.ReadFlags&fuse.READ_LOCKOWNER != 0 {
		h.showSize(in)
		n, err = h.readOnce(ctx, in, buffer[:in.Size])
	} else {
		f.notifier.needHelper() // for abortIfStuck
		n, err = h.node.size.fill(int64(in.Offset), int(in.Size), func() (int, error) {
			return h.Reader.Fill(ctx, buffer[:in.Size], int64(in.Offset))
		})
	}
	if err != nil {
		return nil, f.refuseOnce(h, err)
	}
	return fuse.ReadResultData(buffer[:n]), fuse.OK
}

// showSize tells a reader that starts out what fstat may have told its program. It needs readMu.
func (h *handle) showSize(in *fuse.ReadIn) {
	if ender, ok := h.Reader.(tree.Ender); ok && in.Offset == 0 {
		size, _ := h.node.size.get()
		ender.Shown(size)
	}
}

// Waiter lets a read(2) of a blocking view wait for its records.
func (f *filesystem) Waiter(in *fuse.ReadIn) kernel.Wait {
	h := f.handles.get(in.Fh)
	if h == nil || h.Await == nil || in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
		return nil
	}
	return func(cancel <-chan struct{}) ([]byte, fuse.Status) {
		h.readMu.Lock()
		defer h.readMu.Unlock()
		answer, err := h.Await(interruptible(cancel), int64(in.Offset), int(in.Size))
		return answer, f.refuseOnce(h, err)
	}
}

// Lease serves a read(2) from text that was rendered ahead. That lies below the size
// which the reader already knows, so it need not wait at the close barrier.
func (f *filesystem) Lease(in *fuse.ReadIn) (pieces [][]byte, done func()) {
	h := f.handles.get(in.Fh)
	if h == nil || in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
		return nil, nil
	}
	leaser, ok := h.Reader.(tree.Leaser)
	if !ok {
		return nil, nil
	}
	h.readMu.Lock()
	defer h.readMu.Unlock()
	h.showSize(in)
	if lease := leaser.Lease(int64(in.Offset), int(in.Size)); lease != nil {
		return lease.Pieces, lease.Return
	}
	return nil, nil
}

// CopyFileRange makes cat and cp fall back on read(2). Left to itself the kernel would
// copy through the page cache, where a view has no end as of the open.
func (f *filesystem) CopyFileRange(<-chan struct{}, *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	return 0, fuse.EINVAL
}
