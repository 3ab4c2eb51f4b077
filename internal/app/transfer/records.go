package transfer

import (
	"context"
	"errors"
	"io"
	"iter"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

// batches reads a stretch of a partition. Unlike a scanner, it knows how far it has got in offsets that have no visible record.
type batches struct {
	reader  source.Reader
	scanner source.Scanner
	// start and end are the partition's bounds, as of just after the scanner was opened.
	start, end int64
	// next is the first offset that is yet to be read.
	next int64
	// lastAtLeast is the lowest offset that the last record of the present batch can have.
	lastAtLeast int64
	// sawDamaged says that Next has passed over damage.
	sawDamaged bool
}

// openBatches reads the offsets [from, to), as far as the partition has them.
func openBatches(ctx context.Context, reader source.Reader, from, to int64) (*batches, error) {
	b := &batches{reader: reader, next: from}
	for {
		var err error
		if b.scanner, err = reader.Stream(ctx, b.next, nil); err != nil {
			return nil, err
		}
		// A scanner silently skips what retention has taken. Bounds that are asked for after it is open show whether it has.
		if b.start, b.end, err = reader.Bounds(ctx); err == nil && b.start <= b.next {
			b.end = min(b.end, to)
			return b, nil
		}
		b.Close()
		if err != nil {
			return nil, err
		}
		b.next = b.start
	}
}

// read returns the next batch that has records, or io.EOF at the end. It may start below next.
func (b *batches) read(ctx context.Context) (batch.Batch, error) {
	for b.next < b.end {
		switch read, err := b.scanner.Next(ctx, b.end); {
		case isEnd(err):
			b.next = b.end
		case err != nil:
			return nil, err
		default:
			b.next, b.lastAtLeast = read.NextOffset(), read.BaseOffset()+int64(read.Count())-1
			if read.Count() > 0 {
				return read, nil
			}
		}
	}
	return nil, io.EOF
}

// isEnd does not unwrap, since the error of a short read is damage and may hold io.EOF too.
func isEnd(err error) bool { return err == io.EOF } //nolint:errorlint // see above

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
	b.Close()
	b.scanner, b.next = scanner, next
	return true
}

func (b *batches) Close() { b.scanner.Close() }

// Next implements batch.Scanner. Unlike read, it takes damage for a gap.
func (b *batches) Next(ctx context.Context, _ int64) (batch.Batch, error) {
	for {
		read, err := b.read(ctx)
		if err == nil || !b.skip(ctx, err) {
			return read, err
		}
		b.sawDamaged = true
	}
}

// records yields the records that are yet to be read, and then closes b.
func (b *batches) records(ctx context.Context) iter.Seq2[*batch.Record, error] {
	return batch.Scan(ctx, b, b.next, b.end)
}

// cursor steps through records, for those who walk two sequences side by side.
type cursor struct {
	*batches
	current *batch.Record // nil at the end
	pull    func() (*batch.Record, error, bool)
	stop    func() // closes the batches
}

// openCursor stands on the first record in [from, to).
func openCursor(ctx context.Context, reader source.Reader, from, to int64) (*cursor, error) {
	opened, err := openBatches(ctx, reader, from, to)
	if err != nil {
		return nil, err
	}
	c := &cursor{batches: opened}
	c.pull, c.stop = iter.Pull2(opened.records(ctx))
	if err := c.advance(); err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

func (c *cursor) advance() (err error) {
	c.current, err, _ = c.pull()
	return err
}
