package view

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func (b *Buffers) heldNow() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held
}

func TestScarceBuffersChangeNoByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.IntRange(1, 6).Draw(t, "partitions")
		fixture := enginetest.InMemory(t, partitions, "segment.bytes=65536", "compression.type="+rapid.SampledFrom([]string{"producer", "zstd"}).Draw(t, "codec"))
		write := func() {
			for range rapid.IntRange(0, 12).Draw(t, "writes") {
				fixture.Append(rapid.IntRange(0, partitions-1).Draw(t, "partition"), rapid.SliceOfN(enginetest.Record(), 1, 8).Draw(t, "records")...)
			}
		}
		write()
		limit := rapid.SampledFrom([]int{0, 2 << 10, 20 << 10, 400 << 10, 1 << 20}).Draw(t, "limit")
		limits := Limits{Buffers: NewBuffers(limit)}
		spec := wholeTopic(fixture, rapid.SampledFrom([]format.Format{format.Lines, format.JSONL}).Draw(t, "format"))
		want, chunk := merged(fixture, spec.Parts, spec.Topics[0].Format), rapid.IntRange(50, 5000).Draw(t, "chunk")

		stream := openLimitedStream(t, spec, limits)
		file, _ := openFile(t, spec)
		cursor := file.NewCursor(limits)
		first := make([]byte, min(chunk, len(want)))
		_, _ = stream.Read(t.Context(), first) // an empty topic gives io.EOF
		from := rapid.IntRange(0, len(want)).Draw(t, "from")
		sameAs(t, want[from:])(readOn(cursor, from, chunk))
		require.LessOrEqual(t, limits.Buffers.heldNow(), limit)
		rest, err := drain(stream, chunk)
		sameAs(t, want)(append(first, rest...), err)

		write()
		more := sizeNow(t, file) - len(want)
		later, err := readOn(cursor, len(want), chunk)
		require.NoError(t, err)
		require.Len(t, later, more)
		followed, err := drain(stream, chunk)
		require.NoError(t, err)
		require.Len(t, followed, more)
		stream.Close()
		cursor.Close()
		require.Zero(t, limits.Buffers.heldNow())
		require.Empty(t, limits.Buffers.holders)
	})
}

func TestAStalledStreamGivesItsBuffersToThoseWhoRead(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	fixture.Append(0, numbered("r", 1000, enginetest.Epoch-1000, 1)...)
	spec, limits := wholeTopic(fixture, format.KV), Limits{Buffers: NewBuffers(windowBytes * 3 / 2)}
	stalled, active, first := openLimitedStream(t, spec, limits), openLimitedStream(t, spec, limits), make([]byte, 150)
	_, err := stalled.Read(t.Context(), first)
	require.NoError(t, err)
	require.GreaterOrEqual(t, limits.Buffers.heldNow(), windowBytes)
	stalled.mu.Lock() // that read may have begun a search for idle readers
	stalled.readAt = time.Time{}
	stalled.mu.Unlock()
	require.Eventually(t, func() bool {
		_, err := active.Read(t.Context(), make([]byte, 1))
		return err == nil && active.merger.quota.held >= windowBytes
	}, time.Minute, 10*time.Millisecond)
	rest, err := drain(stalled, 4096)
	sameAs(t, merged(fixture, spec.Parts, spec.Topics[0].Format))(append(first, rest...), err)
}

func TestTheRestOfARecordCountsAgainstItsReader(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	value := bytes.Repeat([]byte("0123456789"), 60_000)
	fixture.Append(0, batch.Record{Timestamp: enginetest.Epoch, Value: value})
	spec, readers := wholeTopic(fixture, format.Lines), budget.New(budget.Readers, 1<<20, "records", "read them")
	limits, want := Limits{Account: readers.For(0, true)}, append(value, '\n')
	first, second, start := openLimitedStream(t, spec, limits), openLimitedStream(t, spec, limits), make([]byte, 10)
	file, _ := openFile(t, spec)
	cursor := file.NewCursor(limits)
	defer cursor.Close()

	_, err := first.Read(t.Context(), start)
	require.NoError(t, err)
	_, err = second.Read(t.Context(), start)
	require.ErrorIs(t, err, fault.OverLimit)
	_, err = cursor.ReadAt(t.Context(), start, 0)
	require.NoError(t, err)
	assert.Empty(t, cursor.merger.text, "a cursor keeps none, and renders it again")
	sameAs(t, want)(readOn(cursor, 0, 50_000))

	sameAs(t, want[len(start):])(drain(first, 4096))
	sameAs(t, want)(drain(second, 4096))
	assert.Zero(t, readers.Held())
}
