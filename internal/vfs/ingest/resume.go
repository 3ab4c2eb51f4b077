package ingest

import (
	"bytes"
	"context"
)

// Resumer lets a writer in another process go on from where this one was.
type Resumer interface {
	// State lasts until the writer's next call.
	State() State
	// Resume is for a writer that has just been made.
	Resume(State)
	// Skip passes over the first records of a write, which an earlier process has stored,
	// and returns the bytes that they take. For a Sync or a Finish, p is nil.
	Skip(p []byte, records int) int
	// Lose gives up a write of which it cannot be known what was stored, and returns what was
	// pending. Later writes work, and none of them stores the rest of a line.
	Lose(p []byte) []byte
}

// State is all that a writer holds between two calls.
type State struct {
	Pending []byte
	// Unchanged is how much of Pending is as it was in the last State.
	Unchanged int
	Lines     int64
	Cut, Lost bool
	Err       error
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
	state.Lines, state.Cut, state.Lost, state.Err = w.lines, w.cut, w.lost, w.err
	return state
}

func (w *lineWriter) Resume(state State) {
	w.pending.complete(state.Pending)
	w.lines, w.cut, w.lost, w.err = state.Lines, state.Cut, state.Lost, state.Err
}

func (w *lineWriter) Skip(p []byte, records int) int {
	skipped := 0
	if w.lost {
		skipped = lineEnd(p)
	}
	head, whole := w.split(p[skipped:])
	if w.Pending() {
		w.pending.complete(p[:head])
	}
	n := skipped + w.storedBytes(p[skipped:skipped+whole], head, records)
	w.lines += w.countLines(p[:n], head)
	w.Abandon()
	return n
}

func (w *lineWriter) Lose(p []byte) []byte {
	// The caller may make the write again or go on after it, and either may start in mid-line.
	_, whole := w.split(p)
	lost := len(p) > 0 && (w.Pending() || w.lost || whole < len(p))
	pending := w.Abandon()
	w.lost = lost
	return pending
}

func (w *lineWriter) writeAfterLoss(ctx context.Context, p []byte) (int, error) {
	_, rest, ended := bytes.Cut(p, []byte(newline))
	if !ended {
		return len(p), nil
	}
	w.lost = false
	w.lines++
	n, err := w.Write(ctx, rest)
	return len(p) - len(rest) + n, err
}

func (w *rawWriter) State() State {
	state := w.pending.state()
	state.Err = w.err
	return state
}

func (w *rawWriter) Resume(state State) {
	w.pending.complete(state.Pending)
	w.err = state.Err
}

func (w *rawWriter) Skip([]byte, int) int {
	w.pending.truncate(0)
	return 0
}

func (w *rawWriter) Lose([]byte) []byte { return w.pending.take() }
