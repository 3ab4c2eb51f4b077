package fusefs

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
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

func (m *savedMount) load() error {
	fields, _ := m.record.Load()
	if fields == nil {
		return fault.NotPermitted.Errorf("the state of the open files does not say where they are mounted")
	}
	m.mountpoint, m.device = fields.Text(), fields.Text()
	m.rootAccess = engine.Access{UID: uint32(fields.Uint()), GID: uint32(fields.Uint()), Mode: fs.FileMode(fields.Uint())}
	m.servers = fields.Uint() + 1
	for range fields.Count() {
		if thread := uint32(fields.Uint()); inotify.Runs(thread) {
			m.helpers = append(m.helpers, thread)
		}
	}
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
		s.save()
	}
	if f.conn.CanResend() {
		f.helper.Keeper = session.Keeper
	}
	s.save()
	session.OnLeave(f.conn.Suspend)
	if session.Succeeds() {
		f.restore()
	}
}

// savedFiles is some of the nodes that a predecessor left, and their handles.
type savedFiles struct {
	nodes   map[uint64]*savestate.Record
	handles map[uint64]map[uint64]*savestate.Record // by node, and then by their own ids
}

func (f *filesystem) restore() {
	all := savedFiles{f.nodes.state.Records(savestate.Node), f.reserveSlots()}
	own := savedFiles{map[uint64]*savestate.Record{fuse.FUSE_ROOT_ID: nil}, all.handles}
	for id, record := range all.nodes {
		if fields, _ := record.Load(); tree.IsAboutMount(decodeNode(fields).path) {
			own.nodes[id] = record
			delete(all.nodes, id)
		}
	}
	f.restoreFiles(own)
	if f.onCluster {
		f.restoreLater(all)
	} else {
		f.finishRestoring(all)
	}
}

// reserveSlots keeps new handles out of the slots of the saved ones, which it returns.
func (f *filesystem) reserveSlots() map[uint64]map[uint64]*savestate.Record {
	table, byNode, taken := &f.handles, map[uint64]map[uint64]*savestate.Record{}, map[uint64]bool{}
	f.reopened = map[uint64]uint64{}
	for id, record := range f.nodes.state.Records(savestate.Handle) {
		if id&slotMask >= uint64(len(table.slots)) {
			record.Remove()
			continue
		}
		fields, _ := record.Load()
		head := decodeHandle(fields)
		if byNode[head.node] == nil {
			byNode[head.node] = map[uint64]*savestate.Record{}
		}
		byNode[head.node][id], f.reopened[head.openedBy], taken[id&slotMask] = record, id, true
		table.used = max(table.used, id&slotMask+1)
	}
	for slot := range table.used {
		if !taken[slot] {
			table.free = append(table.free, slot)
		}
	}
	return byNode
}

func (f *filesystem) finishRestoring(saved savedFiles) {
	f.restoreFiles(saved)
	// What nobody has asked for belongs to handles that were being released, or are lost.
	for _, handles := range saved.handles {
		for id, record := range handles {
			record.Remove()
			f.handles.remove(id)
		}
	}
	for _, kind := range []savestate.Kind{savestate.Content, savestate.Reader, savestate.Lock, savestate.PosixLocks, savestate.Append, savestate.Restoring} {
		for _, record := range f.nodes.state.Records(kind) {
			record.Remove()
		}
	}
	f.retries.forgetFor(time.Second)
}

// restoreFiles takes the handles that it restores out of saved.
func (f *filesystem) restoreFiles(saved savedFiles) {
	// In the order of their making, so that the newest of a name keeps it.
	for _, id := range slices.Sorted(maps.Keys(saved.nodes)) {
		attempt := f.beginAttempt(id)
		if n := f.restoreNode(id, saved.nodes[id], attempt); n != nil {
			for handleID, record := range saved.handles[id] {
				f.restoreHandle(handleID, f.nodes.use(id), record, attempt)
			}
			if delete(saved.handles, id); attempt.givesUpHandles() {
				f.nodes.unname(n.dentry)
			} else {
				f.watch(context.Background(), n, true)
			}
			f.nodes.done(n)
		}
		attempt.end()
	}
}

