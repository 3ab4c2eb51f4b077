package engine

import (
	"cmp"
	"context"
	"fmt"

	"topicfs/internal/base/batch"
	"topicfs/internal/produce"
)

// Append stores records in one partition or, with AllPartitions, places each by its key
// and spreads those without one. It sets each record's Partition and Offset. Sync makes
// them durable.
//
// After an error, the records not known to be stored have an Offset of -1. A data folder
// stores all or none; it stores all and fails only if a sync that was due failed.
func (t *Topic) Append(ctx context.Context, partition int, records ...*Record) error {
	return t.appendRecords(ctx, partition, nil, records)
}

// AppendAt is Append only if the first record gets this offset. Otherwise it stores nothing,
// and fails with ErrExists. It needs one partition; a cluster refuses it with ErrNotPermitted.
func (t *Topic) AppendAt(ctx context.Context, partition int, offset int64, records ...*Record) error {
	return t.appendRecords(ctx, partition, &offset, records)
}

func (t *Topic) appendRecords(ctx context.Context, partition int, offset *int64, records []*Record) error {
	for _, r := range records {
		r.Offset = -1
	}
	// Receipts come in the records' order, and a partition stores its first records or all.
	next := 0
	receipt := func(partition int, offset int64) {
		for records[next].Partition != partition {
			next++
		}
		records[next].Offset = offset
		next++
	}
	producer, err := t.produce.NewProducer(partition, produce.Options{Receipt: receipt})
	if err == nil && offset != nil {
		err = producer.ExpectOffset(*offset)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	var rec batch.Record
	for i, r := range records {
		if err = r.encode(&rec); err == nil {
			r.Partition, err = producer.Add(&rec, AllPartitions)
		}
		if err != nil {
			return fmt.Errorf("record %d of %d: %w", i+1, len(records), err)
		}
	}
	_, err = producer.Flush(ctx)
	return err
}
