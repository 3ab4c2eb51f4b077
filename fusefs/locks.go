package fusefs

import (
	"math"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
)

// lockTimeout is how long even a non-blocking lock waits. The holder may have closed its file
// already, since the kernel sends RELEASE only after close has returned.
const lockTimeout = 20 * time.Millisecond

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

func requestedLock(h *handle, in *fuse.LkIn) fileLock {
	if in.LkFlags&fuse.FUSE_LK_FLOCK != 0 {
		return flockOf(h, in.Lk.Typ)
	}
	return fileLock{handle: h, owner: in.Owner, pid: in.Lk.Pid, kind: in.Lk.Typ}
}

func (f *filesystem) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	h := f.handles.get(in.Fh)
	if h == nil {
		return lostHandle
	}
	out.Lk = fuse.FileLock{Typ: syscall.F_UNLCK}
	wanted := requestedLock(h, in)
	if held, found := f.locks.get(wanted.key(), wanted.conflictsWith); found {
		out.Lk = fuse.FileLock{End: math.MaxInt64, Typ: held.kind, Pid: held.pid}
	}
	return fuse.OK
}

// setLock also brings an open key up to date once it is locked, and stores its value when the lock is weakened.
func (f *filesystem) setLock(wait lockWait, in *fuse.LkIn) fuse.Status {
	h := f.handles.get(in.Fh)
	if h == nil {
		return lostHandle
	}
	wanted := requestedLock(h, in)
	if wanted.kind == syscall.F_UNLCK {
		return f.refuseOnce(h, f.unlock(wanted, &in.InHeader))
	}
	// Two who lock different ranges would each store a whole value, and undo the other's.
	if !wanted.flock && h.node.isKey() && in.Lk.Start != 0 {
		return f.refuseOnce(h, fault.Invalid.Errorf("a range of a key cannot be locked").Remedy("lock it from its start"))
	}
	var err error
	own, held := f.locks.get(wanted.key(), wanted.sameOwner)
	if held && wanted.kind == syscall.F_RDLCK {
		err = f.storeValue(own.handle, &in.InHeader)
	}
	if err == nil {
		if status := f.locks.acquire(wanted, wait); !status.Ok() {
			return status
		}
		err = f.refresh(wait.cancel, h, &in.InHeader, true)
	}
	// After a failure the caller of flock has no lock, and the caller of fcntl has one only if it had one before.
	if err != nil && (wanted.flock || !held) {
		f.locks.release(wanted)
	}
	return f.refuseOnce(h, err)
}

// unlock gives up an owner's lock, if it has one. It first stores a key's value, for whoever gets the lock next.
func (f *filesystem) unlock(lock fileLock, in *fuse.InHeader) error {
	own, held := f.locks.get(lock.key(), lock.sameOwner)
	if !held {
		return nil
	}
	defer f.locks.release(lock)
	return f.storeValue(own.handle, in)
}
