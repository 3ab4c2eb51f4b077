package fusefs

import (
	"slices"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/savestate"
)

// lockTable holds the locks of flock(2) and fcntl(2). The kernel's own go by the node, and one file may have several nodes.
// As on a disk, the two kinds of lock are independent. Each covers a whole file: a key is stored whole, and no other
// file is written in place.
type lockTable struct {
	mu    sync.Mutex
	files map[lockKey]*lockedFile
}

type lockKey struct {
	inode uint64
	flock bool
}

type lockedFile struct {
	locks   []*fileLock
	changed chan struct{} // is closed when a lock is given up or weakened
}

// fileLock belongs to an owner: a process or, for flock and F_OFD_SETLK, an open file.
type fileLock struct {
	handle    *handle // through which it was last set
	flock     bool
	owner     uint64
	pid       uint32
	kind      uint32 // F_RDLCK or F_WRLCK
	upgrading bool   // its owner is waiting to make it exclusive
}

func flockOf(h *handle, kind uint32) fileLock {
	return fileLock{handle: h, flock: true, owner: h.id, kind: kind}
}

func (l fileLock) key() lockKey                   { return lockKey{l.handle.node.Inode(), l.flock} }
func (l fileLock) sameOwner(other *fileLock) bool { return l.owner == other.owner }

func (l fileLock) conflictsWith(other *fileLock) bool {
	return l.owner != other.owner && (l.kind == syscall.F_WRLCK || other.kind == syscall.F_WRLCK)
}

// find returns the first lock under a key that matches, or nil. It needs mu.
func (t *lockTable) find(key lockKey, matches func(*fileLock) bool) *fileLock {
	if file := t.files[key]; file != nil {
		if i := slices.IndexFunc(file.locks, matches); i >= 0 {
			return file.locks[i]
		}
	}
	return nil
}

// get is find for a caller without mu. It returns a copy.
func (t *lockTable) get(key lockKey, matches func(*fileLock) bool) (held fileLock, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if lock := t.find(key, matches); lock != nil {
		return *lock, true
	}
	return held, false
}

// acquire waits until no lock is in the way, and then replaces any that the owner has.
func (t *lockTable) acquire(wanted fileLock, wait lockWait) fuse.Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := wanted.key()
	switch own := t.find(key, wanted.sameOwner); {
	case wanted.flock: // as in the kernel, changing its kind first gives it up
		t.remove(key, wanted.sameOwner)
	case own != nil && wait.giveUp == nil: // fcntl keeps a shared lock meanwhile, so that what was read under it still holds
		if t.find(key, func(other *fileLock) bool { return other.upgrading && wanted.conflictsWith(other) }) != nil {
			return fuse.Status(syscall.EDEADLK)
		}
		own.upgrading = true
		defer func() { own.upgrading = false }()
	}
	for t.find(key, wanted.conflictsWith) != nil {
		changed := t.files[key].changed
		t.mu.Unlock()
		status := wait.until(changed)
		t.mu.Lock()
		if !status.Ok() {
			return status
		}
	}
	t.put(wanted)
	return fuse.OK
}

// put needs mu.
func (t *lockTable) put(lock fileLock) {
	key := lock.key()
	t.remove(key, lock.sameOwner)
	if t.files[key] == nil {
		t.files[key] = &lockedFile{changed: make(chan struct{})}
	}
	file := t.files[key]
	file.locks = append(file.locks, &lock)
	lock.handle.saveLocks(key.flock, file.locks)
}

// release gives up the lock that a lock's owner has.
func (t *lockTable) release(lock fileLock) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(lock.key(), lock.sameOwner)
}

// releaseAll gives up the locks that were set through a handle.
func (t *lockTable) releaseAll(h *handle) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, flock := range [...]bool{true, false} {
		t.remove(lockKey{h.node.Inode(), flock}, func(l *fileLock) bool { return l.handle == h })
	}
}

// remove gives up the locks that match, which must all have been set through one handle. It needs mu.
func (t *lockTable) remove(key lockKey, matches func(*fileLock) bool) {
	first := t.find(key, matches)
	if first == nil {
		return
	}
	file := t.files[key]
	file.locks = slices.DeleteFunc(file.locks, matches)
	first.handle.saveLocks(key.flock, file.locks)
	close(file.changed)
	file.changed = make(chan struct{})
	if len(file.locks) == 0 {
		delete(t.files, key)
	}
}

// savedLocks is the locks of one kind that were set through a handle.
type savedLocks []fileLock

func (s *savedLocks) posixFields(c savestate.Codec) {
	for i := range savestate.Len(c, s) {
		savestate.Int(c, &(*s)[i].owner)
		savestate.Int(c, &(*s)[i].pid)
		savestate.Int(c, &(*s)[i].kind)
	}
}

func (l *fileLock) flockFields(c savestate.Codec) { savestate.Int(c, &l.kind) }

// saveLocks takes all the locks of one kind on the handle's file, and needs the table's mutex.
func (h *handle) saveLocks(flock bool, all []*fileLock) {
	var own savedLocks
	for _, l := range all {
		if l.handle == h {
			own = append(own, *l)
		}
	}
	switch {
	case flock && own == nil:
		h.records.flock.Remove()
	case flock:
		h.records.flock.Encode(own[0].flockFields)
	case own == nil:
		h.records.posixLocks.Remove()
	default:
		h.records.posixLocks.Encode(own.posixFields)
	}
}

// restore puts back the locks that a predecessor saved for a handle.
func (t *lockTable) restore(h *handle) {
	var locks savedLocks
	h.records.posixLocks.Decode(locks.posixFields)
	flock := flockOf(h, 0)
	if _, found := h.records.flock.Decode(flock.flockFields); found {
		locks = append(locks, flock)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, lock := range locks {
		lock.handle = h
		t.put(lock)
	}
}
