package fusefs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/inotify"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/keeper"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree"
)

// Each server counts its node ids and handle serials from a number of its own, so that none is
// given out again while the kernel still has it.
const nodeIDsShift, serialsShift = 40, 32

func (m *savedMount) load(record *savestate.Record) error {
	if _, found := record.Decode(m.fields); !found {
		return fault.NotPermitted.Errorf("the state of the open files does not say where they are mounted")
	}
	m.servers++
	m.helpers = slices.DeleteFunc(m.helpers, func(thread uint32) bool { return !inotify.Runs(thread) })
	return nil
}

// takeOver restores what an earlier server left, if there was one, and gets ready for the next.
func (s *Server) takeOver(session *keeper.Session) {
	f := s.fs
	f.nodes.lastID += s.servers << nodeIDsShift
	f.handles.lastSerial = s.servers << serialsShift
	f.helper.Former = slices.Clone(s.helpers)
	f.helper.OnStart = func(thread uint32) {
		s.helpers = append(s.helpers, thread)
		s.record.Encode(s.fields)
	}
	if f.conn.CanResend() {
		f.helper.Keeper = session.Keeper
	}
	s.record.Encode(s.fields)
	session.OnLeave(f.conn.Suspend)
	if session.Succeeds() {
		f.restore()
	}
}

// inheritedNode is a node that a predecessor left, with its open handles.
type inheritedNode struct {
	savedNode
	id      uint64
	record  *savestate.Record // nil for the root
	handles []inheritedHandle
}

type inheritedHandle struct {
	savedHandle
	id     uint64
	record *savestate.Record
	// rest and data are what its Reader or Writer saved.
	rest *savestate.Decoder
	data []byte
}

// hasUnfinishedBytes reports whether data is the start of a line or a value, which is to be set aside if the handle is given up.
func (h inheritedHandle) hasUnfinishedBytes() bool {
	return len(h.data) > 0 && h.flags&syscall.O_ACCMODE != syscall.O_RDONLY
}

func (f *filesystem) restore() {
	// The root and .topicfs/ need no source, so they can answer even while a cluster is away.
	var inTopics []*inheritedNode
	for _, n := range f.loadNodes() {
		if n.id == fuse.FUSE_ROOT_ID || tree.IsAboutMount(n.path) {
			f.restoreNode(n)
		} else {
			inTopics = append(inTopics, n)
		}
	}
	if f.onCluster {
		f.restoreLater(inTopics)
	} else {
		f.finishRestoring(inTopics)
	}
}

// loadNodes also keeps new handles out of the slots of the saved ones. The nodes are in the order of
// their making, so that the newest one of a name is restored last, and keeps the name.
func (f *filesystem) loadNodes() []*inheritedNode {
	nodes := map[uint64]*inheritedNode{fuse.FUSE_ROOT_ID: {id: fuse.FUSE_ROOT_ID}}
	for id, record := range f.nodes.state.Records(savestate.Node) {
		nodes[id] = &inheritedNode{id: id, record: record}
		record.Decode(nodes[id].fields)
	}
	f.reopened = map[uint64]uint64{}
	for id, record := range f.nodes.state.Records(savestate.Handle) {
		h := inheritedHandle{id: id, record: record}
		h.rest, h.data = record.Load()
		h.fields(h.rest.Codec())
		if n := nodes[h.nodeID]; n != nil && id&slotMask < uint64(len(f.handles.slots)) {
			n.handles, f.reopened[h.openedBy] = append(n.handles, h), id
			f.handles.taken[id&slotMask] = 1
		} else {
			record.Remove()
		}
	}
	return slices.SortedFunc(maps.Values(nodes), func(a, b *inheritedNode) int { return cmp.Compare(a.id, b.id) })
}

func (f *filesystem) finishRestoring(nodes []*inheritedNode) {
	for _, n := range nodes {
		f.restoreNode(n)
	}
	// What nobody has asked for belongs to handles that were being released, or are lost.
	for _, kind := range []savestate.Kind{
		savestate.Content, savestate.Reader, savestate.Lock, savestate.PosixLocks, savestate.Append, savestate.Restoring,
	} {
		for _, record := range f.nodes.state.Records(kind) {
			record.Remove()
		}
	}
	f.staleOpens.assumeLastFor(time.Second)
}

func (f *filesystem) restoreNode(old *inheritedNode) {
	attempt := f.beginAttempt(old.id)
	if n := f.findAgain(old, attempt); n != nil {
		for _, h := range old.handles {
			f.restoreHandle(h, f.nodes.use(n.id), attempt)
		}
		if attempt.givesUpHandles() {
			f.nodes.unname(n.dentry)
		} else {
			f.watch(context.Background(), n, true)
		}
		f.nodes.done(n)
	} else {
		old.record.Remove()
		for _, h := range old.handles {
			h.record.Remove()
			f.handles.remove(h.id)
		}
	}
	attempt.end() // not deferred, since a panic must stay counted
}

// attempt is one try at restoring a node, which may itself be what crashes each server. After
// keeper.MaxCrashes crashes during it, the node's handles are given up, and after one more the node.
type attempt struct {
	record  *savestate.Record
	crashes int
	// reported says that an earlier server has given the handles up already.
	reported bool
}

func (a *attempt) fields(c savestate.Codec) {
	savestate.Int(c, &a.crashes)
	c.Bool(&a.reported)
}

