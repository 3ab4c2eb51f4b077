package ingest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/zeebo/xxh3"

	"topicfs/internal/base/fault"
)

// lenientWriter is the Writer of an append file. A logger keeps its descriptor for months, so a
// bad line, a full disk or a cluster's outage must not end it. After a failed write, programs differ:
//
//   - cat writes the rest again, and must then get the error.
//   - Python and rsyslog keep the rest in a buffer and offer it until it is taken, so
//     a refused line is passed over once the program has seen its error.
//   - nginx and C's stdio drop the rest. The next write may then begin in mid-line,
//     and that piece must not become a record.
type lenientWriter struct {
	*lineWriter
	Recovery
	skipped skippedLine
}

func lenient(lines *lineWriter) Writer {
	return &lenientWriter{lineWriter: lines, skipped: skippedLine{held: held{budget: lines.pending.budget}}}
}

// Recovery is what a writer remembers of the writes that have failed.
type Recovery struct {
	// Failure is the error of the last write, or nil. Rest is the start of what that write
	// did not get rid of, and RestEndsLine says that the whole of that ends with a line.
	Failure      error
	Rest         []byte
	RestEndsLine bool

	// Refused has the lines that were refused since the last good write.
	Refused []Fingerprint
	// Unseen is the error of the newest of them, until the program is sure to have got it.
	Unseen error
	// Offers counts the writes that were given that error.
	Offers int
}

// Fingerprint recognizes a refused line when it is written again. With the bit unchecked, a match suffices. Without it,
// the line must also still be invalid. The bit is for what cannot be checked here: a line's last piece, or a broker's refusal.
type Fingerprint uint64

const (
	unchecked Fingerprint = 1

	restBytes  = 1 << 10
	maxRefused = 256
	// maxOffers is how often a line is refused before it is passed over, when it is unknown whether the program
	// has seen the error. The kernel hides an error after part of a call has succeeded, and busybox cat,
	// which tries sendfile twice and then write, offers a line four times before it gives up.
	maxOffers = 4
)

func fingerprintOf(start []byte, size int) Fingerprint {
	return Fingerprint(xxh3.HashSeed(start[:min(len(start), maxSkippedBytes)], uint64(size))) &^ unchecked
}

func (w *lenientWriter) Write(ctx context.Context, p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := w.passOver(ctx, p)
	// A broker refuses a batch without naming the line, so the lines that are offered again go one at a time.
	for singly := IsBadLine(w.Failure) && !errors.As(w.Failure, new(refusal)); err == nil && n < len(p); {
		next := p[n:]
		if singly {
			next = next[:cmp.Or(w.firstLine(next), len(next))]
		}
		var more int
		more, err = w.store(ctx, next)
		n += more
		if more < len(next) {
			break
		}
	}
	w.Failure, w.Rest = err, nil
	if err != nil {
		rest := p[n:]
		w.Rest, w.RestEndsLine = slices.Clone(rest[:min(len(rest), restBytes)]), w.endsLine(rest)
	}
	return n, err
}

// passOver returns the length of what is not to be stored at the start of a write.
func (w *lenientWriter) passOver(ctx context.Context, p []byte) (n int, err error) {
	if shared := min(len(p), len(w.Rest)); w.Failure != nil && (shared == 0 || !bytes.Equal(p[:shared], w.Rest[:shared])) {
		w.giveUpRest()
	}
	if w.skipped.active {
		if n, err = w.skip(p); err != nil || w.skipped.active {
			return n, err
		}
	}
	for len(w.Refused) > 0 {
		end := w.firstLine(p[n:])
		if end == 0 || !w.wasRefused(ctx, slices.Concat(w.pending.bytes, p[n:n+end])) {
			break
		}
		if err := w.refuseAgain(); err != nil {
			return n, err
		}
		w.lineWriter.Abandon()
		n += end
	}
	return n, nil
}

// giveUpRest is for a program that goes on without writing the rest of its failed write again.
func (w *lenientWriter) giveUpRest() {
	if start := w.lineWriter.Abandon(); len(start) > 0 {
		w.events.dropped(start, "the write that went on with it failed, and was not made again")
	}
	if !w.RestEndsLine && !w.skipped.active {
		w.skipped.begin(nil, nil, false)
	}
	w.Failure, w.Rest = nil, nil
}

// wasRefused is false for a line that has since become valid, as when its topic's limit has been raised.
func (w *lenientWriter) wasRefused(ctx context.Context, line []byte) bool {
	seen := fingerprintOf(line, len(line))
	return slices.Contains(w.Refused, seen|unchecked) ||
		slices.Contains(w.Refused, seen) && w.target.check(ctx, line[:len(line)-len(newline)], false) != nil
}

