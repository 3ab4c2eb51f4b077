package view

import (
	"context"
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// A mark is an offset with its position in the text, from which a search reads on.
// One is set after markTextBytes of text, or after markOffsets offsets if that comes first.
const markTextBytes, markOffsets = 32 << 10, 4096

// filteredRange is the records of a range that a filter picks. It reads them to measure them, since no position index knows which they are.
type filteredRange struct {
	source.Range // it pins the segments
	partition    filtered
	measure      batch.Measure

	growing sync.Mutex
	found   atomic.Pointer[found]
}

// found is what a filteredRange has measured. It never changes.
type found struct {
	spans []batch.Span
	marks []partEnd
	end   partEnd
}

func (f filtered) OpenRange(ctx context.Context, from, to int64, measure batch.Measure) (source.Range, error) {
	// A data folder knows the size of plain lines without reading them.
	pinned, err := f.Reader.OpenRange(ctx, from, to, batch.Lines())
	if err != nil {
		return nil, err
	}
	r, start := &filteredRange{Range: pinned, partition: f, measure: measure}, partEnd{location{offset: pinned.Start()}, math.MinInt64}
	r.found.Store(&found{marks: []partEnd{start}, end: start})
	if _, _, err := r.Grow(ctx); err != nil {
		pinned.Close()
		return nil, err
	}
	return r, nil
}

func (r *filteredRange) Grow(ctx context.Context) (end, size int64, err error) {
	r.growing.Lock()
	defer r.growing.Unlock()
	now := r.found.Load()
	if end, _, err = r.Range.Grow(ctx); err == nil && end > now.end.offset {
		var grown *found
		if grown, err = r.measureTo(ctx, *now, end); err == nil {
			now = grown
			r.found.Store(now)
		}
	}
	return now.end.offset, now.end.position, err
}

func (r *filteredRange) measureTo(ctx context.Context, f found, end int64) (*found, error) {
	spans, err := r.partition.Spans(ctx, f.end.offset, end, r.partition.filter)
	if err != nil {
		return nil, err
	}
	hasRecords := false
	err = r.walkIn(ctx, func() []batch.Span { return spans }, f.end.offset, end, func(rec *batch.Record, size int64) bool {
		if last := f.marks[len(f.marks)-1]; f.end.position-last.position >= markTextBytes || rec.Offset-last.offset >= markOffsets {
			f.marks = append(f.marks, partEnd{location{rec.Offset, f.end.position}, f.end.latest})
		}
		f.end.position, f.end.latest, hasRecords = f.end.position+size, max(f.end.latest, rec.Timestamp), true
		return true
	})
	if f.end.offset = end; hasRecords {
		f.spans = joinSpans(f.spans, spans)
	}
	return &f, err
}

// joinSpans leaves earlier as it is, since readers may have it. Spans that lie close become one, so that a followed file does not gather one for each record.
func joinSpans(earlier, later []batch.Span) []batch.Span {
	last := len(earlier) - 1
	if last < 0 || later[0].From-earlier[last].To > markOffsets {
		return append(earlier, later...)
	}
	return slices.Concat(earlier[:last], []batch.Span{{From: earlier[last].From, To: later[0].To}}, later[1:])
}

func (r *filteredRange) spans() []batch.Span { return r.found.Load().spans }

// walk visits the records in [from, to) with their sizes, until visit returns false.
func (r *filteredRange) walk(ctx context.Context, from, to int64, visit func(rec *batch.Record, size int64) bool) error {
	return r.walkIn(ctx, r.spans, from, min(to, r.found.Load().end.offset), visit)
}

func (r *filteredRange) walkIn(ctx context.Context, spans func() []batch.Span, from, to int64, visit func(rec *batch.Record, size int64) bool) error {
	s := partReader{next: from, end: to, scan: func(_ context.Context, from int64) (source.Scanner, error) { return r.scanIn(spans, from), nil }}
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

// markBefore returns the last mark that has not passed a place, or else the first.
func (r *filteredRange) markBefore(passed func(partEnd) bool) partEnd {
	f := r.found.Load()
	if !passed(f.end) {
		return f.end
	}
	return f.marks[max(sort.Search(len(f.marks), func(i int) bool { return passed(f.marks[i]) })-1, 0)]
}

func (r *filteredRange) RecordAt(ctx context.Context, position int64) (offset, start int64, err error) {
	at := r.markBefore(func(m partEnd) bool { return m.position > position })
	offset, start = -1, at.position
	err = r.walk(ctx, at.offset, source.NoEnd, func(rec *batch.Record, size int64) bool {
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

func (r *filteredRange) PositionOf(ctx context.Context, offset int64) (int64, error) {
	at := r.markBefore(func(m partEnd) bool { return m.offset > offset })
	err := r.walk(ctx, at.offset, offset, func(_ *batch.Record, size int64) bool {
		at.position += size
		return true
	})
	return at.position, err
}

func (r *filteredRange) OffsetForTime(ctx context.Context, from, to, timestamp int64) (int64, error) {
	at, first := r.markBefore(func(m partEnd) bool { return m.latest >= timestamp }), to
	err := r.walk(ctx, max(from, at.offset), to, func(rec *batch.Record, _ int64) bool {
		if rec.Timestamp >= timestamp {
			first = rec.Offset
		}
		return first == to
	})
	return first, err
}

func (r *filteredRange) TimestampBound() int64 {
	return max(r.found.Load().end.latest, batch.NoTimestamp)
}

func (r *filteredRange) Scan(from int64) source.Scanner { return r.scanIn(r.spans, from) }

func (r *filteredRange) scanIn(spans func() []batch.Span, from int64) source.Scanner {
	return &filterScanner{filter: r.partition.filter, spans: spans, next: from, scan: scanRange(r.Range)}
}
