package view

import (
	"context"
	"math"

	"topicfs/engine"
)

// StartOfLast returns where the last count visible records of a partition start.
func StartOfLast(ctx context.Context, p engine.Partition, count int64) (int64, error) {
	start, end, err := p.Bounds(ctx)
	if err != nil {
		return 0, err
	}
	// Gaps make offsets outnumber records, so look back in widening steps.
	for width := count; count > 0; width *= 2 {
		if end-start <= count {
			return start, nil
		}
		from := max(start, end-width)
		found, _, err := countRecords(ctx, p, from, end, math.MaxInt64)
		if err != nil {
			return 0, err
		}
		if found > count {
			_, next, err := countRecords(ctx, p, from, end, found-count)
			return next, err
		}
		end, count = from, count-found
	}
	return end, nil
}

// HasRecord reports whether a partition shows a record at an offset.
func HasRecord(ctx context.Context, p engine.Partition, offset int64) (bool, error) {
	start, stable, err := p.Bounds(ctx)
	if err != nil || offset < start || offset >= stable {
		return false, err
	}
	found, _, err := countRecords(ctx, p, offset, offset+1, 1)
	return found > 0, err
}

// countRecords counts up to limit of the records in [from, to), and returns the offset after them.
func countRecords(ctx context.Context, p engine.Partition, from, to, limit int64) (found, next int64, err error) {
	scan := func(ctx context.Context, from int64) (engine.Scanner, error) { return p.Stream(ctx, from, nil) }
	s := partReader{next: from, end: to, scan: scan}
	defer s.release()
	for ; found < limit; found++ {
		if err := s.load(ctx); isEOF(err) {
			break
		} else if err != nil {
			return 0, 0, err
		}
		s.take()
	}
	return found, s.next, nil
}
