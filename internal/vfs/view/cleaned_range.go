package view

import (
	"context"
	"math"
	"slices"
	"sort"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

func errChanged() error {
	return fault.Stale.Errorf("cleaning changed these records, and the server that still had them was replaced").
		Remedy("open the file again")
}

// reopen opens a part so that its records have the positions that they had in the predecessor's file.
// anchors is places at which the part once ended, in order. Cleaning only removes records, so if the
// text from an anchor to the last one still has its old size, it also has its old bytes.
func reopen(ctx context.Context, part Part, measure batch.Measure, anchors []partEnd) (source.Range, error) {
	if len(anchors) == 0 {
		anchors = []partEnd{{location{offset: part.From}, math.MinInt64}}
	}
	origin, last := anchors[0], anchors[len(anchors)-1]
	r, err := part.Records().OpenRange(ctx, origin.offset, part.To, measure)
	if err != nil {
		return nil, err
	}
	end, _, err := r.Grow(ctx)
	if err == nil && (end < last.offset || r.Start() > last.offset) {
		err = errChanged()
	}
	var shift int64
	if err == nil {
		shift, err = r.PositionOf(ctx, last.offset)
		shift = last.position - shift
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	anchors = slices.DeleteFunc(anchors, func(a partEnd) bool { return a.offset < r.Start() })
	first := anchors[sort.Search(len(anchors)-1, func(i int) bool {
		position, err := r.PositionOf(ctx, anchors[i].offset)
		return err == nil && position+shift == anchors[i].position
	})]
	if first.position == 0 && shift == 0 && first.offset == origin.offset {
		return r, nil
	}
	return &cleanedRange{Range: r, first: first, shift: shift}, nil
}

// cleanedRange is a range of which only the records from first on are as they were.
type cleanedRange struct {
	source.Range
	first partEnd
	shift int64
}

func (r *cleanedRange) Current() bool { return false }

func (r *cleanedRange) Grow(ctx context.Context) (end, size int64, err error) {
	end, size, err = r.Range.Grow(ctx)
	return end, size + r.shift, err
}

func (r *cleanedRange) RecordAt(ctx context.Context, position int64) (offset, start int64, err error) {
	if position < r.first.position {
		return 0, 0, errChanged()
	}
	offset, start, err = r.Range.RecordAt(ctx, position-r.shift)
	return max(offset, r.first.offset), start + r.shift, err
}

func (r *cleanedRange) PositionOf(ctx context.Context, offset int64) (int64, error) {
	if offset < r.first.offset {
		return 0, errChanged()
	}
	position, err := r.Range.PositionOf(ctx, offset)
	return position + r.shift, err
}

func (r *cleanedRange) OffsetForTime(ctx context.Context, from, to, timestamp int64) (int64, error) {
	if from < r.first.offset && timestamp <= r.first.latest {
		return 0, errChanged() // the answer may be one of the records that are gone
	}
	return r.Range.OffsetForTime(ctx, max(from, r.first.offset), to, timestamp)
}

func (r *cleanedRange) TimestampBound() int64 { return max(r.Range.TimestampBound(), r.first.latest) }

func (r *cleanedRange) Scan(from int64) source.Scanner {
	if from < r.first.offset {
		return changedScanner{}
	}
	return r.Range.Scan(from)
}

type changedScanner struct{}

func (changedScanner) Next(context.Context, int64) (batch.Batch, error) { return nil, errChanged() }
func (changedScanner) Close()                                           {}