// beginAttempt counts a crash in advance, and end takes that back.
func (f *filesystem) beginAttempt(node uint64) attempt {
	a := attempt{record: f.nodes.state.Record(savestate.Restoring, node)}
	a.record.Decode(a.fields)
	if !a.reported && f.session.Cause != keeper.Crash { // the last try was cut short by a reload
		a.crashes = 0
	}
	next := attempt{crashes: a.crashes + 1, reported: a.reported}
	a.record.Encode(next.fields)
	if a.givesUpHandles() && !a.reported {
		f.session.GaveUp()
	}
	return a
}

func (a *attempt) givesUpHandles() bool { return a.crashes >= keeper.MaxCrashes }

func (a *attempt) end() {
	if a.givesUpHandles() {
		a.reported = true
		a.record.Encode(a.fields) // or the next server would try them again
	} else {
		a.record.Remove()
	}
}

// findAgain gives a node its old id if its path still means the same file, and makes the caller its user.
// Otherwise it returns nil, and the kernel will get ESTALE for that id.
func (f *filesystem) findAgain(old *inheritedNode, a attempt) *node {
	if old.id == fuse.FUSE_ROOT_ID {
		return f.nodes.use(old.id)
	}
	if a.crashes > keeper.MaxCrashes {
		f.tree.Report(old.path, errFatalToRestore())
		return nil
	}
	var found vfs.Node
	err := f.persist(func(ctx context.Context) (err error) {
		found, err = f.tree.Walk(ctx, old.path)
		return err
	})
	if err != nil || found.Inode() != old.inode {
		return nil
	}
	var content vfs.Content
	if file, ok := found.(vfs.File); ok {
		content = vfs.LoadLater(file)
	}
	n, t := newNode(found, old.at, content), f.nodes
	n.id, n.users, n.lookups, n.record = old.id, 1, old.lookups, old.record
	n.size.inherited, n.size.padded = true, true
	if slices.ContainsFunc(old.handles, func(h inheritedHandle) bool { return h.id == old.reservation.handle }) {
		n.sole.reservation = old.reservation
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[n.id], t.byDentry[n.dentry] = n, n
	if n.isEvictable() {
		n.evictable = t.evictable.PushBack(n)
	}
	return n
}

func errFatalToRestore() error {
	return fault.Stale.Errorf("two servers in a row crashed while they took this open file over, so it is given up").
		Remedy("open the file again")
}

// restoreHandle takes over the caller's use of the node.
func (f *filesystem) restoreHandle(old inheritedHandle, n *node, a attempt) {
	h := f.newHandle(old.id, n, old.savedHandle)
	defer f.handles.put(h)
	h.records.handle = old.record
	n.opens.Add(1)
	n.shared.handles++
	n.shared.backingID = cmp.Or(n.shared.backingID, h.backingID)
	switch file, isFile := n.Node.(vfs.File); {
	case !isFile:
		h.listing.load(h.records.place)
		h.claim.Force(h.listing.bytes())
	case a.givesUpHandles():
		h.Reader, n.content = vfs.Lost{Err: errFatalToRestore()}, vfs.Lost{Err: errFatalToRestore()}
		if !a.reported {
			f.tree.ReportTo(h.user, n.Path(), errFatalToRestore())
		}
		if !a.reported && old.hasUnfinishedBytes() && n.Topic() != nil {
			f.tree.Drop(h.user, n, old.data, "its descriptor was given up")
		}
	default:
		f.reopen(h, file, vfs.SavedHandle{Mode: f.openMode(h, nil), Fields: old.rest, Data: old.data, Place: h.records.place})
	}
	f.locks.restore(h)
	if h.Writer == nil {
		return
	}
	if h.closed && h.Writer.Pending() {
		h.closedAt = time.Now()
		f.barrier.set(h, false)
	}
	h.readJournal()
	h.save()
}

// reopen restores a file's Reader and Writer. If that fails the handle stays, so that it keeps its lock and each read gives the error.
func (f *filesystem) reopen(h *handle, file vfs.File, saved vfs.SavedHandle) {
	n, fields := h.node, *saved.Fields
	if n.shared.content == nil {
		n.shared.content = f.nodes.state.Record(savestate.Content, n.id)
		if err := f.persist(func(ctx context.Context) (err error) {
			n.content, err = vfs.RestoreContent(ctx, file, n.shared.content)
			return err
		}); err != nil {
			n.content = vfs.Lost{Err: errLost(err)}
		}
	}
	saved.Restored = func() { h.claim.Force(vfs.Footprint(n.content)) }
	if err := f.persist(func(ctx context.Context) (err error) {
		saved.Fields = new(fields)
		h.Handle, err = vfs.RestoreHandle(ctx, n.content, saved)
		return err
	}); err != nil {
		h.Handle = vfs.Handle{Reader: vfs.Lost{Err: errLost(err)}}
		if saved.Mode.Write {
			f.tree.ReportTo(h.user, n.Path(), errLost(err))
		}
	}
}

func errLost(cause error) error {
	if errors.Is(cause, fault.Stale) {
		return cause
	}
	return fault.Stale.Errorf("a new server could not take the open file over: %v", cause)
}

// readJournal notes what the request that was under way has stored, for when it is sent again.
func (h *handle) readJournal() {
	j, earlier := h.journal, h.halfDone
	if j.Version != h.version || j.Stored == 0 && !j.InDoubt {
		return
	}
	if earlier.request != j.Request {
		earlier = halfDone{}
	}
	h.halfDone = halfDone{request: j.Request, stored: earlier.stored + j.Stored, inDoubt: j.InDoubt}
	if h.AddReceipt != nil {
		j.Receipts(h.AddReceipt)
	}
}
