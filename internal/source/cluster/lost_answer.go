package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// A broker recognizes a repeated batch by what it remembers of the producer. That memory expires by the
// timestamp of the producer's last record, so a producer of old records may be forgotten at once. If the answer
// to such a batch is lost, sending it again could store it twice. So it is first looked for in the log.

// forgettableAge is far below a day, Kafka's default for producer.id.expiration.ms.
const forgettableAge = 10 * time.Minute

// What a delivery's searchFrom may be in place of an offset.
const (
	noSearch    = -1 // the broker will remember the producer
	notAskedYet = -2
)

func (d *delivery) firstSearchFrom() int64 {
	if d.ExpectedEnd != nil {
		return *d.ExpectedEnd
	}
	oldest := time.Now().Add(-forgettableAge).UnixMilli()
	if slices.ContainsFunc(d.batches, func(b batch.Batch) bool { return b.MaxTimestamp() < oldest }) {
		return notAskedYet
	}
	return noSearch
}

// prepareSearches asks a leader once where the logs end, for the deliveries whose batches may have to be looked for.
// A delivery that gets no answer sends nothing in this try.
func (s *Source) prepareSearches(ctx context.Context, leader int32, deliveries []*delivery) {
	var partitions []*partition
	for _, d := range deliveries {
		if d.searchFrom == notAskedYet {
			partitions = append(partitions, d.partition)
		}
	}
	if len(partitions) == 0 {
		return
	}
	ends, err := s.listOffsets(ctx, s.broker(leader), partitions, atEnd, s.isolation())
	for _, d := range deliveries {
		switch end, answered := ends[d.partition.name()]; {
		case d.searchFrom != notAskedYet:
		case answered:
			d.searchFrom = end.Offset
		default:
			d.trouble = cmp.Or[error](err, errUnanswered)
		}
	}
}

// settleDoubt acknowledges the first batch if a try that got no answer has stored it.
// Where the log may not be read, the broker's memory has to do.
func (d *delivery) settleDoubt(ctx context.Context) error {
	if !d.inDoubt || d.searchFrom == noSearch {
		return nil
	}
	offset, found, err := d.partition.findBatch(ctx, d.batches[0], max(d.searchFrom, d.next))
	if found {
		d.acknowledge(offset)
	}
	if err != nil && (retriable(err) || ctx.Err() != nil || errors.Is(err, fault.Timeout)) {
		return transientError(err.Error())
	}
	return nil
}

func (p *partition) findBatch(ctx context.Context, sent batch.Batch, from int64) (offset int64, found bool, err error) {
	end, err := p.listOffset(ctx, atEnd, uncommitted)
	if err != nil || end.Offset <= from {
		return 0, false, err
	}
	scanner, err := p.Stream(ctx, from, nil)
	if err != nil {
		return 0, false, err
	}
	defer scanner.Close()
	for {
		switch b, err := scanner.Next(ctx, end.Offset); {
		case errors.Is(err, io.EOF):
			return 0, false, nil
		case err != nil:
			return 0, false, err
		case b.ProducerID() == sent.ProducerID() && b.ProducerEpoch() == sent.ProducerEpoch() && b.BaseSequence() == sent.BaseSequence():
			return b.BaseOffset(), true, nil
		}
	}
}
