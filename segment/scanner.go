package segment

import (
	"context"
	"errors"
	"io"
	"iter"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// followEnd is the limit of a scanner that reads as far as the segment has grown.
const followEnd = -1

// Scanner reads a segment's batches in order, verifying each. It serves one goroutine.
type Scanner struct {
	window
	from  int64 // batches that end at or below this offset are passed over
	limit int64 // a file position, or followEnd

	placed   bool
	position int64 // of the next batch
	offset   int64 // the base offset that it must have
	// After a jump through the index, only the offset after the batch is known.
	knownNext int64
	// Of the batches in skims, unless that is nil, Next reads and returns only the header.
	skims *checked
}

// Scan returns a scanner whose first batch is the one that covers from.
func (s *Segment) Scan(from int64) *Scanner {
	return &Scanner{window: window{segment: s, ctx: context.Background()}, from: from, limit: followEnd}
}

// scanAt returns a scanner that starts at a boundary, and needs no index.
func (s *Segment) scanAt(at boundary, limit int64) *Scanner {
	scanner := s.Scan(at.offset)
	scanner.limit = limit
	scanner.moveTo(at)
	return scanner
}

func (sc *Scanner) moveTo(at boundary) {
	sc.placed, sc.position, sc.offset, sc.knownNext = true, at.position, at.offset, 0
}

func (sc *Scanner) place() error {
	if end := sc.segment.end(); sc.from >= end.offset {
		sc.moveTo(end)
		return nil
	}
	entry, err := sc.segment.entryAtOrBefore(sc.from)
	if errors.Is(err, errArchived) {
		var start boundary
		if start, _, err = sc.segment.blockAround(sc.ctx, func(m boundary) bool { return m.offset > sc.from }); err == nil {
			sc.moveTo(start)
		}
		return err
	}
	if err != nil {
		return err
	}
	sc.moveTo(boundary{offset: sc.segment.base})
	if entry.position != 0 {
		sc.segment.mode.jump(sc, entry)
	}
	return nil
}

func (sc *Scanner) jumpToEntry(entry indexEntry) {
	sc.position, sc.offset, sc.knownNext = entry.position, entry.last, entry.last+1
}

// jumpToHint checks a broker's index entry first: it has no checksum, and may name the last of several batches.
func (sc *Scanner) jumpToHint(entry indexEntry) {
	b, err := sc.batchAt(entry.position, sc.segment.end().position)
	if err == nil && b.BaseOffset() >= sc.offset && b.BaseOffset() <= sc.from {
		sc.moveTo(boundary{offset: b.BaseOffset(), position: entry.position})
	}
}

// Segment is the one that the scanner reads.
func (sc *Scanner) Segment() *Segment { return sc.segment }

// Offset is the first offset that the scanner has yet to yield.
func (sc *Scanner) Offset() int64 { return max(sc.from, sc.offset) }

// Next returns the next batch, if it holds offsets below end, and otherwise io.EOF.
// The batch lasts until the next call. After an error the scanner has not moved.
func (sc *Scanner) Next(ctx context.Context, end int64) (batch.Batch, error) {
	sc.ctx = ctx
	for sc.Offset() < end {
		if !sc.placed {
			if err := sc.place(); err != nil {
				return nil, err
			}
		}
		b, err := sc.read()
		if err == nil && b.BaseOffset() >= end { // after a hole
			sc.offset = b.BaseOffset()
			break
		}
		if err == nil {
			sc.moveTo(boundary{offset: b.NextOffset(), position: sc.position + int64(b.Size())})
			if b.NextOffset() > sc.from {
				return b, nil
			}
			continue
		}
		if d := asDamage(err); d != nil && sc.offset < sc.from && d.resume.offset <= sc.from {
			sc.moveTo(d.resume)
			continue
		}
		sc.Close()
		return nil, err
	}
	sc.Close()
	return nil, io.EOF
}

// All yields the batches below the offset end. It yields each stretch of damage as an error that
// IsDamage knows, and goes on after it. Any other error comes last. Offset tells how far it has got.
func (sc *Scanner) All(ctx context.Context, end int64) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		defer sc.Close()
		for ctx.Err() == nil {
			b, err := sc.Next(ctx, end)
			d := asDamage(err)
			if d != nil {
				sc.moveTo(d.resume)
			} else if errors.Is(err, io.EOF) {
				return
			}
			if !yield(b, err) || err != nil && d == nil {
				return
			}
		}
		yield(nil, ctx.Err())
	}
}

// read returns the verified batch at the scanner's position.
func (sc *Scanner) read() (batch.Batch, error) {
	limit := sc.limit
	if limit == followEnd {
		end := sc.segment.end()
		if limit = end.position; sc.position >= limit && sc.offset < end.offset {
			if !sc.segment.mode.gaps {
				return nil, sc.damaged(fault.Damaged.Errorf("the file ends early"), limit)
			}
			sc.offset = end.offset
		}
	}
	if sc.position >= limit {
		return nil, io.EOF
	}
	b, err := sc.batchOrHeader(limit)
	if err == nil {
		err = sc.checkPlace(b, limit)
	}
	if corrupt, ok := errors.AsType[*corruptError](err); ok {
		return nil, sc.damaged(corrupt.error, limit)
	}
	return b, err
}

func (sc *Scanner) batchOrHeader(limit int64) (batch.Batch, error) {
	if sc.skims != nil {
		if _, trusted := sc.skims.at(sc.position); trusted {
			return sc.headerOnly(sc.position, limit)
		}
	}
	return sc.batchAt(sc.position, limit)
}

// follows reports whether b may come after the batch that ended at offset.
func (sc *Scanner) follows(b batch.Batch, offset int64) bool {
	holeAllowed := sc.segment.mode.gaps && b.BaseOffset() > offset && b.NextOffset()-sc.segment.base <= 1<<31
	return b.Span() > 0 && (b.BaseOffset() == offset || holeAllowed)
}

// overshoots reports whether a broker's batch that follows a hole runs into the
// offsets of what comes after it, so that the hole is damage and not compaction.
func (sc *Scanner) overshoots(b batch.Batch, limit int64) bool {
	position := sc.position + int64(len(b))
	next := sc.segment.nextBase.Load()
	if position < limit {
		// Reading on in this window could overwrite b.
		ahead := sc.window
		if position+batch.HeaderBytes > ahead.start+int64(len(ahead.data)) {
			ahead = window{segment: sc.segment}
			defer ahead.Close()
		}
		if header, err := ahead.headerAt(position, limit); err == nil {
			next = header.BaseOffset()
		}
	}
	return next >= sc.offset+b.Span() && next < b.NextOffset()
}

// checkPlace verifies the base offset, which the CRC does not cover.
func (sc *Scanner) checkPlace(b batch.Batch, limit int64) error {
	want := sc.offset
	if sc.knownNext != 0 {
		want = sc.knownNext - b.Span()
	}
	if !sc.follows(b, want) || b.BaseOffset() > want && sc.overshoots(b, limit) {
		return &corruptError{fault.Damaged.Errorf("the batch says that it starts at offset %d, not %d", b.BaseOffset(), want)}
	}
	return nil
}
