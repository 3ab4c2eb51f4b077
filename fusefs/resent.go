package fusefs

import (
	"context"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/fault"
	"topicfs/internal/keeper"
	"topicfs/internal/vfs"
)

// After a crash the kernel sends every unanswered request again. The server that crashed may
// have done some or all of its work, and this file keeps that from being done twice.

// unlessDone ignores the error that a resent change to a name gets if the crashed server had made it.
// The kernel looked the name up under the folder's lock, so nobody else can have made it.
func unlessDone(in *fuse.InHeader, err error, done fault.Kind) error {
	if kernel.IsResent(in) && errors.Is(err, done) {
		return nil
	}
	return err
}

// undoEarlierOpen releases the handle of an open whose reply never got to the kernel.
func (f *filesystem) undoEarlierOpen(in *fuse.InHeader) {
	if h := f.handles.get(f.reopened[kernel.RequestID(in)]); h != nil {
		f.undoOpen(h)
	}
}

// beginWrite comes before a request's call on a Writer, and needs writeMu. It starts the
// journal of the call's appends, and returns how much of p is stored already. in may be nil.
func (f *filesystem) beginWrite(h *handle, in *fuse.InHeader, p []byte) (skip int, err error) {
	if in == nil || h.journal == nil {
		return 0, nil
	}
	request, earlier := kernel.RequestID(in), h.halfDone
	if earlier.request == request {
		h.halfDone = halfDone{}
		if earlier.inDoubt {
			return 0, f.giveUpWrite(h, request, p)
		}
		skip = h.Writer.Skip(p, earlier.stored)
	}
	h.journal.Start(request, h.version)
	return skip, nil
}

func (f *filesystem) giveUpWrite(h *handle, request uint64, p []byte) error {
	const cause = "the server crashed while a write was on its way to the cluster"
	f.discardWrite(h, p, cause)
	h.lastWrite = writeReply{request: request, status: fuse.EIO}
	return fault.Damaged.Errorf("%s, so its records may or may not be stored", cause).
		Remedy("go on writing; if that write began or ended in mid-line, what follows it up to a newline is set aside")
}

func (f *filesystem) discardWrite(h *handle, p []byte, cause string) {
	if fragment := h.Writer.DiscardWrite(p); len(fragment) > 0 {
		f.tree.Drop(h.user, h.node, fragment, cause)
	}
	h.reported.Store(nil) // each such write is reported
}

// settleAbandoned is for a resent request that ended before its handle had been restored.
func (f *filesystem) settleAbandoned(request uint64) {
	for h := range f.handles.all() {
		h.writeMu.Lock()
		if h.Writer != nil && h.halfDone.request == request {
			h.halfDone = halfDone{}
			f.refuseOnce(h, f.giveUpWrite(h, request, []byte("the start of a line"))) // its bytes are gone, so assume that it ended in mid-line
			h.save()
		}
		h.writeMu.Unlock()
	}
}

const suspectCause = "the server crashed twice in a row while it worked on this call"

// isSuspect reports whether a request may be what kills each server, so that its work must not be tried again. in may be nil.
func (f *filesystem) isSuspect(in *fuse.InHeader) bool {
	return in != nil && f.conn.Crashes(in) >= keeper.MaxCrashes
}

func errSuspect() error {
	return fault.Damaged.Errorf("%s, so it is not tried again", suspectCause).
		Remedy("the daemon's log says how the servers ended; if this call changes a name or a setting, see whether it took effect")
}

// Refuse answers a request that has crashed too many servers, and is not one that may have stored records.
func (f *filesystem) Refuse(in *fuse.InHeader, child string) fuse.Status {
	f.undoEarlierOpen(in)
	n := f.nodes.use(in.NodeId)
	if n == nil {
		return staleNode
	}
	defer f.nodes.done(n)
	return f.refuse(in.Uid, vfs.Join(n.Path(), child), errSuspect())
}

// readOnce is Reader.Read. A read of receipts takes them away, so they are saved in case the READ is sent again. It needs readMu.
func (h *handle) readOnce(ctx context.Context, in *fuse.ReadIn, p []byte) (int, error) {
	if h.records.place == nil || h.AddReceipt == nil {
		return h.Reader.Read(ctx, p, int64(in.Offset))
	}
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	request := kernel.RequestID(&in.InHeader)
	if h.lastRead == request {
		_, receipts := h.records.place.Load()
		return copy(p, receipts), nil
	}
	n, err := h.Reader.Read(ctx, p, int64(in.Offset))
	if n > 0 {
		h.records.place.Fields()
		h.records.place.Save(p[:n])
		h.lastRead = request
		h.save()
	}
	return n, err
}
