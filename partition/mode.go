package partition

import (
	"context"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// mode is all that depends on who writes a log's folder. It is chosen once, when the
// log is opened. A spool is an owner like any other, on a disk that skips syncs.
type mode struct {
	writeErr error // why the log never takes writes; nil for the owner

	// The steps of recovery that change files.
	tidy           func(*listing) error
	restoreIndexes func(*listing)
	evicted        func(*segment.Segment, *listing)
	create         func(*segment.Folder, int64) (*segment.Segment, error)
	setAside       func(*segment.Segment) error

	checkTail     func(ctx context.Context, s *segment.Segment, writing bool, problem func(error)) error
	checkMetadata func(problem func(error)) error
	close         func() error
}

func (l *Log) ownerMode() mode {
	return mode{
		tidy: l.tidy, evicted: l.finishEviction, restoreIndexes: l.restoreIndexes, create: segment.Create, setAside: l.moveAside,
		checkTail: checkOwnTail, checkMetadata: l.checkMetadata, close: l.checkpoint,
	}
}

// followerMode recovers in memory, and changes no file.
func (l *Log) followerMode() mode {
	return mode{
		writeErr: fault.ReadOnly.Errorf("%s is open read-only", l.folder.Path),
		tidy:     func(*listing) error { return nil }, restoreIndexes: func(*listing) {}, create: openEmpty, setAside: l.leaveOut,
		evicted:   func(*segment.Segment, *listing) {}, // a listing may miss a file that is being renamed, so each segment finds out for itself
		checkTail: checkOwnTail, checkMetadata: l.checkMetadata, close: func() error { return nil },
	}
}

// brokerMode follows a folder that has no manifest.
func (l *Log) brokerMode() mode {
	m := l.followerMode()
	m.checkTail = func(ctx context.Context, s *segment.Segment, writing bool, problem func(error)) error {
		return s.CheckBrokerTail(ctx, writing, problem)
	}
	m.checkMetadata, m.close = func(func(error)) error { return nil }, l.saveBrokerIndexes
	return m
}
