package transfer

import (
	"context"
	"errors"
	"io"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/cluster/spool"
)

// batches reads a stretch of a partition, and knows how far it has got where nothing is shown.
type batches struct {
	reader  source.Reader
	scanner source.Scanner
	// start and end are the partition's bounds, as of just after the scanner was opened.
	start, end int64
	// next is the first offset that is yet to be read.
	next int64
}

// openBatches starts at from, or at the partition's start if that is later.
func openBatches(ctx context.Context, reader source.Reader, from int64) (*batches, error) {
	b := &batches{reader: reader, next: from}
	for {
		var err error
		if b.scanner, err = reader.Stream(ctx, b.next, nil); err != nil {
			return nil, err
		}
		// A scanner passes over what retention has taken without a word, so the bounds come second.
		if b.start, b.end, err = reader.Bounds(ctx); err == nil && b.start <= b.next {
			return b, nil
		}
		if b.close(); err != nil {
			return nil, err
		}
		b.next = b.start
	}
}

// read returns the next batch that has records, or io.EOF at the end. It may start below next.
func (b *batches) read(ctx context.Context) (batch.Batch, error) {
	feed, isRemote := b.scanner.(spool.Feed)
	for b.next < b.end {
		var read batch.Batch
		var err error
		visible := true
		if isRemote {
			// Without an end, since only a later batch shows that compaction took the stretch's last offsets.
			read, visible, err = feed.NextStored(ctx, math.MaxInt64)
		} else {
			read, err = b.scanner.Next(ctx, b.end)
		}
		switch {
		case errors.Is(err, io.EOF) && isRemote: // such as a new leader, which does not show all that it has at once
			return nil, fault.Stale.Errorf("the broker gave nothing from offset %d, though the log ends at %d", b.next, b.end)
		case errors.Is(err, io.EOF), err == nil && read.BaseOffset() >= b.end:
			b.next = b.end
		case err != nil:
			return nil, err
		default:
			if b.next = read.NextOffset(); visible && read.Count() > 0 {
				return read, nil
			}
		}
	}
	return nil, io.EOF
}

// locatedDamage is damage in a folder, whose end is known.
type locatedDamage interface {
	error
	ResumeOffset() int64
}

// skip goes on after the damage that read has reported. It reports false for any other error.
func (b *batches) skip(ctx context.Context, cause error) bool {
	damage, located := errors.AsType[locatedDamage](cause)
	if !located || damage.ResumeOffset() <= b.next {
		return false
	}
	next := min(damage.ResumeOffset(), b.end)
	scanner, err := b.reader.Stream(ctx, next, nil)
	if err != nil {
		return false
	}
	b.close()
	b.scanner, b.next = scanner, next
	return true
}

func (b *batches) close() { b.scanner.Close() }

// records reads a partition record by record, for comparing. It takes damage for a gap.
type records struct {
	*batches
	from       int64
	reader     batch.Reader
	current    batch.Record
	more       bool // whether current is a record
	left       int  // of its batch, after it
	sawDamaged bool
}

// openRecords stands on the first record in [from, to).
func openRecords(ctx context.Context, reader source.Reader, from, to int64) (*records, error) {
	opened, err := openBatches(ctx, reader, from)
	if err != nil {
		return nil, err
	}
	opened.end = min(opened.end, to)
	r := &records{batches: opened, from: opened.next}
	if err := r.advance(ctx); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *records) advance(ctx context.Context) error {
	for r.more = false; ; {
		for r.reader.Next(&r.current) {
			if r.left--; r.current.Offset >= r.from {
				r.more = r.current.Offset < r.end
				return nil
			}
		}
		if err := r.reader.Err(); err != nil {
			return err
		}
		switch b, err := r.read(ctx); {
		case err == nil:
			r.reader.Reset(b)
			r.left = b.Count()
		case errors.Is(err, io.EOF):
			return nil
		case r.skip(ctx, err):
			r.sawDamaged = true
		default:
			return err
		}
	}
}

func (r *records) endsBatch() bool { return r.left == 0 }
