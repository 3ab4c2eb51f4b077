// Package ingest turns the bytes written to a file into records or commands.
package ingest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"topicfs/internal/base/budget"
)

// Writer turns the bytes of one descriptor, however they are cut into writes, into
// whole lines or records. It serves one goroutine at a time.
type Writer interface {
	// Write stores every line that p ends. With an error, n counts the bytes before the
	// first line that is not stored. No later call stores a fragment of that line.
	Write(ctx context.Context, p []byte) (n int, err error)
	// ErrorSeen says that the program is sure to see the error of the last Write, which the kernel sometimes hides.
	ErrorSeen()
	// Pending reports whether there are bytes that only Finish would store.
	Pending() bool
	// Check is for each close. It returns an earlier error that still stands, or the one that Finish
	// would meet. It changes nothing, since another copy of the descriptor may yet go on with the line.
	Check(ctx context.Context) error
	// Sync is for fsync, before the topic or group is synced. On Raw it ends the record.
	Sync(ctx context.Context) error
	// Finish is for the last close. It stores what is pending and frees all.
	// It does not repeat an earlier error.
	Finish(ctx context.Context) error
	// Abandon forgets what is pending, and returns it. Lines may follow. On Raw every
	// later call fails, since what follows would be the rest of a value.
	Abandon() []byte

	// State lets a writer in another process go on from where this one is. It lasts until this one's next call.
	State() State
	// Resume is for a writer that has just been made.
	Resume(State)
	// Skip passes over the first records of a write, which an earlier process has stored,
	// and returns the bytes that they take. For a Sync or a Finish, p is nil.
	Skip(p []byte, records int) int
	// DiscardWrite gives up a write of which it cannot be known what was stored, and returns what was
	// pending. No later write stores the rest of a line or a value.
	DiscardWrite(p []byte) []byte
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

// lineWriter cuts writes into lines for its target. After an error it stands where the returned
// count says, so the rest can be written again. strictWriter and lenientWriter decide what else may follow.
type lineWriter struct {
	target  target
	events  Events
	pending held
	cut     bool  // pending is all that is kept of a line, whose rest is being skipped
	lines   int64 // how many have ended

	object  objectScanner
	scanned int // how much of pending the object has seen, or 0
}

// refusal marks the error of an invalid line. Any other error is a failure to store valid ones.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

const newline = "\n"

func (w *lineWriter) Write(ctx context.Context, p []byte) (int, error) {
	before := len(w.pending.bytes)
	n, err := w.write(ctx, p)
	if err == nil {
		return n, nil
	}
	w.scanned = 0
	if n > 0 {
		before = 0
	}
	w.pending.truncate(before)
	return n, w.numbered(err)
}

func (w *lineWriter) write(ctx context.Context, p []byte) (int, error) {
	head, end := w.split(p)
	if end == 0 {
		return w.hold(p)
	}
	lines := countNewlines(p[:end])
	if cost := encodingCost(end, lines); cost > 0 {
		// A signal must not fail a write that only waits its turn.
		if err := budget.Encoding.Take(context.WithoutCancel(ctx), cost); err != nil {
			return 0, err
		}
		defer budget.Encoding.Give(cost)
	}
	used, refused := w.add(ctx, p[:end], head)
	stored, err := w.target.flush(ctx)
	if err != nil {
		used = w.storedBytes(p[:used], head, stored)
		if used == len(p) {
			used = 0 // stored but not synced: a full count would hide the error
		}
	} else if refused != nil {
		err = refusal{refused}
	}
	if used == end { // the newlines are counted already, which spares a bulk write a second pass
		w.lines += int64(lines + w.earlierLines(p[:end], head))
	} else {
		w.lines += w.countLines(p[:used], head)
	}
	w.cut = w.cut && used == 0
	if err != nil {
		return used, err
	}
	tail := p[end:]
	if len(tail) > 0 {
		tail, err = w.startToHold(tail, false)
	}
	if err == nil {
		err = w.pending.replace(tail)
	}
	if err != nil {
		w.cut = false
		return end, err
	}
	return len(p), nil
}

// encodingCost is the memory that the records of a write take, or 0 if that is little more than the write's own.
func encodingCost(size, lines int) int {
	const recordBytes, minCharged = 16, 512 << 10
	framing := recordBytes * lines
	if framing < minCharged {
		return 0
	}
	return size + framing
}

// hold keeps a write that ends no line.
func (w *lineWriter) hold(p []byte) (int, error) {
	if len(p) == 0 || w.cut {
		return len(p), nil
	}
	if err := w.pending.add(p); err != nil {
		return 0, err
	}
	kept, err := w.startToHold(w.pending.bytes, w.lines == 0)
	if err != nil {
		return 0, err
	}
	w.pending.truncate(len(kept))
	return len(p), nil
}

// startToHold returns what to hold of the start of a line, or why no ending could make it valid.
func (w *lineWriter) startToHold(start []byte, first bool) ([]byte, error) {
	err := w.target.checkStart(start, first)
	if err == nil {
		return start, nil
	}
	if target, ok := w.target.(*plainLines); ok {
		if kept := target.truncate(start); kept != nil {
			w.cut = true
			return kept, nil
		}
	}
	return start, refusal{err}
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

// countLines counts the lines that end with the start of a write, including those of a pending object.
func (w *lineWriter) countLines(start []byte, head int) int64 {
	return int64(countNewlines(start) + w.earlierLines(start, head))
}

// earlierLines counts the newlines that earlier writes left in a pending object, once start[:head] has completed it.
func (w *lineWriter) earlierLines(start []byte, head int) int {
	if len(start) == 0 || !w.Pending() {
		return 0
	}
	return countNewlines(w.pending.bytes) - countNewlines(start[:head])
}

func countNewlines(p []byte) int { return bytes.Count(p, []byte(newline)) }

// numbered says that err is about the line after those that have ended.
func (w *lineWriter) numbered(err error) error { return fmt.Errorf("line %d: %w", w.lines+1, err) }

// firstLine returns how much of p ends the line that is pending or begins there, or 0 if p does not end it.
func (w *lineWriter) firstLine(p []byte) int {
	if !w.Pending() {
		return w.lineEnd(p)
	}
	head, _ := w.split(p)
	w.scanned = 0 // p is not going to be held
	return head
}

// endsLine reports whether a write of p would leave nothing pending.
func (w *lineWriter) endsLine(p []byte) bool {
	_, whole := w.split(p)
	w.scanned = 0
	return whole == len(p)
}

func (w *lineWriter) ErrorSeen() {}

func (w *lineWriter) Pending() bool { return len(w.pending.bytes) > 0 }

func (w *lineWriter) Check(ctx context.Context) error {
	if w.Pending() {
		if err := w.target.check(ctx, w.pending.bytes, w.lines == 0); err != nil {
			return w.numbered(err)
		}
	}
	return nil
}

func (w *lineWriter) Finish(ctx context.Context) error {
	if !w.Pending() {
		return nil
	}
	_, err := w.Write(ctx, []byte(newline))
	if err == nil {
		err = w.Check(ctx) // an object that is still open
	}
	if unstored := w.Abandon(); err != nil {
		w.events.refused(unstored, len(unstored), err)
	}
	return err
}

func (w *lineWriter) Abandon() []byte {
	w.cut = false
	return w.pending.take()
}

// strictWriter takes nothing after a refused line. It is for files in which a line
// depends on those before it: control files, conditional appends and staged records.
type strictWriter struct {
	*lineWriter
	err error
}

func strict(lines *lineWriter) Writer { return &strictWriter{lineWriter: lines} }

func (w *strictWriter) Write(ctx context.Context, p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	begun := w.Pending()
	n, err := w.lineWriter.Write(ctx, p)
	if err == nil || errors.Is(err, context.Canceled) { // the caller makes an interrupted write again
		return n, err
	}
	// Whole lines that could not be stored may be written again, since no fragment can come of that.
	if errors.As(err, new(refusal)) || begun || !w.endsLine(p) {
		w.err = err
		w.Abandon()
	}
	return n, err
}

func (w *strictWriter) Check(ctx context.Context) error {
	return cmp.Or(w.err, w.lineWriter.Check(ctx))
}

func (w *strictWriter) Sync(context.Context) error { return w.err }
