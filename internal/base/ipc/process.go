// Package ipc is how topicfs's processes stop each other, wait for each other and share files.
package ipc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
)

// StopSignals returns the signals that ask a process to end.
func StopSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) { // as under nohup; catching it would undo that, for children too
		return []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	}
	return []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
}

// UntilSignal returns a context that ends when the process is asked to. Further
// signals are absorbed until stop, so that they cannot cut a flush short.
func UntilSignal(parent context.Context) (ctx context.Context, stop func()) {
	return signal.NotifyContext(parent, StopSignals()...)
}

// AwaitExit returns once the process or thread of a pidfd has exited.
func AwaitExit(pidfd int) error {
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
	}
}

// FirstArgument returns what follows the program's name in a process's command line, or "".
// It tells one of topicfs's processes from another that has got its id.
func FirstArgument(pid int) string {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	_, arguments, _ := strings.Cut(string(line), "\x00")
	first, _, _ := strings.Cut(arguments, "\x00")
	return first
}

// NewMemoryFile returns an empty file that has no name on any disk.
func NewMemoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// OpenMemoryFile opens a file that another process has made with NewMemoryFile.
func OpenMemoryFile(pid int, name string, flag int) (*os.File, error) {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		target, err := os.Readlink(path)
		if os.IsPermission(err) {
			return nil, err
		}
		if target == "/memfd:"+name+" (deleted)" {
			return os.OpenFile(path, flag, 0)
		}
	}
	return nil, fault.NotFound.Errorf("%s has no %s", dir, name)
}
