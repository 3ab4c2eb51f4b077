package engine

import (
	"context"
	"io"
	"iter"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// ReadOptions says where Topic.Records starts and ends. The zero value reads all that is retained.
type ReadOptions struct {
	// Offset is the first offset wanted. If that record is gone, reading starts at the next.
	Offset int64
	// Since, unless zero, moves the start on to the first record stamped at or after it.
	Since time.Time
	// Follow waits for more records. Without it, reading stops where the partition ended at the start.
	Follow bool
}

// Records yields a partition's records in order. The caller may keep them. An error is
// the last thing yielded, and with Follow there always is one unless the caller stops:
// the context's, ErrClosed, or ErrStale if the topic is deleted or retention overtakes the reader.
func (t *Topic) Records(ctx context.Context, partition int, opts ReadOptions) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := t.read(ctx, partition, opts, func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, err)
		}
	}
}

func (t *Topic) read(ctx context.Context, partition int, opts ReadOptions, yield func(Record) bool) error {
	if partition == AllPartitions {
		return fault.Invalid.Errorf("reading needs a partition, since each has its own offsets")
	}
	log, err := t.Partition(partition)
	if err != nil {
		return err
	}
	if err := checkOffset(opts.Offset); err != nil {
		return err
	}
	// While no record has reached Since, older ones may still arrive, and are passed over.
	from, since, reached := int64(0), max(opts.Since.UnixMilli(), 0), true
	if !opts.Since.IsZero() {
		if from, reached, err = log.OffsetForTime(ctx, since); err != nil {
			return err
		}
	}
	start, to, err := log.Bounds(ctx)
	if err != nil {
		return err
	}
	var wake chan struct{}
	if opts.Follow {
		to, wake = NoEnd, make(chan struct{}, 1)
	}
	return scan(ctx, log, max(from, start, opts.Offset), to, wake, func(rec *batch.Record) bool {
		reached = reached || rec.Timestamp >= since
		return !reached || yield(newRecord(rec, partition))
	})
}

// scan visits the records in [from, to) until visit returns false. Where the log
// ends before that, it waits on wake, or returns if that is nil.
func scan(ctx context.Context, log Partition, from, to int64, wake chan struct{}, visit func(*batch.Record) bool) error {
	if from >= to {
		return nil
	}
	scanner, err := log.Stream(ctx, from, wake)
	if err != nil {
		return err
	}
	defer scanner.Close()
	var records batch.Reader
	var rec batch.Record
	for from < to && records.Err() == nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		b, err := scanner.Next(ctx, to)
		if err == io.EOF { //nolint:errorlint // damage may wrap io.EOF, and is not the end
			if wake == nil {
				break
			}
			select {
			case <-wake:
			case <-ctx.Done():
			}
			continue
		}
		if err != nil {
			return err
		}
		for records.Reset(b); from < to && records.Next(&rec); {
			if rec.Offset >= from && rec.Offset < to && !visit(&rec) {
				return nil
			}
			from = max(from, rec.Offset+1)
		}
	}
	return records.Err()
}
