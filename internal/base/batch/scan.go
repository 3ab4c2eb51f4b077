package batch

import (
	"context"
	"io"
	"iter"
)

// Scanner yields verified batches in order. The first and the last may also hold
// records outside the offsets asked for, which the caller passes over.
type Scanner interface {
	// Next returns the next batch that starts below end; it lasts until the next call.
	// It returns io.EOF if there is none so far, and may be called again after any
	// error. It waits for a disk or a broker, but never for records to be written.
	Next(ctx context.Context, end int64) (Batch, error)
	// Close gives back the scanner's buffer. An idle one at io.EOF holds none.
	Close()
}

// Scan yields the records in [from, to) that a scanner has so far, and then closes the scanner.
// A record lasts until the next is yielded. An error comes with a nil record, and is the last thing yielded.
func Scan(ctx context.Context, scanner Scanner, from, to int64) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		defer scanner.Close()
		err := yieldRecords(ctx, scanner, from, to, yield)
		if err != nil && err != io.EOF { //nolint:errorlint // damage may wrap io.EOF, and is not the end
			yield(nil, err)
		}
	}
}

func yieldRecords(ctx context.Context, scanner Scanner, next, to int64, yield func(*Record, error) bool) error {
	var records Reader
	var rec Record
	for next < to && records.Err() == nil {
		// A cluster's scanner does not check the context while it has fetched batches left.
		if err := ctx.Err(); err != nil {
			return err
		}
		b, err := scanner.Next(ctx, to)
		if err != nil {
			return err
		}
		for records.Reset(b); next < to && records.Next(&rec); {
			wanted := next <= rec.Offset && rec.Offset < to
			next = max(next, rec.Offset+1)
			if wanted && !yield(&rec, nil) {
				return nil
			}
		}
	}
	return records.Err()
}
