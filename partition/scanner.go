package partition

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Scanner yields a log's verified batches in order. It serves one goroutine.
type Scanner struct {
	log    *Log
	route  route
	offset int64 // the first that is yet to be yielded
	inner  *segment.Scanner
	hides  func(*segment.Segment, batch.Batch) bool
}

// route says which segments a scanner reads.
type route interface {
	// segmentAt returns the segment that covers offset, which never goes back.
	segmentAt(offset int64) (*segment.Segment, error)
	// reroute is told of a segment that was unlinked, and reports whether segmentAt now has another.
	reroute(offset int64) bool
	// end is the offset after the last that can be read now.
	end() int64
}

// Stream reads on from an offset, clipped to the log's start. It reads the records
// as they were appended for as long as their files last, and then passes over what
// compaction dropped. Where retention has overtaken it, it fails with fault.Stale.
func (l *Log) Stream(from int64) *Scanner {
	return l.stream(from, l.shownEnd, (*segment.Segment).Hides)
}

// StreamUnaborted is Stream for the records that are committed or yet may be, whatever readers are shown.
func (l *Log) StreamUnaborted(from int64) *Scanner {
	return l.stream(from, l.End, func(s *segment.Segment, b batch.Batch) bool { return b.Control() || s.IsAborted(b) })
}

// StreamAll is Stream for every batch that is stored, markers too.
func (l *Log) StreamAll(from int64) *Scanner {
	return l.stream(from, l.End, func(*segment.Segment, batch.Batch) bool { return false })
}

func (l *Log) stream(from int64, end func() int64, hides func(*segment.Segment, batch.Batch) bool) *Scanner {
	route := &streamRoute{log: l, ahead: l.segmentsFrom(from), limit: end}
	return &Scanner{log: l, route: route, offset: route.ahead.from, hides: hides}
}

// IsAborted reports whether the batch that Next has just returned holds aborted records.
func (s *Scanner) IsAborted(b batch.Batch) bool { return s.inner.Segment().IsAborted(b) }

// Next returns the next batch that holds offsets below end, or io.EOF if there is
// none so far. The batch lasts until the next call, which may follow any error.
func (s *Scanner) Next(ctx context.Context, end int64) (batch.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := s.log.closedError(); err != nil {
		return nil, err
	}
	end = min(end, s.route.end())
	for s.offset < end {
		fresh := s.inner == nil
		if fresh {
			covering, err := s.route.segmentAt(s.offset)
			if err != nil {
				return nil, err
			}
			s.inner = covering.Scan(s.offset)
		}
		b, err := s.inner.Next(ctx, end)
		stuck := fresh && s.inner.Offset() == s.offset
		s.offset = s.inner.Offset()
		switch {
		case err == nil && s.hides(s.inner.Segment(), b):
		case err == nil:
			return b, nil
		case errors.Is(err, io.EOF) && stuck:
			return nil, fault.Damaged.Errorf("%s has no segment that holds offset %d", s.log.folder.Path, s.offset)
		case errors.Is(err, io.EOF), errors.Is(err, fault.Stale) && s.route.reroute(s.offset):
			s.inner = nil
		default:
			return nil, err
		}
	}
	s.Close()
	return nil, io.EOF
}

// Close gives back the scanner's buffer.
func (s *Scanner) Close() {
	if s.inner != nil {
		s.inner.Close()
	}
}

type streamRoute struct {
	log     *Log
	ahead   segmentList
	current *segment.Segment
	limit   func() int64
}

func (r *streamRoute) segmentAt(offset int64) (*segment.Segment, error) {
	// more comes first: only once it is true can the segment's end no longer move.
	for r.current == nil || r.ahead.more() && r.current.Summary().Next <= offset {
		r.current = r.ahead.pop()
	}
	return r.current, nil
}

func (r *streamRoute) reroute(offset int64) bool {
	if packed := r.log.packingOf(r.current); packed != nil {
		r.current = packed
		return true
	}
	now := r.log.segmentsFrom(offset)
	if now.from > offset || now.segments[0] == r.current || r.log.closedError() != nil {
		return false
	}
	r.ahead, r.current = now, nil
	return true
}

func (r *streamRoute) end() int64 { return r.limit() }

// rangeRoute reads the segments that a range has measured.
type rangeRoute struct {
	*Range
	current *segment.Segment
}

func (r *rangeRoute) segmentAt(offset int64) (*segment.Segment, error) {
	p, err := r.pieceAt(offset)
	r.current = p.segment
	return p.segment, err
}

func (r *rangeRoute) reroute(offset int64) bool {
	p, err := r.pieceAt(offset)
	return err == nil && (p.segment != r.current || r.movePiece(&p, fault.Stale))
}

func (r *rangeRoute) end() int64 { return r.lastPiece().to }
