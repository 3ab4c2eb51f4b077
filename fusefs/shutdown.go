package fusefs

import (
	"errors"

	"topicfs/internal/fault"
)

// hangUp refuses new opens, and ends every blocking view.
func (f *filesystem) hangUp() {
	f.closing.Store(true)
	for h := range f.handles.all() {
		if h.Hangup != nil {
			h.Hangup()
		}
	}
}

func errClosing() error { return fault.Closed.Errorf("topicfs is shutting down") }

// finishWriters treats shutting down as the last close of every file. Once
// disconnected, the kernel may have dropped the RELEASE of one that was closed.
func (f *filesystem) finishWriters(disconnected bool) error {
	var first error
	for h := range f.handles.all() {
		closed := disconnected && h.mark.Load() != nil
		if h.Writer == nil || !closed && f.dropPartialValue(h) {
			continue
		}
		// A torn line or a deleted topic is the writer's trouble, not the daemon's.
		if err := f.finish(h); first == nil && !errors.Is(err, fault.Invalid) && !errors.Is(err, fault.Stale) {
			first = err
		}
	}
	return first
}

// dropPartialValue keeps the first part of a value from replacing a whole one.
// Its writer hears of it at the next write or close.
func (f *filesystem) dropPartialValue(h *handle) bool {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	if h.finished || !h.node.Habits().OneValue || !h.Writer.Pending() {
		return false
	}
	h.finished = true
	f.marks.clear(h)
	f.refuseOnce(h, fault.Closed.Errorf("topicfs shut down while a value was being written, so it was not stored").
		Remedy("write it again"))
	return true
}
