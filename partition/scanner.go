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
	route := &streamRoute{log: l, ahead: l.segmentsFrom(from)}
	return &Scanner{log: l, route: route, offset: route.ahead.from}
}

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
		b, err := s.inner.Next(end)
		stuck := fresh && s.inner.Offset() == s.offset
		s.offset = s.inner.Offset()
		switch {
		case err == nil && s.log.folder.Hides(b):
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

func (r *streamRoute) end() int64 { return r.log.end.Load() }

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
