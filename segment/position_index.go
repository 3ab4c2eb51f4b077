package segment

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// PositionIndex maps a segment's offsets to positions in rendered text, and
// back. Its origin is arbitrary, so use only differences. It is safe for concurrent use.
//
// For plain lines it reads the index that appends keep up. For other measures it
// builds one as far as it is asked; there, a damaged stretch counts as one byte.
type PositionIndex struct {
	segment *Segment
	measure batch.Measure
	ofLines bool

	loading  sync.Once           // looks for the file of an earlier run
	building *semaphore.Weighted // a lock that one who waits for the archive can give up
	saved    int64               // how far that file covers, as a position
	// The segment's mu guards these.
	built boundaryIndex
	end   boundary
}

// PositionIndex returns a position index for the offsets starting at from. Where the shared one
// would have to read far to get there, it returns one that starts there.
func (s *Segment) PositionIndex(ctx context.Context, measure batch.Measure, from int64) (*PositionIndex, error) {
	const farBytes = 1 << 20
	if measure.Name == batch.Lines().Name && s.mode.lineIndex {
		return &PositionIndex{segment: s, measure: measure, ofLines: true}, nil
	}
	shared := s.sharedPositionIndex(measure)
	shared.loading.Do(shared.load)
	covered := shared.covered()
	if from <= covered.offset {
		return shared, nil
	}
	origin, err := s.mode.boundaryBefore(s, ctx, from)
	if err != nil || origin.position-covered.position < farBytes {
		return shared, err
	}
	return s.newPositionIndex(measure, origin), nil
}

func (s *Segment) newPositionIndex(measure batch.Measure, origin boundary) *PositionIndex {
	return &PositionIndex{
		segment: s, measure: measure, building: semaphore.NewWeighted(1),
		built: boundaryIndex{index: index{name: measure.Name}, origin: origin}, end: origin,
	}
}

// boundaryFromOffsetIndex returns a place to measure from that is not far before offset.
// Where batches may skip offsets, the boundary's offset need only be a lower bound.
func (s *Segment) boundaryFromOffsetIndex(_ context.Context, offset int64) (boundary, error) {
	scanner := s.Scan(offset)
	defer scanner.Close()
	err := scanner.place()
	return boundary{offset: s.base, position: scanner.position}, err
}

func (s *Segment) boundaryFromLineIndex(ctx context.Context, offset int64) (boundary, error) {
	before, _, err := s.linesAround(ctx, func(m boundary) bool { return m.offset > offset })
	before.bytes = 0
	return before, err
}

// OffsetNear returns the offset of a batch that starts shortly before a position in the file.
func (s *Segment) OffsetNear(ctx context.Context, position int64) (int64, error) {
	before, _, err := s.linesAround(ctx, func(m boundary) bool { return m.position > position })
	return before.offset, err
}

// linesAround searches the index of plain lines, which appends keep up.
func (s *Segment) linesAround(ctx context.Context, passed func(boundary) bool) (before, after boundary, err error) {
	passedShown := func(m boundary) bool { return passed(s.shown(m)) }
	err = s.readIndex(&s.content.lines.index, func() {
		before, after = s.content.lines.around(s.content.end, passedShown)
		before, after = s.shown(before), s.shown(after)
	})
	if !errors.Is(err, errArchived) {
		return before, after, err
	}
	before, after, err = s.blockAround(ctx, passedShown)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown(before), s.shown(after), err
}

func (s *Segment) sharedPositionIndex(measure batch.Measure) *PositionIndex {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.positionIndexes[measure.Name] == nil {
		if s.positionIndexes == nil {
			s.positionIndexes = map[string]*PositionIndex{}
		}
		s.positionIndexes[measure.Name] = s.newPositionIndex(measure, boundary{offset: s.base})
	}
	return s.positionIndexes[measure.Name]
}

// covered returns how far the index has measured.
func (p *PositionIndex) covered() boundary {
	p.segment.mu.Lock()
	defer p.segment.mu.Unlock()
	if p.ofLines {
		return p.segment.shown(p.segment.content.end)
	}
	return p.end
}

func (p *PositionIndex) around(ctx context.Context, passed func(boundary) bool) (before, after boundary, err error) {
	s := p.segment
	if p.ofLines {
		return s.linesAround(ctx, passed)
	}
	read := func() { before, after = p.built.around(p.end, passed) }
	if err = s.tryRead(&p.built.index, read); errors.Is(err, errBadIndex) {
		if err = p.remeasure(ctx); err == nil {
			err = s.tryRead(&p.built.index, read)
		}
	}
	return before, after, err
}

