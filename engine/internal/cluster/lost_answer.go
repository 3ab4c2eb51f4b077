package cluster

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// A broker tells a repeated batch by its memory of the producer, which it ages by the timestamp of
// the producer's last record. So it may forget at once a producer that writes old records, and would
// store a batch twice if the answer to the first was lost. Such a batch is first looked for in the log.

// forgettableAge is far below a day, Kafka's default for producer.id.expiration.ms.
const forgettableAge = 10 * time.Minute

// noSearch is the searchFrom of a delivery whose producer the broker will remember.
const noSearch = -1

// prepareSearch notes where the log ends before a delivery's first batch is sent, if it may have to be looked for.
func (d *delivery) prepareSearch(ctx context.Context) {
	oldest := time.Now().Add(-forgettableAge).UnixMilli()
	if d.searchFrom = noSearch; slices.ContainsFunc(d.batches, func(b batch.Batch) bool { return b.MaxTimestamp() < oldest }) {
		// If the cluster is away, the write's own tries wait for it, and say so.
		bounded, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if _, end, err := d.partition.Bounds(bounded); err == nil {
			d.searchFrom = end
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
