// Package fault classifies errors, so that any layer can say what kind of
// trouble it met and how to mend it without knowing about errnos or FUSE.
package fault

import (
	"errors"
	"fmt"
)

// Kind is a class of errors. Test for one with errors.Is.
type Kind string

// The kinds. Errors from the operating system keep their own syscall.Errno.
const (
	Invalid      Kind = "invalid input"
	TooLarge     Kind = "record too large"
	NoSpace      Kind = "no space left"
	Damaged      Kind = "damaged data or a failed disk"
	Stale        Kind = "cleaned away or deleted"
	ReadOnly     Kind = "read-only source"
	Denied       Kind = "permission denied"
	NotPermitted Kind = "operation not permitted"
	NotFound     Kind = "not found"
	Exists       Kind = "already exists"
	NotEmpty     Kind = "not empty"
	Busy         Kind = "in use"
	Timeout      Kind = "no answer in time"
	OverLimit    Kind = "over a limit"
	// Unseekable says that a range can be streamed but not given a size.
	Unseekable Kind = "too large to seek in"
	// Closed says that the source is shutting down.
	Closed Kind = "closed"
)

func (k Kind) Error() string { return string(k) }

// Errorf returns an error of this kind. It wraps %w operands as fmt.Errorf does.
// Messages reach logs, so they never hold a record's content or a secret.
func (k Kind) Errorf(format string, args ...any) *Error {
	return &Error{kind: k, cause: fmt.Errorf(format, args...)}
}

// Error is a cause with its kind and, where one is known, a remedy.
type Error struct {
	kind   Kind
	cause  error
	remedy string
}

// Remedy adds what the user can do about the error.
func (e *Error) Remedy(format string, args ...any) *Error {
	e.remedy = fmt.Sprintf(format, args...)
	return e
}

func (e *Error) Error() string { return e.cause.Error() }

// Unwrap puts the kind first, so that errors.As finds the outermost kind.
func (e *Error) Unwrap() []error { return []error{e.kind, e.cause} }

// RemedyOf returns the outermost remedy in err's chain, or "".
func RemedyOf(err error) string {
	var e *Error
	for errors.As(err, &e) {
		if e.remedy != "" {
			return e.remedy
		}
		err = e.cause
	}
	return ""
}

// TopicDeleted is what every use of a topic gets once it has been deleted.
func TopicDeleted(name string) error { return Stale.Errorf("the topic %s was deleted", name) }

// TopicNotEmpty refuses to delete a topic as one removes an empty folder.
func TopicNotEmpty(name string) error {
	return NotEmpty.Errorf("the topic %s holds records", name).Remedy("to delete it with them, write delete to %s/ctl", name)
}
