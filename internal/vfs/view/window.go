package view

import (
	"cmp"
	"context"
	"io"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/source"
)

// Narrow cuts a part with a window down to the offsets that can hold its records. Usually every record
// between them lies in the window. The window is then dropped, so that the part reads as fast as any other.
func Narrow(ctx context.Context, part Part) (Part, error) {
	spans, err := part.Partition.Spans(ctx, part.From, part.To, part.Window)
	if err != nil || len(spans) == 0 {
		return Part{Number: part.Number, Partition: part.Partition, From: part.From, To: part.From}, err
	}
	part.From, part.To = spans[0].From, spans[len(spans)-1].To
	run := run{from: part.From, to: part.From}
	for i, span := range spans {
		if i > 0 && span.From > spans[i-1].To {
			run.add(spans[i-1].To, span.From, false)
		}
		if span.Whole {
			run.add(span.From, span.To, true)
		} else if err := run.addRecords(ctx, part, span); err != nil {
			return part, err
		}
		if run.broken {
			return part, nil
		}
	}
	return Part{Number: part.Number, Partition: part.Partition, From: run.from, To: run.to}, nil
}

// run is the first unbroken stretch of offsets whose records all lie in a window.
type run struct {
	from, to int64
	ended    bool // a record outside the window follows
	broken   bool // and after that comes another record inside
}

// add takes in the next offsets, whose records all lie inside the window or all outside.
func (r *run) add(from, to int64, inside bool) {
	switch {
	case !inside:
		r.ended = r.from < r.to
	case r.ended:
		r.broken = true
	case r.from == r.to:
		r.from, r.to = from, to
	default:
		r.to = to
	}
}

func (r *run) addRecords(ctx context.Context, part Part, span batch.Span) error {
	for rec, err := range source.Records(ctx, part.Partition, span.From, span.To) {
		if err != nil {
			return err
		}
		r.add(rec.Offset, rec.Offset+1, part.Window.Holds(rec.Timestamp))
		if r.broken {
			break
		}
	}
	return nil
}

// windowed is a partition that ends at an offset, and shows only the records that are stamped in a window.
type windowed struct {
	source.Reader
	window batch.Window
	end    int64
}

func (w windowed) Stream(ctx context.Context, from int64, wake chan<- struct{}) (source.Scanner, error) {
	spans, err := w.Spans(ctx, from, w.end, w.window)
	if err != nil {
		return nil, err
	}
	return &windowScanner{window: w.window, spans: spans, next: from, scan: scanExactly(w.Reader, wake)}, nil
}

// windowScanner reads only the spans, and takes the records outside the window out of their batches.
type windowScanner struct {
	window batch.Window
	spans  []batch.Span // those that are left
	next   int64
	scan   scanFunc

	inner   source.Scanner // nil, or its next batch holds the offset next
	records batch.Reader
	rest    batch.Batch // the batch that records is being read from, or nil
	builder batch.Builder
}

func (s *windowScanner) Next(ctx context.Context, end int64) (batch.Batch, error) {
	for s.findSpan() && s.next < end {
		if s.rest != nil {
			if b, err := s.filter(ctx); b != nil || err != nil {
				return b, err
			}
			continue
		}
		span := s.spans[0]
		var err error
		if s.inner == nil {
			if s.inner, err = s.scan(ctx, s.next); err != nil {
				s.inner = nil
				return nil, err
			}
		}
		b, err := s.inner.Next(ctx, min(end, span.To))
		if isEOF(err) && span.To <= end && len(s.spans) > 1 {
			s.moveTo(span.To)
			continue
		} else if err != nil {
			return nil, err
		}
		switch next := b.NextOffset(); {
		case span.Whole && b.BaseOffset() >= span.From && next <= span.To:
			s.next = next
			return b, nil
		case b.MaxTimestamp() < s.window.From:
			s.next = next
		default:
			s.rest = b
			s.records.Reset(b)
		}
	}
	if len(s.spans) == 0 {
		s.Close() // to free its buffers now, since a merge does not close a scanner that has ended
	}
	return nil, io.EOF
}

// findSpan moves on to the first offset that a span holds, and reports whether there is any.
func (s *windowScanner) findSpan() bool {
	for len(s.spans) > 0 && s.spans[0].To <= s.next {
		s.spans = s.spans[1:]
	}
	if len(s.spans) > 0 && s.spans[0].From > s.next {
		s.moveTo(s.spans[0].From)
	}
	return len(s.spans) > 0
}

func (s *windowScanner) moveTo(offset int64) {
	if s.inner != nil {
		s.inner.Close()
	}
	s.records.Release(math.MaxInt)
	s.inner, s.rest, s.next = nil, nil, offset
}

// filter returns a batch of the next records of rest that lie in the window, or nil if none does.
// It takes a large batch in pieces, since its copy is not shared with other readers.
func (s *windowScanner) filter(ctx context.Context) (batch.Batch, error) {
	from := max(s.next, s.rest.BaseOffset())
	if s.builder.Cap() > budget.Uncharged {
		s.builder = batch.Builder{}
	}
	s.builder.Reset(batch.Shape{TargetBytes: math.MaxInt}, from)
	var rec batch.Record
	var refused error
	for refused == nil && s.builder.Len() < windowBytes {
		if !s.records.Next(&rec) {
			s.builder.SkipTo(s.rest.NextOffset())
			s.rest = nil
			break
		}
		if rec.Offset >= from && s.window.Holds(rec.Timestamp) {
			refused = s.add(ctx, &rec)
		}
	}
	if err := cmp.Or(refused, s.records.Err()); err != nil {
		s.moveTo(s.next) // so that the next call meets the same batch
		return nil, err
	}
	s.next = s.builder.NextOffset()
	if s.builder.Len() == 0 {
		return nil, nil
	}
	return s.builder.Finish().Data, nil
}

// add copies a record. A large batch is charged once however many readers share it,
// so each reader's large copy must be charged to the budget too.
func (s *windowScanner) add(ctx context.Context, rec *batch.Record) error {
	if size := batch.CopyBytes(rec); size > budget.Uncharged && s.records.Shares() {
		buffer, err := budget.Stored.Make(ctx, s.builder.Len()+batch.HeaderBytes+size)
		if err != nil {
			return err
		}
		s.builder.MoveTo(buffer)
	}
	s.builder.SkipTo(rec.Offset)
	s.builder.Add(rec)
	return nil
}

// FetchedBytes is what the scanner holds beside the batch that it has given out.
func (s *windowScanner) FetchedBytes() int {
	return len(s.rest) + s.records.BufferBytes() + fetchedBytes(s.inner)
}

func (s *windowScanner) Close() {
	s.moveTo(s.next)
	s.records, s.builder = batch.Reader{}, batch.Builder{}
}
