package fusefs

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

func (f *filesystem) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f.undoEarlierOpen(&in.InHeader)
	mayRetry := f.staleOpens.begin(in.Pid)
	n := f.nodes.use(in.NodeId)
	if n == nil {
		return f.staleOpens.ask(in.Pid)
	}
	if err := cmp.Or(checkKeys(n.Node, &in.InHeader, wantedBy(in.Flags)&vfs.MayWrite), checkMerged(n.Node, &in.InHeader)); err != nil {
		f.nodes.done(n)
		return f.refuse(in.Uid, n.Path(), err)
	}
	h, err := f.openHandle(f.queryContext(cancel), n, &in.InHeader, in.Flags, mayRetry, out)
	switch {
	case errors.Is(err, fault.Stale) && mayRetry:
		return f.staleOpens.ask(in.Pid)
	case errors.Is(err, context.Canceled) && !mayRetry:
		f.staleOpens.ask(in.Pid) // if a reload recalled the request, it is started again and must still count as the last try
		return f.refuse(in.Uid, n.Path(), err)
	case errors.Is(err, fault.NotFound):
		return f.miss(in.Uid, n, "", err)
	case err != nil:
		return f.refuse(in.Uid, n.Path(), err)
	case mayRetry && (h.Resized || h.Writer == nil && n.size.attr.touched.Load()):
		// sendfile stops at the size that the kernel got from its lookup, or is yet to get from a SETATTR.
		f.undoOpen(h)
		return f.staleOpens.ask(in.Pid)
	}
	f.showOpenedValue(h)
	return fuse.OK
}

// openMode says how a handle is opened. in is nil for one that is being restored.
func (f *filesystem) openMode(h *handle, in *fuse.InHeader) vfs.OpenMode {
	flags := h.flags
	access := flags & syscall.O_ACCMODE
	mode := vfs.OpenMode{
		Read:          access != syscall.O_WRONLY,
		Write:         access != syscall.O_RDONLY,
		Append:        flags&syscall.O_APPEND != 0,
		Truncate:      flags&syscall.O_TRUNC != 0,
		NonBlocking:   flags&syscall.O_NONBLOCK != 0,
		User:          h.user,
		DeleteRefusal: f.checkDeleter(h, in),
	}
	if h.journal != nil {
		mode.Journal = h.journal
	}
	return mode
}

// openHandle takes over the caller's use of the node, even if it fails.
func (f *filesystem) openHandle(
	ctx context.Context, n *node, in *fuse.InHeader, flags uint32, mayRetry bool, out *fuse.OpenOut,
) (*handle, error) {
	// The kernel locks a node for each write and fsync, so writers who shared one would take
	// turns. It also has one size for each node, while each open key has a value of its own.
	// So a second open of such a node gets ESTALE, and the kernel's retry looks up a new node.
	shared := n.opens.Add(1) > 1
	if shared && mayRetry && (n.Flags().Appends || n.Flags().OneValue) {
		f.leave(n)
		return nil, fault.Stale
	}
	if reserved := n.sole.noteOpen(in.Pid); reserved && mayRetry {
		f.leave(n) // the retry's lookup is not admitted to it
		return nil, fault.Stale
	}
	id, err := f.handles.reserve(n)
	if err != nil {
		f.leave(n)
		return nil, err
	}
	h := f.newHandle(id, n, savedHandle{nodeID: n.id, user: in.Uid, flags: flags, openedBy: kernel.RequestID(in)})
	if h.Handle, err = n.content.Open(ctx, f.openMode(h, in)); err != nil {
		f.handles.remove(id)
		f.leave(n)
		return nil, err
	}
	out.Fh = id
	out.OpenFlags, err = f.cacheFlags(ctx, h, in.Pid, mayRetry)
	f.addHandle(h)
	if err != nil {
		f.undoOpen(h)
		return nil, err
	}
	if h.backingID != 0 {
		out.OpenFlags, out.BackingID = fuse.FOPEN_PASSTHROUGH, h.backingID
	}
	if h.Writer == nil {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
	if n.Flags().Sequential {
		out.OpenFlags |= fuse.FOPEN_STREAM | fuse.FOPEN_NONSEEKABLE
	}
	if f.closing.Load() {
		err = errClosing()
	} else if n.Topic() != nil { // or .topicfs/errors could not say why the budget is used up
		err = h.claim.Set(vfs.Footprint(n.content))
	}
	if err != nil {
		f.undoOpen(h)
		return nil, err
	}
	return h, nil
}

func (f *filesystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	if h := f.handles.get(in.Fh); h != nil {
		f.release(h, &in.InHeader)
	}
}

// undoOpen releases a handle that its caller will never get. A key that it has made or
// truncated must not be stored.
func (f *filesystem) undoOpen(h *handle) {
	if h.Writer != nil {
		h.writeMu.Lock()
		h.Writer.Abandon()
		h.writeMu.Unlock()
	}
	f.release(h, nil)
}

func (f *filesystem) release(h *handle, in *fuse.InHeader) {
	if h.Writer != nil {
		_ = f.finish(h, in) // reported, and no caller is left to tell
	}
	h.stopSaving()
	f.removeFromNode(h)
	h.readMu.Lock()
	if h.Reader != nil {
		h.Reader.Close()
	}
	h.claim.Release()
	h.readMu.Unlock()
	f.removals.close(h)
	f.locks.releaseAll(h)
	if in != nil {
		f.detachPages(h.node)
	}
	f.releaseCached(h)
	f.handles.remove(h.id)
	f.leave(h.node)
}

func (f *filesystem) leave(n *node) {
	n.opens.Add(-1)
	f.nodes.done(n)
}
