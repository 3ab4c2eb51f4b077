package cluster

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// requestBytes keeps a request for many partitions well under a broker's socket.request.max.bytes.
const requestBytes = 16 << 20

// delivery is one partition's part of an Append.
type delivery struct {
	*source.Write
	partition *partition
	sequence  *sequence
	batches   []batch.Batch // that are yet to be acknowledged
	next      int64         // the offset after the last that was
	// inDoubt says that the first of the batches may have been stored.
	inDoubt    bool
	searchFrom int64 // the offset from which on such a batch is looked for, noSearch or notAskedYet
	trouble    error // of the last try
}

func (d *delivery) finished() bool { return len(d.batches) == 0 || d.Err != nil }

// Append sends the batches as they were encoded, with one request at a time to each leader.
func (t *topic) Append(ctx context.Context, writes []source.Write, opts source.AppendOptions) {
	s := t.source
	var p *producer
	err := cmp.Or(t.alive(), ctx.Err())
	if err == nil {
		p, err = t.producerFor(ctx, writes, opts)
	}
	if err != nil {
		for i := range writes {
			writes[i].Err = err
		}
		return
	}
	deliveries := make([]*delivery, len(writes))
	for i := range writes {
		d := &delivery{Write: &writes[i], partition: t.partition(writes[i].Partition)}
		d.sequence, d.batches = p.sequenceOf(d.partition), splitSet(d.Batches)
		d.searchFrom = d.firstSearchFrom()
		deliveries[i] = d
	}
	defer s.returnProducer(p, deliveries)

	bounded, cancel := withGrace(ctx, s.config.WriteTimeout)
	defer cancel()
	err = s.retry(bounded, t.guarded(func(ctx context.Context) error { return t.deliverAll(ctx, p, deliveries) }))
	touched := slices.ContainsFunc(deliveries, func(d *delivery) bool { return d.Stored > 0 || d.inDoubt })
	for _, d := range deliveries {
		if !d.finished() {
			d.Err = t.explain(ctx, d, err, touched)
		}
		if d.Err != nil && d.inDoubt {
			d.sequence.restart()
		}
	}
}

func splitSet(set *batch.Set) (batches []batch.Batch) {
	for _, b := range set.All() {
		batches = append(batches, b)
	}
	return batches
}

// explain says why a delivery was given up, and whether its records may be in the log.
func (t *topic) explain(ctx context.Context, d *delivery, err error, touched bool) error {
	s, what := t.source, "append to "+d.partition.Path()
	if !retriable(err) {
		return s.refusal(what, err)
	}
	if ctx.Err() != nil && !touched {
		return ctx.Err()
	}
	outcome := "it was not stored"
	if d.inDoubt {
		outcome = "it may have been stored, so a retry may repeat it"
	} else if touched {
		outcome = "some of it was stored, so a retry may repeat that"
	}
	if touched && d.ExpectedEnd != nil { // its retry repeats nothing
		outcome = "it may have been stored"
	}
	return fault.Timeout.Errorf("the cluster did not acknowledge a write to %s %s; %s: %v",
		d.partition.Path(), waited(ctx, s.config.WriteTimeout), outcome, err).Remedy("%s", timeoutRemedy(err, "delivery.timeout.ms"))
}

// deliverAll sends each delivery's batches to its present leader, until they are all stored or one fails.
func (t *topic) deliverAll(ctx context.Context, p *producer, deliveries []*delivery) error {
	open := slices.DeleteFunc(slices.Clone(deliveries), (*delivery).finished)
	var all sync.WaitGroup
	leaders := groupBy(open, func(d *delivery) int32 { return d.partition.leader() })
	for leader, own := range leaders {
		if len(leaders) == 1 {
			t.deliverTo(ctx, leader, p, own)
		} else {
			all.Go(func() { t.deliverTo(ctx, leader, p, own) })
		}
	}
	all.Wait()
	for _, d := range open {
		if !d.finished() {
			return d.trouble
		}
	}
	return nil
}

