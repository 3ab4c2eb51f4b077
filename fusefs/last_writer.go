package fusefs

import (
	"cmp"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/fusefs/internal/caller"
)

// lastWriter is the process that last wrote to a handle. If it dies by a signal, the bytes
// that it left pending are a fragment and not a record. Other processes may hold the
// descriptor too, and how they end does not matter.
type lastWriter struct {
	// owner is the kernel's lock owner: a table of descriptors, which all threads of a process
	// share. It is 0 before the first write.
	owner uint64
	// pid is 0 until the writer has closed a copy of the descriptor. From then on it may have
	// ended unseen, and a later process may have got the same owner.
	pid int
	// killedEarly is the signal that killed a process which had the file open, before anyone wrote.
	// If the open truncated a key, that empty value is not stored, unless a write follows.
	killedEarly syscall.Signal
}

// noteClose notes a FLUSH with bytes pending, and returns the signal that is killing the writer, or 0.
func (w *lastWriter) noteClose(in *fuse.FlushIn) syscall.Signal {
	if w.owner != 0 && w.owner != in.LockOwner {
		return 0
	}
	pid, signal := caller.Closing(in.Pid)
	switch {
	case w.owner == 0:
		w.killedEarly = max(w.killedEarly, signal)
	case w.pid == 0 || w.pid == pid:
		w.pid = pid
		return signal
	}
	return 0
}

// drop sets a handle's pending bytes aside in place of storing them. It needs writeMu.
func (f *filesystem) drop(h *handle, cause string) {
	f.tree.Drop(h.user, h.node, h.Writer.Abandon(), cause)
	f.barrier.clear(h)
}

func killedBy(signal syscall.Signal) string {
	return "its writer was killed by " + cmp.Or(unix.SignalName(signal), signal.String())
}
