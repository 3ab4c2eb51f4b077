package partition

import (
	"context"
	"errors"
	"math"
	"sort"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Range is some of a log's records as text whose byte positions never shift: it
// holds on to the segments that it measured, whatever replaces them in the log,
// and moves to a packed one only once its original is gone.
// It is safe for concurrent use.
type Range struct {
	log       *Log
	measure   batch.Measure
	from, to  int64
	cleanings uint64
	pinned    int // how many segments it had at first

	growMu sync.Mutex
	ahead  segmentList // the segments after the last piece

	mu           sync.Mutex
	pieces       []piece // adjoining, in both offsets and bytes
	maxTimestamp int64
}

// piece is the part of a range that lies in one segment, or in a run of them.
type piece struct {
	run         *run                   // nil for one segment
	segment     *segment.Segment       // of a run, the last
	positions   *segment.PositionIndex // nil until there is something to measure
	from, to    int64                  // offsets
	start, size int64                  // the piece's text, within the range's
	skip        int64                  // the position index's value at from
	// The offsets from lostFrom on were unlinked unmeasured, and count as one byte.
	lost     error
	lostFrom int64
}

// Range pins the offsets [from, to), clipped to the log's start. It is empty until Grow.
func (l *Log) Range(from, to int64, measure batch.Measure) *Range {
	r := &Range{log: l, measure: measure, ahead: l.segmentsFrom(from), maxTimestamp: batch.NoTimestamp}
	r.from, r.to, r.cleanings = r.ahead.from, max(to, r.ahead.from), r.ahead.cleanings
	r.pinned = indexOf(r.ahead.segments, r.to) + 1
	r.pieces = []piece{{segment: r.ahead.pop(), from: r.from, to: r.from}}
	return r
}

// SegmentRange pins one of the log's segments from an offset in it. Unlike other
// ranges it stops growing when the log rolls.
func (l *Log) SegmentRange(s *segment.Segment, from int64, measure batch.Measure) *Range {
	return &Range{
		log: l, measure: measure, from: from, to: math.MaxInt64, cleanings: l.cleanings.Load(),
		ahead:        segmentList{last: &link{segment: s}}, // a link of its own, which no roll extends
		pieces:       []piece{{segment: s, from: from, to: from}},
		maxTimestamp: batch.NoTimestamp,
	}
}

// Start is the first offset in the range.
func (r *Range) Start() int64 { return r.from }

// Current reports whether no cleaning has changed the log since the range was made.
func (r *Range) Current() bool {
	return r.cleanings == r.log.cleanings.Load() && r.log.closedError() == nil
}

// Grow adds the records that have arrived, and returns the offset after them
// and the size of the whole. The other methods know only what it has added.
func (r *Range) Grow(ctx context.Context) (end, size int64, err error) {
	r.growMu.Lock()
	defer r.growMu.Unlock()
	target := min(r.to, r.log.shownEnd())
	last := r.lastPiece()
	for last.to < target && err == nil {
		complete := r.ahead.more()
		summary := last.segment.Summary()
		isNew := complete && summary.Next <= last.to
		if isNew {
			if last = r.addRun(last, target); last.to == target {
				break
			}
			last = piece{segment: r.ahead.pop(), from: last.to, to: last.to, start: last.start + last.size}
			summary = last.segment.Summary()
		} else if summary.Next <= last.to {
			if !r.finishInPacked(&last) {
				break
			}
			summary = last.segment.Summary()
		}
		err = r.extend(ctx, &last, min(summary.Next, target))
		r.publish(last, isNew, summary.MaxTimestamp)
	}
	return last.to, last.start + last.size, err
}

// extend measures a piece up to an offset. After an error the piece is as it was.
func (r *Range) extend(ctx context.Context, p *piece, to int64) error {
	if to <= p.to {
		return nil
	}
	if p.lost == nil {
		err := r.measureTo(ctx, p, to)
		if r.movePiece(p, err) {
			err = r.measureTo(ctx, p, to)
		}
		if errors.Is(err, fault.Stale) && r.log.closedError() == nil {
			p.lost, p.lostFrom = err, p.to
			p.size++
		} else if err != nil {
			return err
		}
	}
	p.to = to
	return nil
}

// measureTo leaves a piece without a position index rather than with one that stops short of its end.
func (r *Range) measureTo(ctx context.Context, p *piece, to int64) (err error) {
	positions, skip := p.positions, p.skip
	if positions == nil {
		if positions, err = p.segment.PositionIndex(ctx, r.measure, p.from); err != nil {
			return err
		}
		if skip, err = positions.BytesBefore(ctx, p.from); err != nil {
			return err
		}
	}
	bytes, err := positions.BytesBefore(ctx, to)
	if err == nil || p.to == p.from {
		p.positions, p.skip = positions, skip
	}
	if err == nil && to > p.to {
		p.size = bytes - skip
	}
	return err
}

func (r *Range) publish(last piece, isNew bool, maxTimestamp int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.maxTimestamp = max(r.maxTimestamp, maxTimestamp)
	if !isNew {
		r.pieces[len(r.pieces)-1] = last
		return
	}
	// A file that is followed for months must not keep every segment that it passed.
	const maxUnlinked = 4096
	for len(r.pieces) > maxUnlinked && r.pieces[0].segment.Closed() {
		r.pieces[0] = piece{}
		r.pieces = r.pieces[1:]
	}
	r.pieces = append(r.pieces, last)
}

// find returns the piece of the first segment that is reached, or else of the last.
func (r *Range) find(reached func(piece) bool) piece {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pieces[sort.Search(len(r.pieces)-1, func(i int) bool { return reached(r.pieces[i]) })].find(reached)
}

func (r *Range) lastPiece() piece {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pieces[len(r.pieces)-1]
}

func (r *Range) pieceAt(offset int64) (piece, error) {
	p := r.find(func(p piece) bool { return p.to > offset })
	if offset < p.from {
		return p, errCleanedAway(p.from)
	}
	return p, nil
}

func errCleanedAway(kept int64) error {
	return fault.Stale.Errorf("the offsets below %d were cleaned away after the file was opened", kept).Remedy("open the file again")
}

// RecordAt returns the offset and the position of the record whose text holds
// the byte at position, which must be below the size.
func (r *Range) RecordAt(ctx context.Context, position int64) (offset, start int64, err error) {
	p := r.find(func(p piece) bool { return p.start+p.size > position })
	switch {
	case position < p.start:
		return 0, 0, errCleanedAway(p.from)
	case position >= p.start+p.size:
		return 0, 0, fault.Invalid.Errorf("the position %d is past the end of the range", position)
	case p.lost != nil && position == p.start+p.size-1:
		return 0, 0, p.lost
	case position == p.start:
		return p.from, p.start, nil
	}
	err = r.withPositions(ctx, &p, func() (err error) {
		offset, start, err = p.positions.RecordAt(ctx, position-p.start+p.skip)
		return err
	})
	return offset, start - p.skip + p.start, err
}

// PositionOf returns the size of the records whose offsets are below offset.
func (r *Range) PositionOf(ctx context.Context, offset int64) (int64, error) {
	p, err := r.pieceAt(max(offset, r.from))
	switch {
	case err != nil:
		return 0, err
	case offset >= p.to:
		return p.start + p.size, nil
	case offset <= p.from:
		return p.start, nil
	case p.lost != nil && offset >= p.lostFrom:
		return p.start + p.size - 1, nil
	}
	var bytes int64
	err = r.withPositions(ctx, &p, func() (err error) {
		bytes, err = p.positions.BytesBefore(ctx, offset)
		return err
	})
	return bytes - p.skip + p.start, err
}

// OffsetForTime returns the offset of the first record in [from, to) with a
// timestamp at or after the given one, or else to.
func (r *Range) OffsetForTime(ctx context.Context, from, to, timestamp int64) (int64, error) {
	for from = max(from, r.from); from < to; {
		p, err := r.pieceAt(from)
		if err != nil || p.to <= from {
			return to, err
		}
		offset, found, err := p.segment.OffsetForTime(ctx, from, min(to, p.to), timestamp, false)
		if r.movePiece(&p, err) {
			continue
		}
		if found || err != nil {
			return offset, err
		}
		from = p.to
	}
	return to, ctx.Err()
}

// TimestampBound returns a timestamp that no record in the range exceeds.
func (r *Range) TimestampBound() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.maxTimestamp
}

// Scan reads on from an offset, in the segments that the range measured.
func (r *Range) Scan(from int64) *Scanner {
	return &Scanner{log: r.log, route: &rangeRoute{Range: r}, offset: max(from, r.from), hides: (*segment.Segment).Hides}
}

// Segments is how many segments the range pins.
func (r *Range) Segments() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(r.pinned, cap(r.pieces))
}
