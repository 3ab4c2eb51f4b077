package batch

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/internal/base/fault"
)

// listScanner yields some batches, and then an error.
type listScanner struct {
	batches []Batch
	last    error
	closed  bool
}

func (s *listScanner) Next(context.Context, int64) (Batch, error) {
	if len(s.batches) == 0 {
		return nil, s.last
	}
	b := s.batches[0]
	s.batches = s.batches[1:]
	return b, nil
}

func (s *listScanner) Close() { s.closed = true }

func TestScanYieldsTheOffsetsAskedFor(t *testing.T) {
	damage := fault.Damaged.Errorf("a batch is cut short: %w", io.EOF)
	for _, c := range []struct {
		from, to      int64
		last, wantErr error
		want          []int64
	}{
		{from: 1, to: 12, last: io.EOF, want: []int64{1, 2, 10, 11}},
		{from: 3, to: 10, last: io.EOF},
		{from: 11, to: 99, last: io.EOF, want: []int64{11, 12}},
		{from: 12, to: 13, last: damage, want: []int64{12}},
		{from: 12, to: 99, last: damage, want: []int64{12}, wantErr: damage},
	} {
		scanner := &listScanner{last: c.last}
		for _, base := range []int64{0, 10} {
			var builder Builder
			builder.Reset(ShapeFor("uncompressed", 1<<20, 1<<20), base)
			builder.AddLines([]byte("a\nb\nc\n"), 1, 10)
			scanner.batches = append(scanner.batches, builder.Finish().Data)
		}
		var got []int64
		var gotErr error
		for rec, err := range Scan(t.Context(), scanner, c.from, c.to) {
			if gotErr = err; err == nil {
				got = append(got, rec.Offset)
			}
		}
		name := fmt.Sprint(c.from, c.to)
		assert.Equal(t, c.want, got, name)
		assert.Equal(t, c.wantErr, gotErr, name)
		assert.True(t, scanner.closed, name)
	}
}
