package engine

import "topicfs/internal/base/fault"

// The kinds of error, for errors.Is. One from the operating system keeps its
// syscall.Errno, and one from a context stays the context's.
var (
	// ErrInvalid is a name, setting, offset or record that is not allowed.
	ErrInvalid error = fault.Invalid
	// ErrTooLarge is a record over max.message.bytes.
	ErrTooLarge error = fault.TooLarge
	// ErrNotFound is a topic, partition, group or key that does not exist.
	ErrNotFound error = fault.NotFound
	// ErrExists is a name that is taken, or a conditional append at an offset other than the next.
	ErrExists error = fault.Exists
	// ErrNotEmpty says that a topic was kept, since it holds records.
	ErrNotEmpty error = fault.NotEmpty
	// ErrStale says that the topic was deleted, or that retention overtook a reader.
	ErrStale error = fault.Stale
	// ErrDamaged is a failed checksum or a failed disk.
	ErrDamaged error = fault.Damaged
	// ErrNoSpace is a full disk.
	ErrNoSpace error = fault.NoSpace
	// ErrOverLimit says that a limit other than a record's size was reached.
	ErrOverLimit error = fault.OverLimit
	// ErrBusy says that another process has the data folder, or that a group has members.
	ErrBusy error = fault.Busy
	// ErrReadOnly is a change to a source that takes none.
	ErrReadOnly error = fault.ReadOnly
	// ErrDenied says that the user lacks the right, as under a cluster's ACLs.
	ErrDenied error = fault.Denied
	// ErrNotPermitted is an operation that the source or its Options rule out.
	ErrNotPermitted error = fault.NotPermitted
	// ErrTimeout says that a cluster did not answer. An append may have been stored all the same.
	ErrTimeout error = fault.Timeout
	// ErrClosed says that the Engine was closed.
	ErrClosed error = fault.Closed
)
