package engine

import (
	"context"
	"io"
	"iter"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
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
	if err := source.CheckOffset(opts.Offset); err != nil {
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
	from = max(from, start, opts.Offset)
	records := source.Records(ctx, log, from, to)
	if opts.Follow {
		wake := make(chan struct{}, 1)
		scanner, err := log.Stream(ctx, from, wake)
		if err != nil {
			return err
		}
		records = batch.Scan(ctx, waitingScanner{scanner, wake}, from, source.NoEnd)
	}
	for rec, err := range records {
		if err != nil {
			return err
		}
		reached = reached || rec.Timestamp >= since
		if reached && !yield(newRecord(rec, partition)) {
			break
		}
	}
	return nil
}

// waitingScanner waits for more records where the log ends.
type waitingScanner struct {
	source.Scanner
	wake <-chan struct{}
}

func (s waitingScanner) Next(ctx context.Context, end int64) (batch.Batch, error) {
	for {
		b, err := s.Scanner.Next(ctx, end)
		if err != io.EOF { //nolint:errorlint // damage may wrap io.EOF, and is not the end
			return b, err
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
