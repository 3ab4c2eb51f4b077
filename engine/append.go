package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/source"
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
	producer, err := t.NewProducer(partition, func(partition int, offset int64) {
		for records[next].Partition != partition {
			next++
		}
		records[next].Offset = offset
		next++
	})
	if err == nil && offset != nil {
		err = producer.ExpectOffset(*offset)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	var rec batch.Record
	for i, r := range records {
		if err = r.encode(&rec); err == nil {
			r.Partition, err = producer.add(&rec, AllPartitions)
		}
		if err != nil {
			return fmt.Errorf("record %d of %d: %w", i+1, len(records), err)
		}
	}
	_, err = producer.Flush(ctx)
	return err
}

// appendBatches is the one path by which records reach a source. It fills in each
// write's outcome, and returns the number of records stored and the first error.
// The caller has checked the records, the partitions and any expected end.
func (t *Topic) appendBatches(ctx context.Context, writes []source.Write) (stored int, err error) {
	began, info := time.Now(), t.Info()
	// Nothing may be stored between the read and the write of a key's update.
	if (info.Settings.Compact || info.UnknownSettings) && ctx.Value(updating{}) == nil {
		keys := t.Keys()
		keys.writing.RLock()
		defer keys.writing.RUnlock()
	}
	if t.engine.Source().Traits().Remote {
		savestate.JournalOf(ctx).MarkInDoubt()
	}
	t.source.Append(ctx, writes)
	storedBytes := 0
	for _, w := range writes {
		stored += w.Stored
		if err = cmp.Or(err, w.Err); w.Err == nil && w.Stored > 0 {
			storedBytes += len(w.Batches.Data)
		}
	}
	t.engine.opts.Metrics.Appended(info.Name, stored, storedBytes, time.Since(began))
	return stored, err
}

// checkExpectedEnd returns any reason why an append cannot be conditional on this offset.
func (t *Topic) checkExpectedEnd(partition int, offset int64) error {
	if t.engine.Source().Traits().Remote {
		return fault.NotPermitted.Errorf("a Kafka cluster has no conditional append, since a producer cannot ask for an offset").
			Remedy("append without an offset, or use a data folder")
	}
	if partition == AllPartitions {
		return fault.Invalid.Errorf("a conditional append needs a partition, since each has its own offsets")
	}
	return source.CheckOffset(offset)
}
