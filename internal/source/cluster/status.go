package cluster

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Status fails soon for an offline partition, and still says where its replicas are.
func (p *partition) Status(ctx context.Context) (status source.Status, err error) {
	err = p.unlessOffline(ctx, func(ctx context.Context) (err error) {
		status, err = p.askStatus(ctx)
		return err
	})
	if errors.Is(err, errOffline) {
		status = source.Status{
			StartOffset: unknown, EndOffset: unknown, StableOffset: unknown, Segments: unknown, Bytes: unknown,
			FirstTimestamp: batch.NoTimestamp, LastTimestamp: batch.NoTimestamp,
		}
	} else if err != nil {
		return source.Status{}, err
	}
	placed := p.placement.Load()
	status.Replication = &source.Replication{Leader: placed.Leader, Replicas: slices.Clone(placed.Replicas), ISR: slices.Clone(placed.ISR)}
	return status, err
}

func (p *partition) askStatus(ctx context.Context) (status source.Status, err error) {
	var end, first, largest listedOffset
	var all errgroup.Group
	all.Go(func() error { return p.topic.confirm(ctx, time.Now().Add(-propagationDelay)) })
	all.Go(func() (err error) { status.StartOffset, status.StableOffset, err = p.Bounds(ctx); return err })
	all.Go(func() (err error) { end, err = p.listOffset(ctx, atEnd, uncommitted); return err })
	all.Go(func() (err error) { first, err = p.listOffset(ctx, 0, uncommitted); return err })
	all.Go(func() (err error) { status.Bytes, err = p.LogBytes(ctx); return err })
	tooOld := false
	all.Go(func() (err error) {
		if largest, err = p.listOffset(ctx, atLargest, uncommitted); errors.Is(err, fault.NotPermitted) {
			tooOld, err = true, nil
		}
		return err
	})
	if err := all.Wait(); err != nil {
		return status, err
	}
	status.Segments, status.EndOffset = unknown, max(end.Offset, status.StableOffset)
	status.FirstTimestamp, status.LastTimestamp = first.Timestamp, largest.Timestamp
	switch {
	case status.StartOffset == status.EndOffset || first.Offset < 0:
		status.FirstTimestamp, status.LastTimestamp = batch.NoTimestamp, batch.NoTimestamp
	case tooOld:
		status.LastTimestamp, err = p.searchLargestTimestamp(ctx, first.Timestamp, status.StableOffset)
	}
	return status, err
}

// searchLargestTimestamp is for brokers before Kafka 3.0, which only tell the first record at or
// after a time. It starts from the last batch, so it mostly takes one question.
func (p *partition) searchLargestTimestamp(ctx context.Context, found, stable int64) (int64, error) {
	if c, err := p.fetchBatches(ctx, max(stable-1, 0), 1); err == nil && len(c.batches) > 0 { // else the search only takes longer
		found = max(found, c.batches[0].MaxTimestamp())
	}
	// No record is later than limit. The step doubles until it overshoots, and then halves what is left.
	for step, limit := int64(1), int64(math.MaxInt64); found < limit; {
		step = min(step, (limit-found-1)/2+1)
		answer, err := p.listOffset(ctx, found+step, uncommitted)
		switch {
		case err != nil:
			return 0, err
		case answer.Offset < 0:
			limit = found + step - 1
		default:
			found, step = max(answer.Timestamp, found+step), 2*min(step, math.MaxInt64/2)
		}
	}
	return found, nil
}
