package fusefs

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/tree"
	"topicfs/internal/view"
)

func (f *filesystem) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	h := f.handles.get(in.Fh)
	if h == nil || h.Reader == nil {
		return nil, fuse.EBADF
	}
	var ctx context.Context = interruptible(cancel)
	var err error
	if h.Hangup == nil && h.Writer == nil {
		if ctx, err = f.settled(cancel, h.node); err != nil {
			return nil, f.refuseOnce(h, err)
		}
	}
	h.readMu.Lock()
	defer h.readMu.Unlock()
	var n int
	// Only a read(2) has a lock owner. The rest fill the page cache.
	if in.ReadFlags&fuse.READ_LOCKOWNER != 0 {
		if lender, ok := h.Reader.(tree.Lender); ok {
			if loan := lender.Lend(int64(in.Offset), int(in.Size)); loan != nil {
				return lent{loan}, fuse.OK
			}
		}
		n, err = h.Reader.Read(ctx, buffer[:in.Size], int64(in.Offset))
	} else {
		n, err = h.Reader.Fill(ctx, buffer[:in.Size], int64(in.Offset))
	}
	if err != nil {
		return nil, f.refuseOnce(h, err)
	}
	return fuse.ReadResultData(buffer[:n]), fuse.OK
}

// lent is a reply that go-fuse writes straight from the lender's buffers.
type lent struct{ *view.Loan }

func (l lent) Slices() ([][]byte, fuse.Status) { return l.Pieces, fuse.OK }
func (l lent) Size() int                       { return fuse.ReadResultVector(l.Pieces).Size() }
func (l lent) Done()                           { l.Return() }

func (l lent) Bytes(buffer []byte) ([]byte, fuse.Status) {
	return fuse.ReadResultVector(l.Pieces).Bytes(buffer)
}

// CopyFileRange makes cat and cp fall back on read(2). Left to itself the kernel would
// copy through the page cache, where a view has no end as of the open.
func (f *filesystem) CopyFileRange(<-chan struct{}, *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	return 0, fuse.EINVAL
}
