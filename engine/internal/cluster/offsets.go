package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"topicfs/engine/internal/backend"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// What ListOffsets takes in place of a timestamp.
const (
	atEnd     = -1
	atStart   = -2
	atLargest = -3
)

// The isolation levels.
const (
	uncommitted int8 = iota
	committed
)

func (s *Source) isolation() int8 {
	if s.opts.Settings.ReadCommitted {
		return committed
	}
	return uncommitted
}

type listedOffset = kmsg.ListOffsetsResponseTopicPartition

type partitionName struct {
	topic  string
	number int32
}

func (p *partition) name() partitionName { return partitionName{p.topic.name, p.number} }

// listOffsets asks a broker once where some partitions have a timestamp. It returns
// the answers that it got, beside the first error.
func (s *Source) listOffsets(ctx context.Context, broker kmsg.Requestor, partitions []*partition, timestamp int64, isolation int8) (map[partitionName]listedOffset, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel, req.TimeoutMillis = isolation, s.requestMillis()
	places := map[string]int{}
	for _, p := range partitions {
		place, seen := places[p.topic.name]
		if !seen {
			place, places[p.topic.name] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.topic.name})
		}
		req.Topics[place].Partitions = append(req.Topics[place].Partitions,
			kmsg.ListOffsetsRequestTopicPartition{Partition: p.number, CurrentLeaderEpoch: unknown, Timestamp: timestamp})
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	answers := make(map[partitionName]listedOffset, len(partitions))
	for _, t := range resp.Topics {
		for _, answer := range t.Partitions {
			if err = cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode)); answer.ErrorCode == 0 {
				answers[partitionName{t.Topic, answer.Partition}] = answer
			}
		}
	}
	if err == nil && len(answers) < len(partitions) {
		err = errUnanswered
	}
	return answers, err
}

func (p *partition) listOffset(ctx context.Context, timestamp int64, isolation int8) (answer listedOffset, err error) {
	err = p.onLeader(ctx, "find the offsets of", func(ctx context.Context, leader kmsg.Requestor) error {
		answers, err := p.topic.source.listOffsets(ctx, leader, []*partition{p}, timestamp, isolation)
		answer = answers[p.name()]
		return err
	})
	return answer, err
}

func (p *partition) StableEnd(ctx context.Context) (int64, error) {
	answer, err := p.listOffset(ctx, atEnd, p.topic.source.isolation())
	if err == nil {
		p.setEnd(answer.Offset)
	}
	return answer.Offset, err
}

// askBounds sends its two questions together, since a request can ask only one of a partition.
func (p *partition) askBounds(ctx context.Context) (*bounds, error) {
	asked := time.Now()
	var first listedOffset
	var firstErr error
	var both sync.WaitGroup
	both.Go(func() { first, firstErr = p.listOffset(ctx, atStart, uncommitted) })
	stable, err := p.StableEnd(ctx)
	if both.Wait(); err != nil || firstErr != nil {
		return nil, cmp.Or(err, firstErr)
	}
	return p.noteBounds(asked, first.Offset, stable), nil
}

func (p *partition) noteBounds(asked time.Time, start, stable int64) *bounds {
	b := &bounds{asked: asked, start: start, stable: max(stable, start)}
	p.bounds.Store(b)
	return b
}

func (p *partition) OffsetForTime(ctx context.Context, timestamp int64) (offset int64, found bool, err error) {
	// The end comes first, so that a miss passes over nothing that arrives in between.
	_, stable, err := p.Bounds(ctx)
	if err != nil {
		return 0, false, err
	}
	answer, err := p.listOffset(ctx, max(timestamp, 0), p.topic.source.isolation())
	if err != nil || answer.Offset < 0 {
		return stable, false, err
	}
	return answer.Offset, true, nil
}

func (p *partition) Status(ctx context.Context) (status backend.Status, err error) {
	var end, first, largest listedOffset
	var all errgroup.Group
	all.Go(func() error { return p.topic.confirm(ctx, propagationDelay) })
	all.Go(func() (err error) { status.StartOffset, status.StableOffset, err = p.Bounds(ctx); return err })
	all.Go(func() (err error) { end, err = p.listOffset(ctx, atEnd, uncommitted); return err })
	all.Go(func() (err error) { first, err = p.listOffset(ctx, 0, uncommitted); return err })
	all.Go(func() (err error) { status.Bytes, err = p.LogBytes(ctx); return err })
	all.Go(func() (err error) {
		// Brokers before Kafka 3.0 cannot say.
		if largest, err = p.listOffset(ctx, atLargest, uncommitted); errors.Is(err, fault.NotPermitted) {
			largest.Timestamp, err = batch.NoTimestamp, nil
		}
		return err
	})
	if err := all.Wait(); err != nil {
		return backend.Status{}, err
	}
	placed := p.placement.Load()
	status.Replication = &backend.Replication{Leader: placed.Leader, Replicas: slices.Clone(placed.Replicas), ISR: slices.Clone(placed.ISR)}
	status.Segments, status.EndOffset = unknown, max(end.Offset, status.StableOffset)
	status.FirstTimestamp, status.LastTimestamp = first.Timestamp, largest.Timestamp
	if status.StartOffset == status.EndOffset {
		status.FirstTimestamp, status.LastTimestamp = batch.NoTimestamp, batch.NoTimestamp
	}
	return status, nil
}