// attempt is one at restoring a node, which may itself be what kills each server. After two
// crashes in it the node's handles are given up, and after three the node.
type attempt struct {
	record  *savestate.Record
	crashes int
	// reported says that an earlier server has given the handles up already.
	reported bool
}

func (f *filesystem) beginAttempt(node uint64) attempt {
	a, session := attempt{record: f.nodes.state.Record(savestate.Restoring, node)}, f.session
	if fields, _ := a.record.Load(); fields != nil {
		if a.crashes, a.reported = int(fields.Int()), fields.Bool(); !a.reported && session.Cause != keeper.Crash {
			a.crashes = 0
		}
	}
	a.save(a.crashes+1, a.reported)
	if a.givesUpHandles() && !a.reported {
		session.GaveUp()
	}
	return a
}

func (a attempt) givesUpHandles() bool { return a.crashes >= keeper.MaxCrashes }

func (a attempt) save(crashes int, reported bool) {
	fields := a.record.Fields()
	fields.Int(int64(crashes))
	fields.Bool(reported)
	a.record.Save()
}

func (a attempt) end() {
	if a.givesUpHandles() {
		a.save(a.crashes, true) // or the next server would try them again
	} else {
		a.record.Remove()
	}
}

type nodeFields struct {
	at             dentry
	path           string
	inode, lookups uint64
}

func decodeNode(d *savestate.Decoder) nodeFields {
	return nodeFields{dentry{d.Uint(), d.Text()}, d.Text(), d.Uint(), d.Uint()}
}

// restoreNode gives a node its old id if its path still means the same. Otherwise the kernel gets ESTALE for it.
// The caller becomes its user.
func (f *filesystem) restoreNode(id uint64, record *savestate.Record, a attempt) *node {
	if id == fuse.FUSE_ROOT_ID {
		return f.nodes.use(id)
	}
	fields, _ := record.Load()
	saved := decodeNode(fields)
	var found vfs.Node
	err := errFatalToRestore()
	if a.crashes > keeper.MaxCrashes {
		f.tree.Report(saved.path, err)
	} else {
		err = f.persist(func(ctx context.Context) (err error) {
			found, err = f.tree.Walk(ctx, saved.path)
			return err
		})
	}
	if err != nil || found.Inode() != saved.inode {
		record.Remove()
		return nil
	}
	var content vfs.Content
	if file, ok := found.(vfs.File); ok {
		content = vfs.LoadLater(file)
	}
	n, t := newNode(found, saved.at, content), f.nodes
	n.id, n.users, n.lookups, n.saved.record = id, 1, saved.lookups, record
	n.size.inherited, n.size.padded = true, true
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[id], t.byDentry[saved.at] = n, n; n.isEvictable() {
		n.evictable = t.evictable.PushBack(n)
	}
	return n
}

func errFatalToRestore() error {
	return fault.Stale.Errorf("two servers in a row crashed while they took this open file over, so it is given up").Remedy("open the file again")
}

// handleFields is the first of a handle's fields.
type handleFields struct {
	node              uint64
	user, flags       uint32
	version, openedBy uint64
}

func decodeHandle(d *savestate.Decoder) handleFields {
	return handleFields{d.Uint(), uint32(d.Uint()), uint32(d.Uint()), d.Uint(), d.Uint()}
}

