package view

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

// failing renders as Lines does, but fails at one offset.
type failing struct {
	format.Format
	offset int64
	bound  format.Bound
}

func (f *failing) Bound() format.Bound { return f.bound }

func (f *failing) Append(ctx context.Context, dst []byte, rec *batch.Record, partition int) ([]byte, error) {
	if rec.Offset == f.offset {
		return dst, fault.Timeout
	}
	return f.Format.Append(ctx, dst, rec, partition)
}

func TestAFormatThatFailsSkipsNoRecord(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	fixture.Append(0, numbered("a", 10, enginetest.Epoch, 1)...)
	for _, bound := range []format.Bound{{}, format.Lines.Bound()} {
		f := &failing{Format: format.Lines, offset: 3, bound: bound}
		spec := wholeTopic(fixture, f)
		want := merged(fixture, spec.Parts, format.Lines)
		_, cursor := openFile(t, spec)
		stream := openStream(t, spec)

		text, err := readOn(cursor, 0, 4096)
		require.ErrorIs(t, err, fault.Timeout)
		sameAs(t, want[:300])(text, nil)
		text, err = drain(stream, 4096)
		require.ErrorIs(t, err, fault.Timeout)
		sameAs(t, want[:300])(text, nil)

		f.offset = -1
		sameAs(t, want[300:])(readOn(cursor, 300, 4096))
		sameAs(t, want[300:])(drain(stream, 4096))
	}
}