func (t *topic) deliverTo(ctx context.Context, leader int32, p *producer, open []*delivery) {
	for _, d := range open {
		d.trouble = d.settleDoubt(ctx)
	}
	t.source.prepareSearches(ctx, leader, open)
	waits := func(d *delivery) bool { return d.finished() || d.trouble != nil }
	for open = slices.DeleteFunc(open, waits); len(open) > 0; open = slices.DeleteFunc(open, waits) {
		count, bytes := 0, 0
		for ; count < len(open) && bytes < requestBytes; count++ {
			bytes += len(open[count].batches[0])
		}
		sent := open[:count]
		answers, err := t.produce(ctx, leader, p, sent)
		for _, d := range sent {
			if answer := answers[d.partition.number]; answer != nil {
				d.trouble = d.take(answer)
			} else {
				d.trouble = cmp.Or[error](err, errUnanswered)
				d.inDoubt = d.inDoubt || leader >= 0 && !neverConnected(err)
			}
			if d.trouble != nil && !retriable(d.trouble) {
				d.Err = t.source.refusal("append to "+d.partition.Path(), lacking(d.trouble, "Write", t.name))
			}
		}
	}
}

func neverConnected(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

type produceAnswer = kmsg.ProduceResponseTopicPartition

// produce sends the first batch of each delivery, once.
func (t *topic) produce(ctx context.Context, leader int32, p *producer, deliveries []*delivery) (map[int32]*produceAnswer, error) {
	records := kmsg.ProduceRequestTopic{Topic: t.name, TopicID: t.id}
	for _, d := range deliveries {
		d.batches[0].SignAs(p.id, d.sequence.epoch, d.sequence.next)
		records.Partitions = append(records.Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: d.partition.number, Records: d.batches[0]})
	}
	req := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: t.source.requestMillis(), Topics: []kmsg.ProduceRequestTopic{records}}
	resp, err := ask(ctx, t.source.broker(leader), req)
	answers := make(map[int32]*produceAnswer, len(deliveries))
	for _, answered := range resp.Topics {
		for i := range answered.Partitions {
			answers[answered.Partitions[i].Partition] = &answered.Partitions[i]
		}
	}
	return answers, err
}

// take applies the answer about the first batch. It returns nil if the next batch can be sent at once.
func (d *delivery) take(answer *produceAnswer) error {
	err := brokerError(answer.ErrorCode, answer.ErrorMessage)
	switch kerr.TypedErrorForCode(answer.ErrorCode) {
	case nil, kerr.DuplicateSequenceNumber:
		d.acknowledge(answer.BaseOffset)
		return nil
	case kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch:
		if d.ExpectedEnd != nil { // in a new epoch the broker would take any sequence
			return fault.Exists.Errorf("%s does not end where it did: %w", d.partition.Path(), err)
		}
		// The leader has forgotten the producer. So it has not stored this batch, and a new epoch cannot repeat it.
		d.sequence.restart()
		return transientError(err.Error())
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		if d.batches[0].Count() > 1 && !d.inDoubt {
			return d.halve()
		}
	case kerr.NotEnoughReplicas, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID:
	default:
		// Even "not the leader" may come after the batch was written.
		d.inDoubt = d.inDoubt || retriable(err)
	}
	return err
}

func (d *delivery) acknowledge(offset int64) {
	count := d.batches[0].Count()
	if d.ExpectedEnd != nil && offset != *d.ExpectedEnd+int64(d.Stored) {
		d.Err = fault.Exists.Errorf("%s has another writer: records meant for offset %d got %d",
			d.partition.Path(), *d.ExpectedEnd+int64(d.Stored), offset)
	}
	if d.Stored == 0 {
		d.FirstOffset = offset
	} else if offset != d.next {
		if d.Jumps == nil {
			d.Jumps = map[int64]int64{}
		}
		d.Jumps[d.next] = offset
	}
	d.Stored += count
	d.next, d.batches, d.inDoubt = offset+int64(count), d.batches[1:], false
	d.sequence.advance(count)
	d.partition.noteAppend(d.next)
}

// halve splits a batch that the broker finds too large. That happens if its limit was just lowered, or if we may not read its settings.
func (d *delivery) halve() error {
	whole := d.batches[0]
	var records batch.Reader
	var rec batch.Record
	var halves []batch.Batch
	records.Reset(whole)
	for _, count := range []int{whole.Count() / 2, whole.Count() - whole.Count()/2} {
		var builder batch.Builder
		builder.Reset(batch.Shape{Codec: whole.Codec(), TargetBytes: batch.MaxBytes}, 0)
		for ; count > 0 && records.Next(&rec); count-- {
			builder.Add(&rec)
		}
		halves = append(halves, splitSet(builder.Finish())...)
	}
	d.batches = append(halves, d.batches[1:]...)
	return records.Err()
}
