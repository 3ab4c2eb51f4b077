package fusefs

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// author is the process that last wrote to a handle. If it dies by a signal, the bytes
// that it left pending are a fragment and not a record. Other processes may hold the
// descriptor too, and how they end does not matter.
type author struct {
	// owner is the kernel's lock owner: a table of descriptors, which all threads of a process
	// share. It is 0 before the first write.
	owner uint64
	// pid is 0 until the author has closed a copy of the descriptor. From then on it may have
	// ended unseen, and a later process may have got the same owner.
	pid int
	// killedEarly is the signal that killed a holder before anyone wrote. A key's value that it
	// had truncated is not to be stored, unless a write follows.
	killedEarly syscall.Signal
}

// noteClose takes in a FLUSH with bytes pending, and returns the signal that is killing the author, or 0.
func (a *author) noteClose(in *fuse.FlushIn) syscall.Signal {
	if a.owner != 0 && a.owner != in.LockOwner {
		return 0
	}
	pid, signal := inspect(in.Pid)
	switch {
	case a.owner == 0:
		a.killedEarly = max(a.killedEarly, signal)
	case a.pid == 0 || a.pid == pid:
		a.pid = pid
		return signal
	}
	return 0
}

// inspect returns the process of a thread that is closing a file, and the signal that it is
// dying of, if any. Both are 0 where /proc does not show them, as across pid namespaces.
func inspect(thread uint32) (pid int, signal syscall.Signal) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := bytes.Cut(status, []byte("\nTgid:\t"))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	pid, _ = strconv.Atoi(string(digits))
	// A process gives up its memory just before its files. One that has any is not exiting. It may
	// be in execve, where reading its stat would wait for a lock that it holds while it waits for us.
	if pid == 0 || bytes.Contains(status, []byte("\nVmSize:")) {
		return pid, 0
	}
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", thread))
	// proc_pid_stat(5) numbers the fields. The second is the command's name, which may hold anything.
	const firstAfterName, exitCode = 3, 52
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= exitCode-firstAfterName {
		return pid, 0
	}
	code, _ := strconv.Atoi(fields[exitCode-firstAfterName])
	if exit := syscall.WaitStatus(code); exit.Signaled() {
		return pid, exit.Signal()
	}
	return pid, 0
}

// drop sets a handle's pending bytes aside in place of storing them. It needs writeMu.
func (f *filesystem) drop(h *handle, cause string) {
	f.tree.Drop(h.user, h.node, h.Writer.Abandon(), cause)
	f.barrier.clear(h)
}

func killedBy(signal syscall.Signal) string {
	name := unix.SignalName(signal)
	if name == "" {
		name = signal.String()
	}
	return "its writer was killed by " + name
}
