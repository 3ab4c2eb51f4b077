package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
)

// What ListOffsets takes in place of a timestamp.
const (
	atEnd        = -1
	atStart      = -2
	atLargest    = -3
	atLocalStart = -4 // where the records begin that are not only in remote storage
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
func (s *Source) listOffsets(
	ctx context.Context, broker kmsg.Requestor, partitions []*partition, timestamp int64, isolation int8,
) (map[partitionName]listedOffset, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel, req.TimeoutMillis = isolation, s.requestMillis()
	for name, own := range groupBy(partitions, func(p *partition) string { return p.topic.name }) {
		wanted := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, p := range own {
			wanted.Partitions = append(wanted.Partitions,
				kmsg.ListOffsetsRequestTopicPartition{Partition: p.number, CurrentLeaderEpoch: p.placement.Load().epoch, Timestamp: timestamp})
		}
		req.Topics = append(req.Topics, wanted)
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	// An older broker takes these for times, and answers with its first record.
	if timestamp == atLargest && resp.Version < 7 || timestamp == atLocalStart && resp.Version < 8 {
		return nil, kerr.UnsupportedVersion
	}
	answers := make(map[partitionName]listedOffset, len(partitions))
	for _, t := range resp.Topics {
		for _, answer := range t.Partitions {
			if answer.ErrorCode == kerr.UnsupportedForMessageFormat.Code { // the format v0 has no timestamps
				answer.ErrorCode, answer.Offset, answer.Timestamp = 0, unknown, batch.NoTimestamp
			}
			err = cmp.Or(err, lacking(kerr.ErrorForCode(answer.ErrorCode), "Describe", t.Topic))
			if answer.ErrorCode == 0 {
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
	asked := time.Now()
	answer, err := p.listOffset(ctx, atEnd, p.topic.source.isolation())
	if err == nil {
		p.setEnd(answer.Offset, asked)
	}
	return answer.Offset, err
}

func (p *partition) OffsetForTime(ctx context.Context, timestamp int64) (offset int64, found bool, err error) {
	// A miss returns the end. That is asked for first, or it could lie past a matching record that has just arrived.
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

// Spans cannot leave anything out, since Kafka indexes only the largest timestamps.
func (p *partition) Spans(_ context.Context, from, to int64, _ batch.Filter) ([]batch.Span, error) {
	return batch.AppendSpan(nil, batch.Span{From: from, To: to}), nil
}