// BytesBefore returns the size of the text of the records below offset.
func (p *PositionIndex) BytesBefore(ctx context.Context, offset int64) (int64, error) {
	if offset <= p.segment.base {
		return 0, nil
	}
	if err := p.extend(ctx, offset); err != nil {
		return 0, err
	}
	if end := p.covered(); offset >= end.offset {
		return end.bytes, nil
	}
	at, err := p.seek(ctx, func(m boundary) bool { return m.offset > offset }, func(m boundary) bool { return m.offset >= offset })
	return at.bytes, err
}

// RecordAt returns the offset of the record whose text holds the given byte, and
// where that text starts. The byte lies below an answer of BytesBefore.
func (p *PositionIndex) RecordAt(ctx context.Context, position int64) (offset, start int64, err error) {
	at, err := p.seek(ctx, func(m boundary) bool { return m.bytes > position }, nil)
	return at.offset, at.bytes, err
}

// seek returns the start of the first record or batch whose end satisfies passed. It stops
// early at a boundary that satisfies enough, so that damage beyond it causes no error.
func (p *PositionIndex) seek(ctx context.Context, passed, enough func(boundary) bool) (boundary, error) {
	at, next, err := p.around(ctx, passed)
	if err != nil {
		return at, err
	}
	scanner := p.segment.scanAt(at, followEnd)
	defer scanner.Close()
	var records batch.Reader
	var rec batch.Record
	for enough == nil || !enough(at) {
		b, err := scanner.Next(ctx, math.MaxInt64)
		if d := asDamage(err); d != nil {
			if at, err = p.resumeAfter(ctx, d, next); err != nil || passed(at) {
				return at, errors.Join(d, err)
			}
			scanner.moveTo(at)
			continue
		}
		if errors.Is(err, io.EOF) {
			err = fault.Damaged.Errorf("%s does not match its position index", p.segment.Path()).Remedy("%s", p.segment.mode.remedy)
		}
		if err != nil {
			return at, err
		}
		bytes := at.bytes
		if p.segment.Hides(b) {
			if at = at.after(b, 0); passed(at) {
				break
			}
			continue
		}
		for records.Reset(b); records.Next(&rec); {
			size, err := p.measure.Of(ctx, &rec)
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
				return at, p.segment.locate(err)
			}
			break
		}
	}
	return at, nil
}

// resumeAfter returns the boundary that follows damage, by measuring back from the next one.
func (p *PositionIndex) resumeAfter(ctx context.Context, d *damage, next boundary) (boundary, error) {
	if d.resume.position >= next.position {
		return next, nil
	}
	resume := d.resume
	var size int64
	err := p.walk(ctx, resume, next.offset, func(from, to boundary, damaged bool) {
		size += to.bytes - from.bytes
		if damaged {
			resume, size = to, 0
		}
	})
	resume.bytes = next.bytes - size
	return resume, err
}

// walk measures the batches from a boundary up to an offset, and tells visit of each.
func (p *PositionIndex) walk(ctx context.Context, at boundary, end int64, visit func(from, to boundary, damaged bool)) error {
	var records batch.Reader
	var rec batch.Record
	scanner := p.segment.scanAt(at, followEnd)
	for b, err := range scanner.All(ctx, end) {
		var size int64
		damaged := IsDamage(err)
		if damaged {
			size, err = 1, nil
		} else if err == nil && !p.segment.Hides(b) {
			records.Reset(b)
			size, err = p.textBytes(ctx, &records, &rec)
		}
		if err != nil {
			return err
		}
		to := boundary{offset: scanner.offset, position: scanner.position, bytes: at.bytes + size}
		visit(at, to, damaged)
		at = to
	}
	return nil
}

// textBytes counts what cannot be decoded as one byte, so that a reader reaches it and gets the error.
func (p *PositionIndex) textBytes(ctx context.Context, records *batch.Reader, rec *batch.Record) (size int64, err error) {
	for records.Next(rec) {
		bytes, err := p.measure.Of(ctx, rec)
		if err != nil {
			return 0, err
		}
		size += bytes
	}
	if records.Err() != nil {
		size++
	}
	return size, records.Refusal()
}