// refuseAgain returns the error for a refused line that is offered again, or nil once it is to be passed over.
func (w *lenientWriter) refuseAgain() error {
	w.Offers++
	if w.Offers > maxOffers {
		w.Unseen = nil
	}
	return w.Unseen
}

func (w *lenientWriter) store(ctx context.Context, p []byte) (int, error) {
	ended := w.lines
	n, err := w.lineWriter.Write(ctx, p)
	if err == nil && w.lines > ended {
		w.Refused, w.Unseen = nil, nil
	}
	if !IsBadLine(err) {
		return n, err
	}
	end, byBroker := w.firstLine(p[n:]), !errors.As(err, new(refusal))
	if byBroker && (end == 0 || w.lineEnd(p[n+end:]) > 0) {
		return n, err // it may be about any of the lines
	}
	switch {
	case end == 0 && errors.Is(err, fault.TooLarge):
		// The error waits for the write that ends the line. A program that gives up a failed line would
		// never send its newline, and its next line would then be skipped as the rest of this one.
		w.skipped.begin(slices.Concat(w.lineWriter.Abandon(), p[n:]), err, w.holdsObjects())
		return len(p), nil
	case end == 0:
		return n, err
	}
	line := slices.Concat(w.lineWriter.Abandon(), p[n:n+end])
	if n > 0 && w.Unseen == nil && slices.Contains(w.Refused, fingerprintOf(line, len(line))) {
		return n, nil // the program has repeated its whole write; its next write starts with this line, which passOver skips
	}
	w.refuse(line, len(line), p[n:n+end], err)
	if byBroker {
		w.Refused = append(w.Refused, fingerprintOf(line, len(line))|unchecked)
	}
	return n, err
}

// IsBadLine reports whether the error of a write is about what was written.
func IsBadLine(err error) bool {
	return errors.Is(err, fault.Invalid) || errors.Is(err, fault.TooLarge)
}

// refuse notes a bad line of this size. start is as much of it as was held, and end is the piece that
// came with this write. Each includes the newline if it reaches that far.
func (w *lenientWriter) refuse(start []byte, size int, end []byte, cause error) {
	w.Refused = append(w.Refused, fingerprintOf(start, size))
	if len(end) < size {
		w.Refused = append(w.Refused, fingerprintOf(end, len(end))|unchecked)
	}
	w.Refused = w.Refused[max(len(w.Refused)-maxRefused, 0):]
	w.Unseen, w.Offers = cause, 1
	w.lines += max(int64(bytes.Count(start, []byte(newline))), 1)
	w.events.refused(bytes.TrimSuffix(start, []byte(newline)), size-len(newline), cause)
}

// skip takes the bytes of the line that is being skipped. If that was too long, the write that ends it gets the error.
func (w *lenientWriter) skip(p []byte) (int, error) {
	end := w.skipped.add(p)
	if end == 0 {
		if w.skipped.size > endlessBytes && w.skipped.cause != nil {
			return 0, w.skipped.cause
		}
		return len(p), nil
	}
	size, cause := w.skipped.size, w.skipped.cause
	start := w.skipped.take()
	switch {
	case cause == nil:
		w.lines++
		w.dropRest(bytes.TrimSuffix(start, []byte(newline)))
		return end, nil
	case w.Unseen == nil && slices.Contains(w.Refused, fingerprintOf(start, size)):
		return end, nil
	}
	w.refuse(start, size, p[:end], cause)
	return 0, cause
}

func (w *lenientWriter) dropRest(rest []byte) {
	if len(rest) > 0 {
		w.events.dropped(rest, "its start may have been in a write that failed")
	}
}

func (w *lenientWriter) ErrorSeen() { w.Unseen = nil }

func (w *lenientWriter) Pending() bool { return w.lineWriter.Pending() || len(w.skipped.bytes) > 0 }

func (w *lenientWriter) Check(ctx context.Context) error {
	if w.Failure != nil && w.Pending() {
		return w.Failure
	}
	return cmp.Or(w.Unseen, w.skipped.cause, w.lineWriter.Check(ctx))
}

func (w *lenientWriter) Sync(context.Context) error { return w.Unseen }

func (w *lenientWriter) Finish(ctx context.Context) error {
	if w.Failure != nil {
		w.giveUpRest()
	}
	if !w.skipped.active {
		return w.lineWriter.Finish(ctx)
	}
	size, cause := w.skipped.size, w.skipped.cause
	if start := w.skipped.take(); cause == nil {
		w.dropRest(start)
	} else {
		w.events.refused(start, size, cause)
	}
	return cause
}

func (w *lenientWriter) Abandon() []byte {
	w.Failure, w.Rest = nil, nil
	if w.skipped.active {
		return w.skipped.take()
	}
	return w.lineWriter.Abandon()
}
