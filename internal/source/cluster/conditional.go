package cluster

import (
	"cmp"
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// NewProducerID implements source.ConditionalAppender.
func (t *topic) NewProducerID(ctx context.Context) (int64, error) {
	p, err := t.newProducer(ctx)
	if err != nil {
		return 0, err
	}
	return p.id, nil
}

// appendAt is Append for a write with an ExpectedEnd. Kafka has no conditional append, but it stores a
// producer's batch only if its sequence follows the last. With offsets as sequences, a request that a
// killed process left on its way, or that is not yet replicated, and its repetition cannot both be stored.
func (t *topic) appendAt(ctx context.Context, producerID int64, w *source.Write) error {
	end := *w.ExpectedEnd
	d := &delivery{
		Write: w, partition: t.partition(w.Partition), batches: splitSet(w.Batches), searchFrom: end,
		sequence: &sequence{next: int32(end & math.MaxInt32)},
	}
	for len(d.batches) > 0 {
		expected, stored := end+int64(d.Stored), d.Stored
		err := t.change(ctx, "append to "+d.partition.Path(), func(ctx context.Context) error {
			return t.produceInSequence(ctx, &producer{id: producerID}, d)
		})
		if err != nil {
			return err
		}
		if first := d.next - int64(d.Stored-stored); d.Stored > stored && first != expected {
			return fault.Exists.Errorf("%s has another writer: records meant for offset %d got %d", d.partition.Path(), expected, first)
		}
	}
	return nil
}

// produceInSequence never starts a new epoch, in which the broker would take any sequence.
func (t *topic) produceInSequence(ctx context.Context, p *producer, d *delivery) error {
	stored := d.Stored
	if err := d.settleDoubt(ctx); err != nil || d.Stored > stored {
		return err
	}
	answers, err := t.produce(ctx, d.partition.leader(), p, []*delivery{d})
	answer := answers[d.partition.number]
	if answer == nil {
		d.inDoubt = true
		return cmp.Or[error](err, errUnanswered)
	}
	switch refusal := kerr.TypedErrorForCode(answer.ErrorCode); refusal {
	case kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch:
		return fault.Exists.Errorf("%s does not end where it did: %w", d.partition.Path(), refusal)
	}
	return lacking(d.take(answer), "Write", t.name)
}
