package ingest

import (
	"context"

	"topicfs/internal/base/fault"
)

// State is all that a writer holds between two calls.
type State struct {
	Pending []byte
	// Unchanged is how much of Pending is as it was in the last State.
	Unchanged int
	Lines     int64
	Cut       bool
	// Skipping says that Pending is the start of a line of SkippedSize that is not to be stored, for SkippedCause.
	Skipping     bool
	SkippedSize  int
	SkippedCause error
	// Recovery has only its Failure unless the writer goes on after one.
	Recovery
	// NextOffset is what the next record of a conditional append must get.
	NextOffset int64
}

func (h *held) state() State {
	state := State{Pending: h.bytes, Unchanged: h.saved}
	h.saved = len(h.bytes)
	return state
}

func (w *lineWriter) State() State {
	state := w.pending.state()
	state.Lines, state.Cut = w.lines, w.cut
	return state
}

func (w *lineWriter) Resume(state State) {
	w.pending.resume(state.Pending)
	w.lines, w.cut = state.Lines, state.Cut
}

func (w *lineWriter) Skip(p []byte, records int) int {
	head, whole := w.split(p)
	if w.Pending() {
		w.pending.complete(p[:head])
	}
	n := w.storedBytes(p[:whole], head, records)
	w.lines += w.countLines(p[:n], head)
	w.Abandon()
	return n
}

func (w *lineWriter) DiscardWrite([]byte) []byte { return w.Abandon() }

func (w *strictWriter) State() State {
	state := w.lineWriter.State()
	state.Failure = w.err
	return state
}

func (w *strictWriter) Resume(state State) {
	w.lineWriter.Resume(state)
	w.err = state.Failure
}

func (w *strictWriter) DiscardWrite(p []byte) []byte {
	if len(p) > 0 && (w.Pending() || !w.endsLine(p)) {
		w.err = fault.Damaged.Errorf("a part of a line was lost in a crash").Remedy("open the file again")
	}
	return w.Abandon()
}

func (w *lenientWriter) State() State {
	state := w.lineWriter.State()
	if s := &w.skipped; s.active {
		held := s.state()
		state.Pending, state.Unchanged = held.Pending, held.Unchanged
		state.Skipping, state.SkippedSize, state.SkippedCause = true, s.size, s.cause
	}
	state.Recovery = w.Recovery
	return state
}

func (w *lenientWriter) Resume(state State) {
	if state.Skipping {
		w.skipped.begin(state.Pending, state.SkippedCause, state.SkippedCause != nil && w.holdsObjects())
		w.skipped.size, state.Pending = max(state.SkippedSize, len(state.Pending)), nil
	}
	w.lineWriter.Resume(state)
	w.Recovery = state.Recovery
}

func (w *lenientWriter) Skip(p []byte, records int) (n int) {
	if len(p) > 0 {
		n, _ = w.passOver(context.Background(), p) // had it failed, nothing would have been stored
		w.Recovery = Recovery{}
	}
	return n + w.lineWriter.Skip(p[n:], records)
}

func (w *lenientWriter) DiscardWrite(p []byte) []byte {
	// The caller may make the write again or go on after it, and either may start in mid-line.
	midLine := len(p) > 0 && (w.lineWriter.Pending() || w.skipped.active || !w.endsLine(p))
	pending := w.Abandon()
	if midLine {
		w.skipped.begin(nil, nil, false)
	}
	return pending
}

func (w *rawWriter) State() State {
	state := w.pending.state()
	state.Failure = w.err
	return state
}

func (w *rawWriter) Resume(state State) {
	w.pending.resume(state.Pending)
	w.err = state.Failure
}

func (w *rawWriter) Skip([]byte, int) int {
	w.pending.truncate(0)
	return 0
}

func (w *rawWriter) DiscardWrite(p []byte) []byte {
	if len(p) > 0 {
		return w.Abandon()
	}
	return w.pending.take()
}
