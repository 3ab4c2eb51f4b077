package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/internal/base/savestate"
	"topicfs/internal/vfs"
)

// This file keeps the savestate.State current, always before the reply that depends on it, and restore.go reads it back.
// Each record's fields method gives its format. A field may be added only at the end. Without a keeper every record is nil.

// savedMount is what a successor cannot find out for itself, since it must not touch the mount.
type savedMount struct {
	mountpoint string
	device     string // tells this mount from a later one in the same place
	rootAccess engine.Access
	servers    uint64   // that came before this one
	helpers    []uint32 // the threads of their helpers and of this one's
	// keepsPages says that the kernel was told not to ask for a file's mtime at each cached read. That is fixed at the mount.
	keepsPages bool
}

func (m *savedMount) fields(c savestate.Codec) {
	c.Text(&m.mountpoint)
	c.Text(&m.device)
	savestate.Int(c, &m.rootAccess.UID)
	savestate.Int(c, &m.rootAccess.GID)
	savestate.Int(c, &m.rootAccess.Mode)
	savestate.Int(c, &m.servers)
	for i := range savestate.Len(c, &m.helpers) {
		savestate.Int(c, &m.helpers[i])
	}
	c.Bool(&m.keepsPages)
}

type savedNode struct {
	at             dentry
	path           string
	inode, lookups uint64
	reservation    reservation
}

func (n *savedNode) fields(c savestate.Codec) {
	savestate.Int(c, &n.at.parent)
	c.Text(&n.at.name)
	c.Text(&n.path)
	savestate.Int(c, &n.inode)
	savestate.Int(c, &n.lookups)
	n.reservation.fields(c)
}

// save needs the table's lock.
func (t *nodeTable) save(n *node) {
	if t.state == nil {
		return
	}
	if n.record == nil {
		n.record = t.state.Record(savestate.Node, n.id)
	}
	saved := savedNode{n.dentry, n.Path(), n.Inode(), n.lookups, n.sole.get()}
	n.record.Encode(saved.fields)
}

// savedHandle is the part of a handle that a successor gets. Its Reader or Writer adds fields of its own.
type savedHandle struct {
	// These never change.
	nodeID    uint64
	user      uint32 // who opened it
	flags     uint32 // of the open
	openedBy  uint64 // the request
	backingID int32

	// These need writeMu.
	version    uint64 // counts the saves, so that a journal can say which one it follows
	lastWrite  writeReply
	lastRead   uint64 // the request whose receipts are in records.place
	halfDone   halfDone
	lastWriter lastWriter
	closed     bool // closedAt was set
}

func (s *savedHandle) fields(c savestate.Codec) {
	savestate.Int(c, &s.nodeID)
	savestate.Int(c, &s.user)
	savestate.Int(c, &s.flags)
	savestate.Int(c, &s.version)
	savestate.Int(c, &s.openedBy)
	savestate.Int(c, &s.backingID)
	savestate.Int(c, &s.lastWrite.request)
	savestate.Int(c, &s.lastWrite.count)
	savestate.Int(c, &s.lastWrite.status)
	savestate.Int(c, &s.lastRead)
	savestate.Int(c, &s.halfDone.request)
	savestate.Int(c, &s.halfDone.stored)
	savestate.Int(c, &s.lastWriter.owner)
	savestate.Int(c, &s.lastWriter.pid)
	savestate.Int(c, &s.lastWriter.killedEarly)
	c.Bool(&s.halfDone.inDoubt)
	c.Bool(&s.closed)
}

// writeReply is the answer to a handle's last WRITE, in case a crash keeps it from the kernel.
type writeReply struct {
	request uint64
	count   int
	status  fuse.Status
}

// halfDone is a request during which a server crashed, after it had stored some records or may have.
type halfDone struct {
	request uint64
	stored  int
	inDoubt bool
}

type handleRecords struct {
	handle, journal   *savestate.Record // under writeMu
	place             *savestate.Record // under readMu
	flock, posixLocks *savestate.Record // under the lock table's mutex
}

// stopSaving removes the handle's own record first, which makes the others void.
func (h *handle) stopSaving() {
	h.writeMu.Lock()
	h.records.handle.Remove()
	h.records.journal.Remove()
	h.records.handle = nil
	h.writeMu.Unlock()
	h.readMu.Lock()
	h.records.place.Remove()
	h.readMu.Unlock()
}

// save needs writeMu.
func (h *handle) save() {
	record := h.records.handle
	if record == nil {
		return
	}
	h.version++
	h.closed = !h.closedAt.IsZero()
	fields := record.Fields()
	h.fields(fields.Codec())
	h.Save(record, fields)
	h.journal.Clear()
}

func (h *handle) lockAndSave() {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	// While its RELEASE stores the last line, a successor would need the journal, which a save clears.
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
