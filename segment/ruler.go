package segment

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// Ruler is a position index: it maps a segment's offsets to positions in rendered text, and
// back. Its origin is arbitrary, so use only differences. It is safe for concurrent use.
//
// For plain lines it reads the index that appends keep up. For other measures it
// builds one as far as it is asked; there, a damaged stretch counts as one byte.
type Ruler struct {
	segment *Segment
	measure batch.Measure
	ofLines bool

	buildMu sync.Mutex
	saved   int64 // how far the file covers, as a position, or -1 if it was never looked for
	// The segment's mu guards these.
	built positionIndex
	end   boundary
}

// Ruler returns a position index for the offsets starting at from. Where the shared one
// would have to read far to get there, it returns one that starts there.
func (s *Segment) Ruler(measure batch.Measure, from int64) (*Ruler, error) {
	const farBytes = 1 << 20
	if measure.Name == batch.Lines().Name && s.mode.lineIndex {
		return &Ruler{segment: s, measure: measure, ofLines: true}, nil
	}
	shared := s.sharedRuler(measure)
	shared.loadOnce()
	covered := shared.covered()
	if from <= covered.offset {
		return shared, nil
	}
	origin, err := s.mode.boundaryBefore(s, from)
	if err != nil || origin.position-covered.position < farBytes {
		return shared, err
	}
	return &Ruler{segment: s, measure: measure, built: positionIndex{origin: origin}, end: origin}, nil
}

// boundaryFromOffsetIndex returns a place to measure from that is not far before offset.
// Where batches may skip offsets, the boundary's offset need only be a lower bound.
func (s *Segment) boundaryFromOffsetIndex(offset int64) (boundary, error) {
	scanner := s.Scan(offset)
	defer scanner.Close()
	err := scanner.place()
	return boundary{offset: s.base, position: scanner.position}, err
}

func (s *Segment) boundaryFromLineIndex(offset int64) (boundary, error) {
	before, _, err := (&Ruler{segment: s, ofLines: true}).around(func(m boundary) bool { return m.offset > offset })
	before.bytes = 0
	return before, err
}

func (s *Segment) sharedRuler(measure batch.Measure) *Ruler {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rulers[measure.Name] == nil {
		if s.rulers == nil {
			s.rulers = map[string]*Ruler{}
		}
		origin := boundary{offset: s.base}
		s.rulers[measure.Name] = &Ruler{segment: s, measure: measure, saved: -1, built: positionIndex{origin: origin}, end: origin}
	}
	return s.rulers[measure.Name]
}

// covered returns how far the ruler has measured.
func (r *Ruler) covered() boundary {
	r.segment.mu.Lock()
	defer r.segment.mu.Unlock()
	if r.ofLines {
		return r.segment.content.end
	}
	return r.end
}

func (r *Ruler) around(passed func(boundary) bool) (before, after boundary, err error) {
	s := r.segment
	if r.ofLines {
		err = s.readIndex(&s.content.lines.index, func() { before, after = s.content.lines.around(s.content.end, passed) })
		return before, after, err
	}
	path := func() string { return s.positionsPath(r.measure.Name) }
	read := func() { before, after = r.built.around(r.end, passed) }
	if err = s.tryReadIndex(&r.built.index, path, read); errors.Is(err, errBadIndex) {
		if err = r.remeasure(); err == nil {
			err = s.tryReadIndex(&r.built.index, path, read)
		}
	}
	return before, after, err
}

// BytesBefore returns the size of the text of the records below offset.
func (r *Ruler) BytesBefore(ctx context.Context, offset int64) (int64, error) {
	if offset <= r.segment.base {
		return 0, nil
	}
	if !r.ofLines {
		if err := r.extend(ctx, offset); err != nil {
			return 0, err
		}
	}
	if end := r.covered(); offset >= end.offset {
		return end.bytes, nil
	}
	at, err := r.seek(ctx, func(m boundary) bool { return m.offset > offset }, func(m boundary) bool { return m.offset >= offset })
	return at.bytes, err
}

// RecordAt returns the offset of the record whose text holds the given byte, and
// where that text starts. The byte lies below an answer of BytesBefore.
func (r *Ruler) RecordAt(position int64) (offset, start int64, err error) {
	at, err := r.seek(context.Background(), func(m boundary) bool { return m.bytes > position }, nil)
	return at.offset, at.bytes, err
}

// seek returns the start of the first record or batch whose end satisfies passed. It stops
// early at a boundary that satisfies enough, so that damage beyond it causes no error.
func (r *Ruler) seek(ctx context.Context, passed, enough func(boundary) bool) (boundary, error) {
	at, next, err := r.around(passed)
	if err != nil {
		return at, err
	}
	scanner := r.segment.scanAt(at, followEnd)
	defer scanner.Close()
	var records batch.Reader
	var rec batch.Record
	for enough == nil || !enough(at) {
		b, err := scanner.Next(math.MaxInt64)
		if d := asDamage(err); d != nil {
			if at, err = r.resumeAfter(d, next); err != nil || passed(at) {
				return at, errors.Join(d, err)
			}
			scanner.moveTo(at)
			continue
		}
		if errors.Is(err, io.EOF) {
			err = fault.Damaged.Errorf("%s does not match its position index", r.segment.Path()).Remedy("%s", r.segment.mode.remedy)
		}
		if err != nil {
			return at, err
		}
		bytes := at.bytes
		if r.segment.folder.Hides(b) {
			if at = at.after(b, 0); passed(at) {
				break
			}
			continue
		}
		for records.Reset(b); records.Next(&rec); {
			size, err := r.measure.Of(ctx, &rec)
			if err != nil {
				return at, err
			}
			if passed(boundary{offset: rec.Offset + 1, bytes: bytes + size}) {
				return boundary{offset: rec.Offset, bytes: bytes}, nil
			}
			bytes += size
		}
		if err = records.Refusal(); err != nil {
			return at, err
		}
		if err = records.Err(); err != nil {
			bytes++
		}
		if at = at.after(b, bytes-at.bytes); passed(at) {
			if err != nil {
				return at, r.segment.locate(err)
			}
			break
		}
	}
	return at, nil
}

// resumeAfter returns the boundary that follows damage, by measuring back from the next one.
func (r *Ruler) resumeAfter(d *damage, next boundary) (boundary, error) {
	if d.resume.position >= next.position {
		return next, nil
	}
	resume := d.resume
	var size int64
	err := r.walk(context.Background(), resume, next.offset, func(from, to boundary, damaged bool) {
		if size += to.bytes - from.bytes; damaged {
			resume, size = to, 0
		}
	})
	resume.bytes = next.bytes - size
	return resume, err
}

// walk measures the batches from a boundary up to an offset, and tells visit of each.
func (r *Ruler) walk(ctx context.Context, at boundary, end int64, visit func(from, to boundary, damaged bool)) error {
	scanner := r.segment.scanAt(at, followEnd)
	defer scanner.Close()
	text := sizer{measure: r.measure}
	for ctx.Err() == nil {
		b, err := scanner.Next(end)
		var to boundary
		d := asDamage(err)
		switch {
		case d != nil:
			to = boundary{offset: d.resume.offset, position: d.resume.position, bytes: at.bytes + 1}
			scanner.moveTo(to)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case r.segment.folder.Hides(b):
			to = at.after(b, 0)
		default:
			size, err := text.size(ctx, b)
			if err != nil {
				return err
			}
			to = at.after(b, size)
		}
		visit(at, to, d != nil)
		at = to
	}
	return ctx.Err()
}
