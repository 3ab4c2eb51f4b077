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
		var records Reader
		var rec Record
		for next := from; next < to; {
			b, err := nextBatch(ctx, scanner, to)
			if err == io.EOF { //nolint:errorlint // damage may wrap io.EOF, and is not the end
				return
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for records.Reset(b); next < to && records.Next(&rec); {
				wanted := next <= rec.Offset && rec.Offset < to
				next = max(next, rec.Offset+1)
				if wanted && !yield(&rec, nil) {
					return
				}
			}
			if err := records.Err(); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// nextBatch checks the context itself, since a cluster's scanner does not while it has fetched batches left.
func nextBatch(ctx context.Context, scanner Scanner, end int64) (Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return scanner.Next(ctx, end)
}
