package fusefs

import (
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// lockTimeout is how long even LOCK_NB waits, since a holder's RELEASE comes after its close.
const lockTimeout = 20 * time.Millisecond

// locks is flock(2) on files. The kernel's own goes by the node, and one file may have several.
type locks struct {
	mu      sync.Mutex
	byInode map[uint64]*lock
}

type lock struct {
	holders   map[*handle]bool
	exclusive bool
	free      chan struct{} // closed when the last holder has gone
}

// lockWait is a request's wait for a lock. Either channel may be nil.
type lockWait struct {
	sleeper
	cancel <-chan struct{}
	giveUp <-chan time.Time
}

func (w lockWait) until(changed <-chan struct{}) fuse.Status {
	w.BeginWait()
	defer w.EndWait()
	select {
	case <-changed:
		return fuse.OK
	case <-w.giveUp:
		return fuse.EAGAIN
	case <-w.cancel:
		return fuse.EINTR
	}
}

func (f *filesystem) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.setLock(lockWait{sleeper: sleeper{f.conn, &in.InHeader}, giveUp: time.After(lockTimeout)}, in)
}

func (f *filesystem) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.setLock(lockWait{sleeper: sleeper{f.conn, &in.InHeader}, cancel: cancel}, in)
}

func (f *filesystem) setLock(wait lockWait, in *fuse.LkIn) fuse.Status {
	h := f.handles.get(in.Fh)
	if h == nil {
		return lostHandle
	}
	if in.LkFlags&fuse.FUSE_LK_FLOCK == 0 {
		return f.posixLock(wait, h, in)
	}
	return f.flock(wait, h, in)
}

func (f *filesystem) flock(wait lockWait, h *handle, in *fuse.LkIn) fuse.Status {
	var err error
	if in.Lk.Typ != syscall.F_WRLCK && f.locks.holds(h) {
		err = f.storeValue(h, &in.InHeader)
	}
	if err != nil || in.Lk.Typ == syscall.F_UNLCK {
		f.locks.unlock(h)
		return f.refuseOnce(h, err)
	}
	// As in the kernel, changing a lock's kind first gives it up.
	for held := f.locks.try(h, in.Lk.Typ); held != nil; held = f.locks.try(h, in.Lk.Typ) {
		if status := wait.until(held.free); !status.Ok() {
			return status
		}
	}
	if err = f.refresh(wait.cancel, h, &in.InHeader, true); err != nil {
		f.locks.unlock(h)
	}
	return f.refuseOnce(h, err)
}

func (l *locks) holds(h *handle) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.byInode[h.node.Inode()]
	return held != nil && held.holders[h]
}

// try returns the lock that is in the way, or nil once the handle has what it asked for.
func (l *locks) try(h *handle, kind uint32) *lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	inode, exclusive := h.node.Inode(), kind == syscall.F_WRLCK
	if held := l.byInode[inode]; held != nil && held.holders[h] {
		h.saved.lock.Remove()
		if delete(held.holders, h); len(held.holders) == 0 {
			delete(l.byInode, inode)
			close(held.free)
		}
	}
	switch held := l.byInode[inode]; {
	case kind == syscall.F_UNLCK:
		return nil
	case held == nil:
		if l.byInode == nil {
			l.byInode = map[uint64]*lock{}
		}
		l.byInode[inode] = &lock{holders: map[*handle]bool{h: true}, exclusive: exclusive, free: make(chan struct{})}
	case exclusive || held.exclusive:
		return held
	default:
		held.holders[h] = true
	}
	h.locked.Store(true)
	h.saveLock(kind)
	return nil
}

func (l *locks) unlock(h *handle) {
	if h.locked.Load() {
		l.try(h, syscall.F_UNLCK)
	}
}
