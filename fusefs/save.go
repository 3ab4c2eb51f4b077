package fusefs

import (
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/savestate"
	"topicfs/internal/keeper"
	"topicfs/internal/vfs"
)

// This file keeps the savestate.State current, always before the reply that depends on it.
// restore.go reads it back, field by field in the same order. Without a keeper every record is nil.

// savedMount is what a successor cannot find out for itself, since it must not touch the mount.
type savedMount struct {
	record     *savestate.Record
	mountpoint string
	device     string // tells this mount from a later one in the same place
	rootAccess engine.Access
	servers    uint64   // that came before this one
	helpers    []uint32 // the threads of their helpers and of this one's
}

func (m *savedMount) save() {
	fields := m.record.Fields()
	fields.Text(m.mountpoint)
	fields.Text(m.device)
	fields.Uint(uint64(m.rootAccess.UID))
	fields.Uint(uint64(m.rootAccess.GID))
	fields.Uint(uint64(m.rootAccess.Mode))
	fields.Uint(m.servers)
	fields.Int(int64(len(m.helpers)))
	for _, thread := range m.helpers {
		fields.Uint(uint64(thread))
	}
	m.record.Save()
}

type savedNode struct {
	record *savestate.Record // under the table's lock

	mu      sync.Mutex
	handles int
	content *savestate.Record // while there are handles
}

// save needs the table's lock.
func (t *nodeTable) save(n *node) {
	if t.state == nil {
		return
	}
	if n.saved.record == nil {
		n.saved.record = t.state.Record(savestate.Node, n.id)
	}
	fields := n.saved.record.Fields()
	fields.Uint(n.dentry.parent)
	fields.Text(n.dentry.name)
	fields.Text(n.Path())
	fields.Uint(n.Inode())
	fields.Uint(n.lookups)
	n.saved.record.Save()
}

// savedHandle is under the handle's writeMu, but for place, which is under readMu, and the locks.
type savedHandle struct {
	record, place, lock, posixLocks *savestate.Record
	journal                         *keeper.Journal

	version   uint64
	openedBy  uint64
	backingID int32
	lastWrite writeReply
	lastRead  uint64 // the request whose receipts are in place
	halfDone  halfDone
}

type writeReply struct {
	request uint64
	count   int
	status  fuse.Status
}

// halfDone is a request in which a server crashed, once it had stored records or may have.
type halfDone struct {
	request uint64
	stored  int
	inDoubt bool
}

func (f *filesystem) attachRecords(h *handle) {
	state := f.nodes.state
	h.saved.place, h.saved.lock = state.Record(savestate.Reader, h.id), state.Record(savestate.Lock, h.id)
	h.saved.posixLocks = state.Record(savestate.PosixLocks, h.id)
}

// startSaving follows an open, before others can find the handle.
func (f *filesystem) startSaving(h *handle, in *fuse.InHeader) {
	state := f.nodes.state
	if state == nil {
		return
	}
	f.attachRecords(h)
	h.saved.record, h.saved.openedBy, h.saved.backingID = state.Record(savestate.Handle, h.id), kernel.RequestID(in), h.node.backing.current()
	saved := &h.node.saved
	saved.mu.Lock()
	if saved.handles++; saved.content == nil {
		saved.content = state.Record(savestate.Content, h.node.id)
	}
	vfs.SaveContent(h.node.content, saved.content)
	saved.mu.Unlock()
	h.SavePlaceTo(h.saved.place)
	h.save()
}

// stopSaving removes the handle's own record first, which makes the others void.
func (f *filesystem) stopSaving(h *handle) {
	if f.nodes.state == nil {
		return
	}
	h.writeMu.Lock()
	h.saved.record.Remove()
	h.saved.journal.Remove()
	h.saved.record = nil
	h.writeMu.Unlock()
	h.readMu.Lock()
	h.saved.place.Remove()
	h.readMu.Unlock()
	saved := &h.node.saved
	saved.mu.Lock()
	defer saved.mu.Unlock()
	if saved.handles--; saved.handles == 0 {
		vfs.SaveContent(h.node.content, nil)
		saved.content.Remove()
	}
}

// save needs writeMu.
func (h *handle) save() {
	s := &h.saved
	if s.record == nil {
		return
	}
	s.version++
	fields := s.record.Fields()
	for _, n := range [...]uint64{
		h.node.id, uint64(h.user), uint64(h.flags), s.version, s.openedBy, uint64(s.backingID),
		s.lastWrite.request, uint64(s.lastWrite.count), uint64(s.lastWrite.status), s.lastRead,
		s.halfDone.request, uint64(s.halfDone.stored),
		h.author.owner, uint64(h.author.pid), uint64(h.author.killedEarly),
	} {
		fields.Uint(n)
	}
	fields.Bool(s.halfDone.inDoubt)
	fields.Bool(!h.closedAt.IsZero())
	h.Save(s.record, fields)
	s.journal.Clear()
}

func (h *handle) lockAndSave() {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	// A RELEASE that is storing is settled by its journal, which a save would void.
	if !h.finished {
		h.save()
	}
}

func (f *filesystem) saveOpenKeys(topic *engine.Topic) {
	if f.nodes.state == nil {
		return
	}
	for h := range f.handles.all() {
		if _, isKey := h.Reader.(vfs.Draft); isKey && h.Writer != nil && h.node.Topic() == topic {
			h.lockAndSave()
		}
	}
}

// saveLock needs the lock table's mutex.
func (h *handle) saveLock(kind uint32) {
	if record := h.saved.lock; record != nil {
		record.Fields().Uint(uint64(kind))
		record.Save()
	}
}

// savePosixLocks takes all the locks on the handle's file, and needs their table's mutex.
func (h *handle) savePosixLocks(all []*posixLock) {
	record := h.saved.posixLocks
	own := slices.DeleteFunc(slices.Clone(all), func(l *posixLock) bool { return l.handle != h })
	if record == nil || len(own) == 0 {
		record.Remove()
		return
	}
	fields := record.Fields()
	fields.Int(int64(len(own)))
	for _, l := range own {
		fields.Uint(l.owner)
		fields.Uint(uint64(l.pid))
		fields.Uint(uint64(l.kind))
	}
	record.Save()
}

// saveListing needs readMu.
func (h *handle) saveListing() {
	if h.saved.place == nil {
		return
	}
	var entries savestate.Encoder
	for _, entry := range h.listing.entries {
		entries.Text(entry.Name)
		entries.Bool(entry.Folder)
		entries.Uint(entry.Inode)
	}
	h.saved.place.Fields().Uint(h.listing.at)
	h.saved.place.Save(entries)
}
