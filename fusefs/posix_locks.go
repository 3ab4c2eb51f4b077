package fusefs

import (
	"math"
	"slices"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
)

// posixLocks is fcntl(2)'s locks on files, which are independent of flock's as they are on a disk.
// Each covers a whole file: a key is stored whole, and no other file is written in place.
type posixLocks struct {
	mu      sync.Mutex
	byInode map[uint64][]*posixLock
	changed chan struct{} // is closed when a lock is given up or weakened; nil unless somebody waits
}

// posixLock belongs to an owner, which is a process or, for F_OFD_SETLK, an open file.
type posixLock struct {
	handle    *handle // through which it was last set
	owner     uint64
	pid       uint32
	kind      uint32
	upgrading bool // its owner is waiting to make it exclusive
}

func requestedLock(h *handle, in *fuse.LkIn) posixLock {
	return posixLock{handle: h, owner: in.Owner, pid: in.Lk.Pid, kind: in.Lk.Typ}
}

func (f *filesystem) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	h := f.handles.get(in.Fh)
	if h == nil {
		return lostHandle
	}
	l := &f.posixLocks
	l.mu.Lock()
	defer l.mu.Unlock()
	out.Lk = fuse.FileLock{Typ: syscall.F_UNLCK}
	if held := l.inTheWay(requestedLock(h, in)); len(held) > 0 {
		out.Lk = fuse.FileLock{End: math.MaxInt64, Typ: held[0].kind, Pid: held[0].pid}
	}
	return fuse.OK
}

func (f *filesystem) posixLock(wait lockWait, h *handle, in *fuse.LkIn) fuse.Status {
	wanted := requestedLock(h, in)
	if wanted.kind == syscall.F_UNLCK {
		return f.refuseOnce(h, f.posixUnlock(h, in.Owner, &in.InHeader))
	}
	// Two who lock different ranges would each store a whole value, and undo the other's.
	if h.node.isKey() && in.Lk.Start != 0 {
		return f.refuseOnce(h, fault.Invalid.Errorf("a range of a key cannot be locked").Remedy("lock it from its start"))
	}
	own := f.posixLocks.find(h, in.Owner)
	if own != nil && wanted.kind == syscall.F_RDLCK {
		if err := f.storeValue(own, &in.InHeader); err != nil {
			return f.refuseOnce(h, err)
		}
	}
	if status := f.posixLocks.await(wait, wanted); !status.Ok() {
		return status
	}
	err := f.refresh(wait.cancel, h, &in.InHeader, true)
	if err != nil && own == nil {
		f.posixLocks.remove(h, func(l *posixLock) bool { return l.owner == in.Owner })
	}
	return f.refuseOnce(h, err)
}

// posixUnlock first stores a key's value, for whoever gets the lock next.
func (f *filesystem) posixUnlock(h *handle, owner uint64, in *fuse.InHeader) error {
	own := f.posixLocks.find(h, owner)
	if own == nil {
		return nil
	}
	defer f.posixLocks.remove(h, func(l *posixLock) bool { return l.owner == owner })
	return f.storeValue(own, in)
}

// find returns the handle through which an owner has locked a handle's file, or nil.
func (l *posixLocks) find(h *handle, owner uint64) *handle {
	l.mu.Lock()
	defer l.mu.Unlock()
	if own := l.ownedBy(h, owner); own != nil {
		return own.handle
	}
	return nil
}

func (l *posixLocks) ownedBy(h *handle, owner uint64) *posixLock {
	for _, held := range l.byInode[h.node.Inode()] {
		if held.owner == owner {
			return held
		}
	}
	return nil
}

func (l *posixLocks) inTheWay(wanted posixLock) (others []*posixLock) {
	for _, held := range l.byInode[wanted.handle.node.Inode()] {
		if held.owner != wanted.owner && (held.kind == syscall.F_WRLCK || wanted.kind == syscall.F_WRLCK) {
			others = append(others, held)
		}
	}
	return others
}

// await keeps a shared lock while it waits to make it exclusive, so that what was read under it still holds.
func (l *posixLocks) await(wait lockWait, wanted posixLock) (status fuse.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if own := l.ownedBy(wanted.handle, wanted.owner); own != nil && wait.giveUp == nil {
		if slices.ContainsFunc(l.inTheWay(wanted), func(other *posixLock) bool { return other.upgrading }) {
			return fuse.Status(syscall.EDEADLK)
		}
		own.upgrading = true
		defer func() { own.upgrading = false }()
	}
	for status.Ok() && len(l.inTheWay(wanted)) > 0 {
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.mu.Unlock()
		status = wait.until(changed)
		l.mu.Lock()
	}
	if status.Ok() {
		l.put(wanted)
	}
	return status
}

// put needs mu.
func (l *posixLocks) put(lock posixLock) {
	h := lock.handle
	l.removeLocked(h, func(held *posixLock) bool { return held.owner == lock.owner })
	if l.byInode == nil {
		l.byInode = map[uint64][]*posixLock{}
	}
	l.byInode[h.node.Inode()] = append(l.byInode[h.node.Inode()], &lock)
	h.savePosixLocks(l.byInode[h.node.Inode()])
}

// remove gives up some of the locks on a handle's file.
func (l *posixLocks) remove(h *handle, matches func(*posixLock) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removeLocked(h, matches)
}

func (l *posixLocks) removeLocked(h *handle, matches func(*posixLock) bool) {
	inode := h.node.Inode()
	before := l.byInode[inode]
	if !slices.ContainsFunc(before, matches) {
		return
	}
	left := slices.DeleteFunc(slices.Clone(before), matches)
	if l.byInode[inode] = left; len(left) == 0 {
		delete(l.byInode, inode)
	}
	for _, held := range before {
		if matches(held) {
			held.handle.savePosixLocks(left)
		}
	}
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}
