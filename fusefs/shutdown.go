package fusefs

import (
	"errors"
	"time"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/fault"
)

// releaseTime is how long after a close its RELEASE may take.
const releaseTime = time.Second

// Close gives blocked readers their end of file, unmounts even if the mount is
// busy, and sets aside the unfinished lines of files that are still open.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	s.fs.later.await(releaseTime)
	s.fs.hangUp()
	s.fs.helper.Stop()
	device, err := kernel.FindMount(s.mountpoint)
	if device != "" && device == s.device {
		err = kernel.Detach(s.mountpoint)
	}
	// Long enough for followers to see their end of file and close, and for a RELEASE to come.
	grace := time.After(releaseTime)
	for again := time.Tick(time.Millisecond); ; {
		select {
		case <-s.served:
			return errors.Join(err, s.fs.finishWriters(true))
		case <-again:
			if s.fs.expectsCloses() {
				continue
			}
		case <-grace:
		}
		return errors.Join(err, s.fs.finishWriters(false))
	}
}

// hangUp refuses new opens, and ends every blocking view.
func (f *filesystem) hangUp() {
	f.closing.Store(true)
	for h := range f.handles.all() {
		if h.Hangup != nil {
			h.Hangup()
		}
	}
}

// expectsCloses reports whether a RELEASE is likely to come: of a follower, or of a closed file with an unfinished last line.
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

// finishWriters ends every handle that takes writes. Its owner gets an error at the next write or close.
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

// dropIfOpen sets aside the pending bytes of a file that is still open. They may be only the start of a line or a value.
func (f *filesystem) dropIfOpen(h *handle, disconnected bool) {
	h.writeMu.Lock()
	defer h.writeMu.Unlock()
	// An unmount just after a close makes the kernel drop the RELEASE, so a recent close counts as the last one.
	// An older close must have been of a copy of the descriptor, and the unmount a forced one.
	closed := disconnected && time.Since(h.closedAt) < releaseTime
	if !h.finished && !closed && h.Writer.Pending() {
		f.drop(h, "topicfs stopped while the file was open")
	}
	h.finished = h.finished || !closed
}
