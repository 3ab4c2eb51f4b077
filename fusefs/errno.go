package fusefs

import (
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
		// A source that has stored or sent anything gives a kind, so it never ends in EINTR.
		return errnoOfKind(kind)
	case errors.Is(err, context.Canceled):
		return syscall.EINTR
	case errors.Is(err, context.DeadlineExceeded):
		return syscall.ETIMEDOUT
	}
	return syscall.EIO
}

func errnoOfKind(kind fault.Kind) syscall.Errno {
	switch kind {
	case fault.Invalid:
		return syscall.EINVAL
	case fault.TooLarge:
		return syscall.EMSGSIZE
	case fault.NoSpace:
		return syscall.ENOSPC
	case fault.Stale:
		return syscall.ESTALE
	case fault.ReadOnly:
		return syscall.EROFS
	case fault.Denied:
		return syscall.EACCES
	case fault.NotPermitted:
		return syscall.EPERM
	case fault.NotFound:
		return syscall.ENOENT
	case fault.Exists:
		return syscall.EEXIST
	case fault.NotEmpty:
		return syscall.ENOTEMPTY
	case fault.Busy:
		return syscall.EBUSY
	case fault.Timeout:
		return syscall.ETIMEDOUT
	case fault.OverLimit:
		return syscall.EDQUOT
	case fault.Unseekable:
		return syscall.ESPIPE
	case fault.Closed:
		return syscall.ESHUTDOWN
	}
	return syscall.EIO
}

// isRoutine reports whether err only tells the caller to try again or another way.
func isRoutine(err error, errno syscall.Errno) bool {
	return errno == syscall.EINTR || errno == syscall.EAGAIN || errno == syscall.EXDEV ||
		errors.Is(err, vfs.ErrNoPages) && !errors.Is(err, fault.Unseekable)
}
