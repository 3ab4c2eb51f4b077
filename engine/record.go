package engine

import (
	"bytes"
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