// restoreHandle takes over the caller's use of the node.
func (f *filesystem) restoreHandle(id uint64, n *node, record *savestate.Record, a attempt) {
	fields, data := record.Load()
	head := decodeHandle(fields)
	h := f.newHandle(id, n, head.user)
	defer f.handles.put(h)
	s := &h.saved
	f.attachRecords(h)
	f.setFlags(h, head.flags)
	s.record, s.version, s.openedBy, s.backingID = record, head.version, head.openedBy, int32(fields.Uint())
	s.lastWrite, s.lastRead = writeReply{fields.Uint(), int(fields.Uint()), fuse.Status(fields.Uint())}, fields.Uint()
	s.halfDone = halfDone{request: fields.Uint(), stored: int(fields.Uint())}
	h.author = author{owner: fields.Uint(), pid: int(fields.Uint()), killedEarly: syscall.Signal(fields.Uint())}
	s.halfDone.inDoubt = fields.Bool()
	closed := fields.Bool()
	n.opens.Add(1)
	n.saved.handles++
	switch file, isFile := n.Node.(vfs.File); {
	case !isFile:
		h.restoreListing()
	case a.givesUpHandles():
		h.Reader, n.content = vfs.Lost{Err: errFatalToRestore()}, vfs.Lost{Err: errFatalToRestore()}
		if !a.reported {
			f.tree.ReportTo(h.user, n.Path(), errFatalToRestore())
		}
		if !a.reported && len(data) > 0 && h.flags&syscall.O_ACCMODE != syscall.O_RDONLY && n.Topic() != nil {
			f.tree.Drop(h.user, n, data, "its descriptor was given up")
		}
	default:
		f.reopen(h, file, vfs.SavedHandle{Mode: f.openMode(h, nil), Fields: fields, Data: data, Place: s.place})
	}
	f.restoreLocks(h)
	if h.Writer == nil {
		return
	}
	if closed && h.Writer.Pending() {
		h.closedAt = time.Now()
		f.barrier.set(h, false)
	}
	h.takeInJournal()
	h.save()
}

func (f *filesystem) restoreLocks(h *handle) {
	if fields, _ := h.saved.lock.Load(); fields != nil {
		f.locks.try(h, uint32(fields.Uint()))
	}
	if fields, _ := h.saved.posixLocks.Load(); fields != nil {
		// Putting a lock saves the record anew, so all are read first.
		locks := make([]posixLock, fields.Count())
		for i := range locks {
			locks[i] = posixLock{handle: h, owner: fields.Uint(), pid: uint32(fields.Uint()), kind: uint32(fields.Uint())}
		}
		f.posixLocks.mu.Lock()
		defer f.posixLocks.mu.Unlock()
		for _, lock := range locks {
			f.posixLocks.put(lock)
		}
	}
}

// reopen leaves a handle that cannot be restored in place, so that it keeps its lock and gives its error.
func (f *filesystem) reopen(h *handle, file vfs.File, saved vfs.SavedHandle) {
	n, fields := h.node, *saved.Fields
	if n.saved.content == nil {
		n.saved.content = f.nodes.state.Record(savestate.Content, n.id)
		if err := f.persist(func(ctx context.Context) (err error) {
			n.content, err = vfs.RestoreContent(ctx, file, n.saved.content)
			return err
		}); err != nil {
			n.content = vfs.Lost{Err: errLost(err)}
		}
	}
	saved.Restored = func(restored vfs.Handle) {
		f.tree.Limit(restored, h.user)
		h.claim.Force(vfs.Footprint(n.content))
	}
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
	if _, ok := h.Reader.(vfs.DiskReader); ok {
		n.backing.handles, n.backing.id = n.backing.handles+1, h.saved.backingID
	}
}

func errLost(cause error) error {
	if errors.Is(cause, fault.Stale) {
		return cause
	}
	return fault.Stale.Errorf("a new server could not take the open file over: %v", cause)
}

func (h *handle) restoreListing() {
	fields, data := h.saved.place.Load()
	if fields == nil {
		return
	}
	h.listing.at = fields.Uint()
	for entries := savestate.Decoder(data); len(entries) > 0; {
		h.listing.entries = append(h.listing.entries, vfs.Entry{Name: entries.Text(), Folder: entries.Bool(), Inode: entries.Uint()})
	}
	h.claim.Force(h.listing.bytes())
}

// takeInJournal notes what the request that was under way has stored, for when it is sent again.
func (h *handle) takeInJournal() {
	j, earlier := h.saved.journal, h.saved.halfDone
	if j.Version != h.saved.version || j.Stored == 0 && !j.InDoubt {
		return
	}
	if earlier.request != j.Request {
		earlier = halfDone{}
	}
	h.saved.halfDone = halfDone{request: j.Request, stored: earlier.stored + j.Stored, inDoubt: j.InDoubt}
	j.Receipts(h.AddReceipt)
}
