package view

import (
	"context"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

// Narrow cuts a part with a window down to the offsets that can hold its records. Usually every record
// between them lies in the window. The window is then dropped, so that the part reads as fast as any other.
func Narrow(ctx context.Context, part Part) (Part, error) {
	spans, err := part.Partition.Spans(ctx, part.From, part.To, part.Filter)
	if err != nil || len(spans) == 0 {
		return Part{Topic: part.Topic, Number: part.Number, Partition: part.Partition, From: part.From, To: part.From}, err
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
	return Part{Topic: part.Topic, Number: part.Number, Partition: part.Partition, From: run.from, To: run.to}, nil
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
		r.add(rec.Offset, rec.Offset+1, part.Filter.Picks(rec))
		if r.broken {
			break
		}
	}
	return nil
}
