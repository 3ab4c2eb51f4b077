package fusefs

import (
	"errors"
	"time"

	"topicfs/internal/base/fault"
)

// releaseTime is how long after a close its RELEASE may take.
const releaseTime = time.Second

// hangUp refuses new opens, and ends every blocking view.
func (f *filesystem) hangUp() {
	f.closing.Store(true)
	for h := range f.handles.all() {
		if h.Hangup != nil {
			h.Hangup()
		}
	}
}

// expectsCloses reports whether a follower has yet to see its end, or a close to store its last line.
func (f *filesystem) expectsCloses() bool {
	for h := range f.handles.all() {
		h.writeMu.Lock()
		closing := !h.finished && time.Since(h.closedAt) < releaseTime && h.Writer.Pending()
		h.writeMu.Unlock()
		if closing || h.Hangup != nil {
			return true
		}
	}
	return false
}

func errClosing() error { return fault.Closed.Errorf("topicfs is shutting down") }

// finishWriters ends every handle that takes writes. Its owner hears of it at the next write or close.
func (f *filesystem) finishWriters(disconnected bool) error {
	first := f.dropUnrestored()
	for h := range f.handles.all() {
		if h.Writer == nil {
			continue
		}
		f.dropIfOpen(h, disconnected)
		// A bad line or a deleted topic is the writer's trouble, not the daemon's.
		if err := f.finish(h, nil); first == nil && !errors.Is(err, fault.Invalid) && !errors.Is(err, fault.Stale) {
			first = err
		}
	}
	return first
}

// dropIfOpen keeps the first part of a line or a value from being stored as the whole.
func (f *filesystem) dropIfOpen(h *handle, disconnected bool) {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	// An unmount just after a close makes the kernel drop the RELEASE. An older close was of a
	// copy of the descriptor, and the unmount a forced one.
	closed := disconnected && time.Since(h.closedAt) < releaseTime
	if !h.finished && !closed && h.Writer.Pending() {
		f.drop(h, "topicfs stopped while the file was open")
	}
	h.finished = h.finished || !closed
}
