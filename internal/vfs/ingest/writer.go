// Package ingest turns the bytes written to a file into records or commands.
package ingest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
)

// Writer turns the bytes of one descriptor, however they are cut into writes, into
// whole lines or records. It serves one goroutine at a time.
type Writer interface {
	// Write stores every line that p ends. With an error, n counts the bytes up to
	// the last stored line. The error is then sticky, unless the store failed where
	// a retry cannot leave a fragment of a line.
	Write(ctx context.Context, p []byte) (n int, err error)
	// Pending reports whether there are bytes that only Finish would store.
	Pending() bool
	// Check is for each close. It returns the sticky error, or the one that Finish
	// is sure to meet. That one does not stick, since the line may yet go on.
	Check(ctx context.Context) error
	// Sync is for fsync, before the topic or group is synced. On Raw it ends the record.
	Sync(ctx context.Context) error
	// Finish is for the last close. It stores what is pending and frees all.
	// It does not repeat the sticky error.
	Finish(ctx context.Context) error
	// Abandon forgets what is pending, and returns it. Lines may follow. On Raw every
	// later call fails, since what follows would be the rest of a value.
	Abandon() []byte

	Resumer
}

// target is where a lineWriter's lines go. Lines come without their newline,
// and first marks the first of a descriptor.
type target interface {
	// add takes lines that each end in a newline, and returns the bytes before the one that it refuses.
	add(ctx context.Context, lines []byte, first bool) (used int, err error)
	// flush stores what was added, and counts the lines, blank ones aside, that are known to be stored.
	flush(ctx context.Context) (stored int, err error)
	// blank reports whether add passes over a line.
	blank(line []byte, first bool) bool
	// checkStart refuses the start of a line that no ending could make valid.
	checkStart(start []byte, first bool) error
	// check returns the error that add would, and changes nothing.
	check(ctx context.Context, line []byte, first bool) error
}

// lineWriter is the Writer of every format that has lines.
type lineWriter struct {
	target  target
	pending held
	cut     bool  // pending is all that is kept of a line, whose rest is being skipped
	lost    bool  // the start of a line is lost, so its rest is being skipped
	lines   int64 // how many have ended
	err     error

	object  objectScanner
	scanned int // how much of pending the object has seen, or 0
}

const newline = "\n"

func (w *lineWriter) Write(ctx context.Context, p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	if w.lost {
		return w.writeAfterLoss(ctx, p)
	}
	before := len(w.pending.bytes)
	head, end := w.split(p)
	whole := p[:end]
	if len(whole) == 0 {
		return w.hold(p)
	}
	used, refusal := w.add(ctx, whole, head)
	stored, err := w.target.flush(ctx)
	if err != nil {
		if stored == 0 && errors.Is(err, context.Canceled) {
			// The caller makes an interrupted write again.
			w.pending.truncate(before)
			return 0, err
		}
		n := w.storedBytes(whole[:used], head, stored)
		if n == len(p) {
			// Stored but not synced: a full count would hide the error.
			n = 0
		}
		w.lines += w.countLines(p[:n], head)
		if n > 0 && errors.Is(err, context.Canceled) {
			// The caller sees a short count, and writes the rest again.
			w.pending.truncate(0)
			return n, err
		}
		if before == 0 && len(whole) == len(p) {
			return n, w.numbered(err)
		}
		return n, w.fail(err)
	}

	tail := p[len(whole):]
	ended := w.countLines(whole[:used], head)
	if w.cut = false; refusal == nil && len(tail) > 0 {
		tail, refusal = w.admitStart(tail, false)
	}
	if refusal == nil {
		refusal = w.pending.replace(tail)
	}
	n := len(p)
	if refusal != nil {
		n = w.storedBytes(whole[:used], head, stored)
	}
	if w.lines += ended; refusal != nil {
		return n, w.fail(refusal)
	}
	return n, nil
}

// hold keeps a write that ends no line.
func (w *lineWriter) hold(p []byte) (int, error) {
	if len(p) == 0 || w.cut {
		return len(p), nil
	}
	if err := w.pending.add(p); err != nil {
		return 0, w.fail(err)
	}
	kept, err := w.admitStart(w.pending.bytes, w.lines == 0)
	if err != nil {
		return 0, w.fail(err)
	}
	w.pending.truncate(len(kept))
	return len(p), nil
}

// admitStart returns what to hold of the start of a line, or why no ending could make it valid.
func (w *lineWriter) admitStart(start []byte, first bool) ([]byte, error) {
	err := w.target.checkStart(start, first)
	if target, ok := w.target.(*plainLines); ok && err != nil {
		if kept := target.truncate(start); kept != nil {
			w.cut = true
			return kept, nil
		}
	}
	return start, err
}

// add hands the target whole lines, the first of them joined to what is pending.
func (w *lineWriter) add(ctx context.Context, whole []byte, head int) (int, error) {
	if !w.Pending() {
		return w.target.add(ctx, whole, w.lines == 0)
	}
	if w.cut {
		w.pending.complete([]byte(newline))
	} else {
		w.pending.complete(whole[:head])
	}
	if _, err := w.target.add(ctx, w.pending.bytes, w.lines == 0); err != nil {
		return 0, err
	}
	used, err := w.target.add(ctx, whole[head:], false)
	return head + used, err
}

// storedBytes returns where the last of so many stored lines ends in this write.
func (w *lineWriter) storedBytes(whole []byte, head, stored int) int {
	at := 0
	for stored > 0 && at < len(whole) {
		next, line := head, w.pending.bytes
		if at > 0 || !w.Pending() {
			next = at + w.lineEnd(whole[at:])
			line = whole[at:next]
		}
		line = line[:len(line)-len(newline)]
		if !w.target.blank(line, at == 0 && w.lines == 0) {
			stored--
		}
		at = next
	}
	return at
}

// countLines counts the newlines in the start of a write, and in the pending object that its head completed.
func (w *lineWriter) countLines(start []byte, head int) int64 {
	if len(start) > 0 && w.Pending() {
		return int64(bytes.Count(w.pending.bytes, []byte(newline)) + bytes.Count(start[head:], []byte(newline)))
	}
	return int64(bytes.Count(start, []byte(newline)))
}

// numbered says that err is about the line after those that have ended.
func (w *lineWriter) numbered(err error) error { return fmt.Errorf("line %d: %w", w.lines+1, err) }

func (w *lineWriter) fail(err error) error {
	w.pending.truncate(0)
	w.err = w.numbered(err)
	return w.err
}

func (w *lineWriter) Pending() bool { return len(w.pending.bytes) > 0 }

func (w *lineWriter) Check(ctx context.Context) error {
	if w.Pending() {
		if err := w.target.check(ctx, w.pending.bytes, w.lines == 0); err != nil {
			return w.numbered(err)
		}
	}
	return w.err
}

func (w *lineWriter) Sync(context.Context) error { return w.err }

func (w *lineWriter) Finish(ctx context.Context) (err error) {
	if w.Pending() {
		if _, err = w.Write(ctx, []byte(newline)); err == nil {
			err = w.Check(ctx) // an object that is still open
		}
		w.pending.truncate(0)
	}
	return err
}

func (w *lineWriter) Abandon() []byte {
	w.cut, w.lost = false, false
	return w.pending.take()
}
