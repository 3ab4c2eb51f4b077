package disktest

import (
	"io/fs"
	"slices"
	"sync/atomic"
	"syscall"
)

// Op is an operation that is about to run. Its name is one of open, create, stat,
// readdir, mkdir, rename, remove, syncdir, lock, statfs, read, write, size, truncate,
// sync, allocate, utimes and map. A file keeps the path by which it was opened.
type Op struct{ Name, Path string }

// Changes reports whether the operation can alter what a crash leaves behind.
func (op Op) Changes() bool {
	return op.is("create", "mkdir", "rename", "remove", "syncdir", "write", "truncate", "sync", "allocate", "utimes")
}

func (op Op) is(names ...string) bool { return slices.Contains(names, op.Name) }

// canGive reports whether a real filesystem could fail the operation with errno.
func (op Op) canGive(errno syscall.Errno) bool {
	switch errno {
	case syscall.ENOSPC, syscall.EDQUOT:
		return op.is("create", "mkdir", "write", "allocate")
	case syscall.EMFILE:
		return op.is("open", "create", "readdir", "syncdir", "lock")
	default:
		return true
	}
}

func (op Op) failure(err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op.Name, Path: op.Path, Err: err}
}

// Hook has hook called before each operation, which fails with the error that it returns.
// It may block, or take a crashed copy. It replaces any earlier hook or fault; nil heals the disk.
func (f *FS) Hook(hook func(Op) error) { f.hook.Store(hook) }

func (f *FS) announce(op Op) error {
	if hook, _ := f.hook.Load().(func(Op) error); hook != nil {
		return hook(op)
	}
	return nil
}

// Fault says which operation fails, and how.
type Fault struct {
	// At counts from 0, over the coming operations that can give Errno.
	At    int
	Errno syscall.Errno
	// Lasting says that all later ones fail too.
	Lasting bool
}

// Fail sets a hook that injects the fault. struck reports whether it has been reached.
func (f *FS) Fail(fault Fault) (struck func() bool) {
	var seen atomic.Int64
	f.Hook(func(op Op) error {
		if !op.canGive(fault.Errno) {
			return nil
		}
		if n := int(seen.Add(1)) - 1; n == fault.At || n > fault.At && fault.Lasting {
			return fault.Errno
		}
		return nil
	})
	return func() bool { return int(seen.Load()) > fault.At }
}

// SetCapacity limits the bytes that files may hold, counted in blocks of 4096.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// UsedBytes is the capacity in use, by unlinked files that are still open too.
func (f *FS) UsedBytes() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used
}

// OpenFiles is the number of descriptors that have not been closed.
func (f *FS) OpenFiles() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.openFiles
}
