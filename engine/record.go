package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/produce"
)

// Record is one entry of a log. A nil Key or Value is null, which differs from empty.
type Record struct {
	Key, Value []byte
	Headers    []Header
	// Time is kept to the millisecond. To an append, the zero Time means now.
	Time time.Time

	// Partition and Offset say where the record lies. An append sets them, and does not read them.
	Partition int
	Offset    int64
}

// Header is a named value beside a record's own. A key may come more than once.
type Header struct {
	Key   string
	Value []byte
}

// encode fills in to, which shares the key and the value and reuses its own buffer for headers.
func (r *Record) encode(to *batch.Record) error {
	to.Key, to.Value, to.Timestamp = r.Key, r.Value, batch.NoTimestamp
	to.Headers.Reset()
	for _, header := range r.Headers {
		to.Headers.Add([]byte(header.Key), header.Value)
	}
	if r.Time.IsZero() {
		return nil
	}
	to.Timestamp = r.Time.UnixMilli()
	if to.Timestamp < 0 { // -1 would pass for none
		return produce.ErrBefore1970(to.Timestamp)
	}
	return nil
}

// newRecord copies a decoded record out of its reader's buffer.
func newRecord(from *batch.Record, partition int) Record {
	r := Record{Key: bytes.Clone(from.Key), Value: bytes.Clone(from.Value), Partition: partition, Offset: from.Offset}
	if from.Timestamp != batch.NoTimestamp {
		r.Time = time.UnixMilli(from.Timestamp)
	}
	for key, value := range from.Headers.All() {
		r.Headers = append(r.Headers, Header{Key: string(key), Value: bytes.Clone(value)})
	}
	return r
}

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
