package view

import (
	"cmp"
	"context"
	"io"
	"math"
	"sort"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/source"
)

// filtered is a partition that shows only the records which a filter picks, up to an offset that may be source.NoEnd.
type filtered struct {
	source.Reader
	filter batch.Filter
	end    int64
}

func (f filtered) Stream(ctx context.Context, from int64, wake chan<- struct{}) (source.Scanner, error) {
	_, known, err := f.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	spans, err := f.Spans(ctx, from, min(known, f.end), f.filter)
	if err != nil {
		return nil, err
	}
	spans = batch.AppendSpan(spans, batch.Span{From: max(known, from), To: f.end})
	return &filterScanner{filter: f.filter, spans: func() []batch.Span { return spans }, next: from, scan: scanExactly(f.Reader, wake)}, nil
}

// filterScanner reads only the spans, and takes the records that the filter does not pick out of their batches.
type filterScanner struct {
	filter batch.Filter
	spans  func() []batch.Span // they may grow at their end
	next   int64
	scan   scanFunc

	inner   source.Scanner // nil, or its next batch holds the offset next
	records batch.Reader
	rest    batch.Batch // the batch that records is being read from, or nil
	builder batch.Builder
}

func (s *filterScanner) Next(ctx context.Context, end int64) (batch.Batch, error) {
	for {
		spans := s.findSpan()
		switch {
		case len(spans) == 0:
			s.Close() // to free its buffers now, since a merge does not close a scanner that has ended
			return nil, io.EOF
		case s.next >= end:
			return nil, io.EOF
		case s.rest != nil:
			if b, err := s.pick(ctx); b != nil || err != nil {
				return b, err
			}
			continue
		}
		span := spans[0]
		var err error
		if s.inner == nil {
			if s.inner, err = s.scan(ctx, s.next); err != nil {
				s.inner = nil
				return nil, err
			}
		}
		b, err := s.inner.Next(ctx, min(end, span.To))
		if isEOF(err) && span.To <= end && len(spans) > 1 {
			s.moveTo(span.To)
			continue
		} else if err != nil {
			return nil, err
		}
		switch next := b.NextOffset(); {
		case span.Whole && b.BaseOffset() >= span.From && next <= span.To:
			s.next = next
			return b, nil
		case s.filter.Key == "" && b.MaxTimestamp() < s.filter.Window.From:
			s.next = next
		default:
			s.rest = b
			s.records.Reset(b)
		}
	}
}

// findSpan moves on to the first offset that a span holds, and returns the spans from that one on.
func (s *filterScanner) findSpan() []batch.Span {
	spans := s.spans()
	spans = spans[sort.Search(len(spans), func(i int) bool { return spans[i].To > s.next }):]
	if len(spans) > 0 && spans[0].From > s.next {
		s.moveTo(spans[0].From)
	}
	return spans
}

func (s *filterScanner) moveTo(offset int64) {
	if s.inner != nil {
		s.inner.Close()
	}
	s.records.Release(math.MaxInt)
	s.inner, s.rest, s.next = nil, nil, offset
}

// pick returns a batch of the next records of rest that the filter picks, or nil if there are none.
// It takes a large batch in pieces, since its copy is not shared with other readers.
func (s *filterScanner) pick(ctx context.Context) (batch.Batch, error) {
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
		if rec.Offset >= from && s.filter.Picks(&rec) {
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
func (s *filterScanner) add(ctx context.Context, rec *batch.Record) error {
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
func (s *filterScanner) FetchedBytes() int {
	return len(s.rest) + s.records.BufferBytes() + fetchedBytes(s.inner)
}

func (s *filterScanner) Close() {
	s.moveTo(s.next)
	s.records, s.builder = batch.Reader{}, batch.Builder{}
}
