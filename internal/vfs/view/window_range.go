package view

import (
	"context"
	"math"
	"sort"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// A mark is an offset with its position in the text, from which a search reads on.
// One is set after markTextBytes of text, or after markOffsets offsets if that comes first.
const markTextBytes, markOffsets = 32 << 10, 4096

// windowRange is the records of a range that are stamped in a window. It measures them
// once, when it is opened, since no position index knows which they are.
type windowRange struct {
	source.Range // it pins the segments
	window       batch.Window
	measure      batch.Measure
	spans        []batch.Span
	marks        []partEnd // the last is the end
}

func (w windowed) OpenRange(ctx context.Context, from, to int64, measure batch.Measure) (source.Range, error) {
	// A data folder knows the size of plain lines without reading them.
	pinned, err := w.Reader.OpenRange(ctx, from, to, batch.Lines())
	if err != nil {
		return nil, err
	}
	r := &windowRange{Range: pinned, window: w.window, measure: measure}
	end, _, err := pinned.Grow(ctx)
	if err == nil {
		r.spans, err = w.Spans(ctx, pinned.Start(), end, w.window)
	}
	if err == nil {
		err = r.mark(ctx, end)
	}
	if err != nil {
		pinned.Close()
		return nil, err
	}
	return r, nil
}

func (r *windowRange) mark(ctx context.Context, end int64) error {
	at := partEnd{location{offset: r.Start()}, math.MinInt64}
	r.marks = []partEnd{at}
	err := r.walk(ctx, at.offset, end, func(rec *batch.Record, size int64) bool {
		if last := r.marks[len(r.marks)-1]; at.position-last.position >= markTextBytes || rec.Offset-last.offset >= markOffsets {
			r.marks = append(r.marks, partEnd{location{rec.Offset, at.position}, at.latest})
		}
		at = partEnd{location{rec.Offset + 1, at.position + size}, max(at.latest, rec.Timestamp)}
		return true
	})
	r.marks = append(r.marks, at)
	return err
}

// walk visits the records in [from, to) with their sizes, until visit returns false.
func (r *windowRange) walk(ctx context.Context, from, to int64, visit func(rec *batch.Record, size int64) bool) error {
	s := partReader{next: from, end: to, scan: scanRange(r)}
	defer s.release()
	for ; ; s.take() {
		if err := s.load(ctx); isEOF(err) {
			return nil
		} else if err != nil {
			return err
		}
		if size, err := r.measure.Of(ctx, &s.rec); err != nil || !visit(&s.rec, size) {
			return err
		}
	}
}

func (r *windowRange) end() partEnd { return r.marks[len(r.marks)-1] }

// markBefore returns the last mark that has not passed a place, or else the first.
func (r *windowRange) markBefore(passed func(partEnd) bool) partEnd {
	return r.marks[max(sort.Search(len(r.marks), func(i int) bool { return passed(r.marks[i]) })-1, 0)]
}

// Grow adds nothing, but lets the pinned range notice that the log has been cleaned.
func (r *windowRange) Grow(ctx context.Context) (end, size int64, err error) {
	_, _, err = r.Range.Grow(ctx)
	return r.end().offset, r.end().position, err
}

func (r *windowRange) RecordAt(ctx context.Context, position int64) (offset, start int64, err error) {
	at := r.markBefore(func(m partEnd) bool { return m.position > position })
	offset, start = -1, at.position
	err = r.walk(ctx, at.offset, r.end().offset, func(rec *batch.Record, size int64) bool {
		if start+size > position {
			offset = rec.Offset
			return false
		}
		start += size
		return true
	})
	if err == nil && offset < 0 {
		err = fault.Invalid.Errorf("the position %d is past the end of the range", position)
	}
	return offset, start, err
}

func (r *windowRange) PositionOf(ctx context.Context, offset int64) (int64, error) {
	at := r.markBefore(func(m partEnd) bool { return m.offset > offset })
	err := r.walk(ctx, at.offset, min(offset, r.end().offset), func(_ *batch.Record, size int64) bool {
		at.position += size
		return true
	})
	return at.position, err
}

func (r *windowRange) OffsetForTime(ctx context.Context, from, to, timestamp int64) (int64, error) {
	at, found := r.markBefore(func(m partEnd) bool { return m.latest >= timestamp }), to
	err := r.walk(ctx, max(from, at.offset), min(to, r.end().offset), func(rec *batch.Record, _ int64) bool {
		if rec.Timestamp >= timestamp {
			found = rec.Offset
		}
		return found == to
	})
	return found, err
}

func (r *windowRange) TimestampBound() int64 { return max(r.end().latest, batch.NoTimestamp) }

func (r *windowRange) Scan(from int64) source.Scanner {
	first := sort.Search(len(r.spans), func(i int) bool { return r.spans[i].To > from })
	return &windowScanner{window: r.window, spans: r.spans[first:], next: from, scan: scanRange(r.Range)}
}
