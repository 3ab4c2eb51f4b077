package fusefs

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// errnoOf is the one table from errors to errnos.
func errnoOf(err error) syscall.Errno {
	// These mean the same to the caller as to us. Any other errno is about our own
	// files, and would mislead.
	for _, errno := range []syscall.Errno{
		syscall.ENOSPC, syscall.EDQUOT, syscall.EMFILE, syscall.ENFILE, syscall.ENAMETOOLONG, syscall.EXDEV,
	} {
		if errors.Is(err, errno) {
			return errno
		}
	}
	var kind fault.Kind
	switch {
	case errors.Is(err, vfs.ErrWouldBlock):
		return syscall.EAGAIN
	case errors.Is(err, vfs.ErrNoPages):
		return syscall.EINVAL
	case errors.As(err, &kind):
		// This comes before EINTR, after which callers write again. A source that has stored or sent anything gives a kind.
		return cmp.Or(errnoOfKind[kind], syscall.EIO)
	case errors.Is(err, context.Canceled):
		return syscall.EINTR
	case errors.Is(err, context.DeadlineExceeded):
		return syscall.ETIMEDOUT
	}
	return syscall.EIO
}

var errnoOfKind = map[fault.Kind]syscall.Errno{
	fault.Invalid:      syscall.EINVAL,
	fault.TooLarge:     syscall.EMSGSIZE,
	fault.NoSpace:      syscall.ENOSPC,
	fault.Stale:        syscall.ESTALE,
	fault.ReadOnly:     syscall.EROFS,
	fault.Denied:       syscall.EACCES,
	fault.NotPermitted: syscall.EPERM,
	fault.NotFound:     syscall.ENOENT,
	fault.Exists:       syscall.EEXIST,
	fault.NotEmpty:     syscall.ENOTEMPTY,
	fault.Busy:         syscall.EBUSY,
	fault.Timeout:      syscall.ETIMEDOUT,
	fault.OverLimit:    syscall.EDQUOT,
	fault.Unseekable:   syscall.ESPIPE,
	fault.Closed:       syscall.ESHUTDOWN,
}

// isRoutine reports whether err only tells the caller to try again or another way.
func isRoutine(err error, errno syscall.Errno) bool {
	return errno == syscall.EINTR || errno == syscall.EAGAIN || errno == syscall.EXDEV ||
		errors.Is(err, vfs.ErrNoPages) && !errors.Is(err, fault.Unseekable)
}
