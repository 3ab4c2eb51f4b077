package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/caller"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/savestate"
)

// maxHeldCalls is enough for an lseek, the read that gets the last bytes, and the read that gets the end of file.
// It is also how soon a program that never reads at the very end sees new records.
const maxHeldCalls = 3

// heldEnd keeps the kernel's size of a growing view where it was at the open, until a handle that reads through the
// page cache has had its end of file. The zero one holds nothing.
//
// We see little of such a handle. A read that would pass the size sends a GETATTR first, which does not say whether
// any bytes are left before the end. So the last page is dropped at each of those. A READ of that page then shows
// that the call got bytes, and if none follows, it got the end of file. The first page is dropped at the open
// likewise, to show when the reading starts.
type heldEnd struct {
	size    int64
	started bool // the first page has been read

	calls   int    // that have asked for the size since
	request uint64 // the last of them, which a crash may make the kernel send again
	// These say whether the last page was read before that call, and after it.
	readBefore, readAfter bool
}

func (e *heldEnd) fields(c savestate.Codec) {
	savestate.Int(c, &e.size)
	c.Bool(&e.started)
	savestate.Int(c, &e.calls)
	savestate.Int(c, &e.request)
	c.Bool(&e.readBefore)
	c.Bool(&e.readAfter)
}

// gaveEOF reports whether the last call was a read at the end.
func (e *heldEnd) gaveEOF() bool { return e.calls > 0 && e.readBefore && !e.readAfter }

// noteFill follows a read for the page cache.
func (e *heldEnd) noteFill(position, length int64) {
	if e.size > 0 {
		e.started = e.started || position == 0
		e.readAfter = e.readAfter || position < e.size && e.size <= position+length
	}
}

// noteCall counts a read or an lseek that asks for the size, and lets the end go once it has done its job.
func (e *heldEnd) noteCall(request uint64) {
	switch {
	case !e.started || request == e.request:
	case e.gaveEOF() || e.calls == maxHeldCalls:
		*e = heldEnd{}
	default:
		e.calls, e.request = e.calls+1, request
		e.readBefore, e.readAfter = e.readBefore || e.readAfter, false
	}
}

// moveTo follows a larger size that the handle's own program has been told.
func (e *heldEnd) moveTo(size int64) {
	if e.gaveEOF() {
		*e = heldEnd{}
	} else if e.size > 0 && size > e.size {
		*e = heldEnd{size: size, started: e.started}
	}
}

// attrOccasion says what a GETATTR is for. One from a cached handle's read counts towards its end of file.
func (f *filesystem) attrOccasion(cancel <-chan struct{}, n *node, in *fuse.GetAttrIn) (occasion, error) {
	helper := f.helper.Is(in.Pid)
	if helper || !n.grows() {
		return occasion{helper: helper}, nil
	}
	n.lastAsker.Store(in.Pid)
	r := n.sole.get()
	h := f.handles.get(r.handle)
	// A seek to the end asks as a read does, but its program wants the size, as with fstat.
	if in.Flags()&fuse.FUSE_GETATTR_FH == 0 || h == nil || in.Fh() != h.id || r.end.started && caller.IsSeeking(in.Pid) {
		walked := n.sole.endWalk(in.Pid)
		if !walked && h != nil && r.end.started {
			h.growing.note(func(g *growingRead) { g.sawSize = g.sawSize || !r.end.gaveEOF() })
		}
		return occasion{movesEnd: !walked}, nil
	}
	if r.end.started {
		f.conn.DropPages(n.id, r.end.size-1)
		r = f.nodes.changeReservation(n, func(r *reservation) { r.end.noteCall(kernel.RequestID(&in.InHeader)) })
		h.growing.note(func(g *growingRead) { g.ended = true })
	}
	if r.end.started {
		return occasion{}, nil
	}
	_, err := f.afterCloses(cancel, n) // as a direct read does
	return occasion{movesEnd: true}, err
}

// noteFill follows a read for the page cache.
func (f *filesystem) noteFill(h *handle, in *fuse.ReadIn) {
	if h.node.sole.get().handle != h.id {
		return
	}
	f.nodes.changeReservation(h.node, func(r *reservation) { r.end.noteFill(int64(in.Offset), int64(in.Size)) })
	if in.Offset == 0 {
		_, name := caller.Process(in.Pid)
		h.growing.note(func(g *growingRead) { g.reader = program{h.user, name} })
	}
}
