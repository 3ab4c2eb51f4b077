package broker

import (
	"context"
	"errors"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/partition"
	"topicfs/segment"
)

// replay follows one of Kafka's internal logs, control batches and all, so that
// what the broker keeps in memory can be built again. It serves one goroutine.
type replay struct {
	pool   *segment.Pool
	report func(error)

	dir     string
	log     *partition.Log
	segment *segment.Segment // the last one that was read
	next    int64
}

// refresh looks at the folder, and reports whether the replay starts again: at first, and
// when the broker has truncated or cleaned what was being read, which may have dropped tombstones.
func (r *replay) refresh(root *root, folder string) (restarted bool, err error) {
	dir := root.pathOf(folder)
	if r.log != nil && dir == r.dir {
		err = r.log.Refresh(root.checkpoints(folder))
		if err == nil && r.segment != nil && r.log.SegmentAt(r.segment.Base()) == r.segment {
			return false, nil
		}
		if err != nil && !errors.Is(err, fault.Stale) {
			return false, err
		}
	}
	r.close()
	r.dir, r.segment, r.next = dir, nil, 0
	opts := partition.BrokerOptions{Pool: r.pool, Warn: r.report, ReadUncommitted: true}
	r.log, err = partition.OpenBroker(dir, opts, root.checkpoints(folder))
	return true, err
}

// run visits the batches that it has not yet. It reports damage, and goes on.
func (r *replay) run(ctx context.Context, visit func(batch.Batch) error) error {
	start, end := r.log.Bounds()
	for r.next = max(r.next, start); ; {
		before := r.next
		r.segment = r.log.SegmentAt(r.next)
		scanner := r.segment.Scan(r.next)
		for b, err := range scanner.All(ctx, math.MaxInt64) {
			r.next = scanner.Offset()
			if err == nil {
				err = visit(b)
			} else if !segment.IsDamage(err) {
				return err
			}
			if err != nil {
				r.report(err)
			}
		}
		r.next = scanner.Offset() // past a hole at the segment's end
		if r.next >= end || r.next == before {
			return nil
		}
	}
}

func (r *replay) close() {
	if r.log != nil {
		r.log.Discard(fault.Closed.Errorf("%s has been closed", r.dir))
		r.log = nil
	}
}

// eachRecord visits all of a batch's records, and returns the first error.
func eachRecord(b batch.Batch, visit func(*batch.Record) error) (first error) {
	var records batch.Reader
	var rec batch.Record
	for records.Reset(b); records.Next(&rec); {
		if err := visit(&rec); err != nil && first == nil {
			first = fault.Damaged.Errorf("the record at offset %d cannot be decoded: %w", rec.Offset, err)
		}
	}
	return errors.Join(first, records.Err())
}
