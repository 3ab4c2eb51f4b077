package view

import (
	"context"
	"fmt"
	"io"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/source"
	"topicfs/internal/vfs/format"
)

// wholeTopic is the spec of a topic's log.
func wholeTopic(fixture *enginetest.Fixture, f format.Format) Spec {
	spec := Spec{Topics: []Topic{{fixture.Topic, f}}, AllPartitions: true}
	for number := range fixture.Topic.Info().Partitions {
		spec.Parts = append(spec.Parts, Part{Number: number, Partition: fixture.Partition(number), To: source.NoEnd})
	}
	return spec
}

// merged renders what parts hold now. They start at partition 0.
func merged(fixture *enginetest.Fixture, parts []Part, f format.Format) []byte {
	var partitions [][]batch.Record
	for _, part := range parts {
		partitions = append(partitions, enginetest.Between(fixture.Records(part.Number), part.From, part.To))
	}
	return enginetest.Merge(partitions, render(f))
}

func openFile(t enginetest.T, spec Spec) (*File, *Cursor) {
	t.Helper()
	f, err := Open(context.Background(), spec)
	require.NoError(t, err)
	c := f.NewCursor(Limits{})
	t.Cleanup(func() { c.Close(); f.Close() })
	return f, c
}

func openStream(t enginetest.T, spec Spec) *Stream {
	t.Helper()
	return openLimitedStream(t, spec, Limits{})
}

func openLimitedStream(t enginetest.T, spec Spec, limits Limits) *Stream {
	t.Helper()
	s, err := OpenStream(context.Background(), spec, limits)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func sizeNow(t enginetest.T, f *File) int {
	t.Helper()
	size, err := f.Size(context.Background())
	require.NoError(t, err)
	return int(size)
}

// readOn reads from a position, in chunks, to the end or an error.
func readOn(c *Cursor, position, chunk int) ([]byte, error) {
	text, p := []byte{}, make([]byte, chunk)
	for {
		n, err := c.ReadAt(context.Background(), p, int64(position+len(text)))
		if text = append(text, p[:n]...); n < chunk || err != nil {
			return text, err
		}
	}
}

// drain reads all that a stream has now.
func drain(s *Stream, chunk int) ([]byte, error) {
	text, p := []byte{}, make([]byte, chunk)
	for {
		n, err := s.Read(context.Background(), p)
		if text = append(text, p[:n]...); err == io.EOF { //nolint:errorlint // only a bare one is the end
			return text, nil
		} else if err != nil {
			return text, err
		}
	}
}

// sameAs returns a check of a read's outcome, whose failure does not print megabytes.
func sameAs(t enginetest.T, want []byte) func(got []byte, err error) {
	return func(got []byte, err error) {
		t.Helper()
		require.NoError(t, err)
		at := 0
		for at < min(len(want), len(got)) && want[at] == got[at] {
			at++
		}
		require.Equal(t, string(want[at:min(at+200, len(want))]), string(got[at:min(at+200, len(got))]), "from byte %d", at)
	}
}

// numbered returns records of 100 bytes with their newline, stamped step apart from first on.
func numbered(label string, count int, first, step int64) (records []batch.Record) {
	for i := range int64(count) {
		value := fmt.Appendf(nil, "%-90s%9d", label, i)
		records = append(records, batch.Record{Timestamp: first + i*step, Key: fmt.Appendf(nil, "k%d", i%7), Value: value})
	}
	return records
}

// render adapts a format that never fails.
func render(f format.Format) func([]byte, *batch.Record, int) []byte {
	return func(dst []byte, rec *batch.Record, partition int) []byte {
		dst, err := f.Append(context.Background(), dst, rec, partition)
		if err != nil {
			panic(err)
		}
		return dst
	}
}
