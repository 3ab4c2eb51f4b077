package fusefs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/takeover"
	"topicfs/internal/vfs/tree"
)

const (
	// restoreDeadline bounds the downloads by which a cluster's open views are restored. Callers wait meanwhile.
	restoreDeadline = takeover.RestartDeadline / 2
	// Each server counts its node ids and handle serials from a number of its own, so that none is
	// given out again while the kernel still has it.
	nodeIDsShift, serialsShift = 40, 32
)

func (m *savedMount) load() error {
	fields, _ := m.record.Load()
	if fields == nil {
		return fault.NotPermitted.Errorf("the state of the open files does not say where they are mounted")
	}
	m.mountpoint, m.device = fields.Text(), fields.Text()
	m.rootAccess = engine.Access{UID: uint32(fields.Uint()), GID: uint32(fields.Uint()), Mode: fs.FileMode(fields.Uint())}
	m.servers = fields.Uint() + 1
	for range fields.Count() {
		if thread := uint32(fields.Uint()); runsHelper(thread) {
			m.helpers = append(m.helpers, thread)
		}
	}
	return nil
}

// takeOver restores what an earlier server left, if there was one, and gets ready for the next.
func (s *Server) takeOver(session *takeover.Session) error {
	f := s.fs
	f.nodes.lastID += s.servers << nodeIDsShift
	f.handles.lastSerial = s.servers << serialsShift
	f.notifier.former = slices.Clone(s.helpers)
	f.notifier.started = func(thread uint32) {
		s.helpers = append(s.helpers, thread)
		s.save()
	}
	if f.conn.CanResend() {
		f.notifier.keeper = session.Keeper
	}
	s.save()
	session.OnLeave(f.conn.Suspend)
	if !session.Succeeds() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), restoreDeadline)
	defer cancel()
	if f.onCluster {
		ctx = engine.AsOfNow(ctx)
	}
	if err := f.restoreNodes(ctx); err != nil {
		return err
	}
	f.restoreHandles(ctx)
	for _, n := range f.nodes.all() {
		f.watch(ctx, n, true)
	}
	f.retries.unknownUntil = time.Now().Add(time.Second)
	return nil
}

// restoreNodes gives each node whose path still means the same its old id. The kernel gets ESTALE for the others.
func (f *filesystem) restoreNodes(ctx context.Context) error {
	t, records := f.nodes, f.nodes.state.Records(takeover.Node)
	// In the order of their making, so that the newest of a name keeps it.
	for _, id := range slices.Sorted(maps.Keys(records)) {
		fields, _ := records[id].Load()
		at := dentry{fields.Uint(), fields.Text()}
		found, err := f.tree.Walk(ctx, fields.Text())
		if errors.Is(err, fault.Timeout) || ctx.Err() != nil {
			return fmt.Errorf("cannot find the open files again: %w", cmp.Or(err, ctx.Err())) // the next server may
		}
		if err != nil || found.Inode() != fields.Uint() {
			records[id].Remove()
			continue
		}
		var content tree.Content
		if file, ok := found.(tree.File); ok {
			content = tree.LoadLater(file)
		}
		n := newNode(found, at, content)
		n.id, n.lookups, n.saved.record = id, fields.Uint(), records[id]
		n.size.inherited, n.size.padded = true, true
		if t.byID[id], t.byDentry[at] = n, n; n.isEvictable() {
			n.evictable = t.evictable.PushBack(n)
		}
	}
	return nil
}

func (f *filesystem) restoreHandles(ctx context.Context) {
	state, table := f.nodes.state, &f.handles
	f.reopened = map[uint64]*handle{}
	for id, record := range state.Records(takeover.Handle) {
		fields, data := record.Load()
		n := f.nodes.use(fields.Uint())
		if n == nil || id&slotMask >= uint64(len(table.slots)) {
			record.Remove()
			continue
		}
		h := f.newHandle(id, n, uint32(fields.Uint()))
		f.restoreHandle(ctx, h, record, fields, data)
		table.put(h)
		table.used, f.reopened[h.saved.openedBy] = max(table.used, id&slotMask+1), h
	}
	for slot := range table.used {
		if table.slots[slot].Load() == nil {
			table.free = append(table.free, slot)
		}
	}
	// What nobody has asked for belongs to handles that were being released, or are lost.
	for _, kind := range []takeover.Kind{takeover.Content, takeover.Reader, takeover.Lock, takeover.PosixLocks, takeover.Append} {
		for _, record := range state.Records(kind) {
			record.Remove()
		}
	}
}

func (f *filesystem) restoreHandle(ctx context.Context, h *handle, record *takeover.Record, fields *takeover.Decoder, data []byte) {
	s, n := &h.saved, h.node
	f.attachRecords(h)
	f.setFlags(h, uint32(fields.Uint()))
	s.record, s.version, s.openedBy, s.backingID = record, fields.Uint(), fields.Uint(), int32(fields.Uint())
	s.lastWrite, s.lastRead = writeReply{fields.Uint(), int(fields.Uint()), fuse.Status(fields.Uint())}, fields.Uint()
	s.halfDone = halfDone{request: fields.Uint(), stored: int(fields.Uint())}
	h.author = author{owner: fields.Uint(), pid: int(fields.Uint()), killedEarly: syscall.Signal(fields.Uint())}
	s.halfDone.inDoubt = fields.Bool()
	closed := fields.Bool()
	n.opens.Add(1)
	n.saved.handles++
	if file, ok := n.Node.(tree.File); ok {
		f.reopen(ctx, h, file, tree.SavedHandle{Mode: f.openMode(h, nil), Fields: fields, Data: data, Place: s.place})
	} else {
		h.restoreListing()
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
func (f *filesystem) reopen(ctx context.Context, h *handle, file tree.File, saved tree.SavedHandle) {
	n := h.node
	var err error
	if n.saved.content == nil {
		n.saved.content = f.nodes.state.Record(takeover.Content, n.id)
		if n.content, err = tree.RestoreContent(ctx, file, n.saved.content); err != nil {
			n.content = tree.Lost{Err: errLost(err)}
		}
	}
	if h.Handle, err = tree.RestoreHandle(ctx, n.content, saved); err != nil {
		h.Handle = tree.Handle{Reader: tree.Lost{Err: errLost(err)}}
		if saved.Mode.Write {
			f.tree.ReportTo(h.user, n.Path(), errLost(err))
		}
	}
	f.tree.Limit(h.Handle, h.user)
	h.claim.Force(tree.Footprint(n.content))
	if _, ok := h.Reader.(tree.DiskReader); ok {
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
	for entries := takeover.Decoder(data); len(entries) > 0; {
		h.listing.entries = append(h.listing.entries, tree.Entry{Name: entries.Text(), Folder: entries.Bool(), Inode: entries.Uint()})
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
