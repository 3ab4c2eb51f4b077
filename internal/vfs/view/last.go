package view

import (
	"context"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/source"
)

// maxTimeLookups is how many partitions are asked for a timestamp's offset at once.
const maxTimeLookups = 16

// cut is an offset in each of some parts.
type cut []int64

// offsetsTo counts the offsets between c and a later cut. With gaps there are fewer records.
func (c cut) offsetsTo(later cut) (count int64) {
	for i := range c {
		count += later[i] - c[i]
	}
	return count
}

// MoveBack moves the parts' starts back by count records of their merged order. Among several parts
// it finds them by asking for the offsets of timestamps, so it reads little but those records.
func MoveBack(ctx context.Context, parts []Part, count int64) error {
	if count == 0 {
		return nil
	}
	start, end := make(cut, len(parts)), make(cut, len(parts))
	for i, part := range parts {
		first, _, err := part.Partition.Bounds(ctx)
		if err != nil {
			return err
		}
		start[i], end[i] = min(first, part.From), part.From
	}
	// Gaps make offsets outnumber records, so look back in widening steps.
	for width := count; count > 0 && start.offsetsTo(end) > 0; width += min(width, math.MaxInt64-width) {
		if start.offsetsTo(end) <= count {
			end = start
			break
		}
		from, err := cutBefore(ctx, parts, start, end, width)
		if err != nil {
			return err
		}
		found, _, err := skipMerged(ctx, parts, from, end, math.MaxInt64)
		if err == nil && found > count {
			_, from, err = skipMerged(ctx, parts, from, end, found-count)
		}
		if err != nil {
			return err
		}
		end, count = from, count-found
	}
	for i := range parts {
		parts[i].From = end[i]
	}
	return nil
}

// cutBefore returns the cut that lies width offsets before end in the merged order, or else start.
func cutBefore(ctx context.Context, parts []Part, start, end cut, width int64) (cut, error) {
	// Of the two timestamps' cuts, early has at least width offsets after it, and late has fewer.
	early, late := slices.Clone(start), slices.Clone(end)
	earlyTime, lateTime := int64(-1), int64(math.MaxInt64)
	// The last records are usually recent, so go back from now in widening steps, and then bisect.
	now, age := time.Now().UnixMilli()+1, int64(0)
	for len(parts) > 1 && lateTime-1 > earlyTime && early.offsetsTo(end) > width {
		probe := lateTime - (lateTime-1-earlyTime)/2 - 1
		if at := now - age; earlyTime < at && at < lateTime {
			probe, age = at, 16*age+16
		}
		at, err := cutAtTime(ctx, parts, early, late, probe)
		if err != nil {
			return nil, err
		}
		if at.offsetsTo(end) >= width {
			early, earlyTime = at, probe
		} else {
			late, lateTime = at, probe
		}
	}
	// What lies between them is in one part or has one timestamp, and so is in the order of the parts.
	excess := early.offsetsTo(end) - width
	for i := 0; i < len(parts) && excess > 0; i++ {
		step := min(excess, late[i]-early[i])
		early[i], excess = early[i]+step, excess-step
	}
	return early, nil
}

// cutAtTime returns where a timestamp starts between two cuts.
func cutAtTime(ctx context.Context, parts []Part, early, late cut, timestamp int64) (cut, error) {
	at := slices.Clone(early)
	var lookups errgroup.Group
	lookups.SetLimit(maxTimeLookups)
	for i, part := range parts {
		if early[i] < late[i] {
			lookups.Go(func() error {
				offset, _, err := part.Partition.OffsetForTime(ctx, timestamp)
				at[i] = min(max(offset, early[i]), late[i])
				return err
			})
		}
	}
	return at, lookups.Wait()
}

// skipMerged passes up to limit of the records between two cuts, and returns the cut after them.
func skipMerged(ctx context.Context, parts []Part, from, to cut, limit int64) (skipped int64, after cut, err error) {
	var m merger
	readers := make([]*partReader, len(parts))
	for i, part := range parts {
		scan := func(ctx context.Context, from int64) (source.Scanner, error) {
			return part.Partition.Stream(ctx, from, nil)
		}
		readers[i] = &partReader{rank: i, next: from[i], end: to[i], scan: scan}
		defer readers[i].release()
	}
	for m.waiting = slices.Clone(readers); skipped < limit; skipped++ {
		reader, err := m.earliest(ctx)
		if isEOF(err) {
			break
		} else if err != nil {
			return 0, nil, err
		}
		reader.take()
	}
	after = make(cut, len(parts))
	for i, reader := range readers {
		after[i] = reader.next
	}
	return skipped, after, nil
}
