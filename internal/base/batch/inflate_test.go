package batch

import (
	"bytes"
	"crypto/rand"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/alloctest"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
)

func batchOf(codec Codec, value []byte) Batch {
	var builder Builder
	builder.Reset(Shape{Codec: codec}, 0)
	builder.Add(&Record{Value: value})
	return builder.Finish().Data
}

func TestRecordsAreWholeAroundEachSizeOfBuffer(t *testing.T) {
	text := bytes.Repeat([]byte("0123456789"), 500_000)
	for _, codec := range allCodecs[1:] {
		var reused Reader
		for _, size := range []int{100, budget.Uncharged, maxPrivateBytes, 100} {
			const framing = 13 // of a record of over 1 MiB
			for length := size - framing - 1; length <= size-framing+1; length++ {
				b := batchOf(codec, text[:length])
				for _, reader := range []*Reader{&reused, new(Reader)} {
					var rec Record
					reader.Reset(b)
					require.True(t, reader.Next(&rec) && bytes.Equal(text[:length], rec.Value), "%s, %d: %v", codec, length, reader.Err())
				}
			}
		}
	}
}

func TestReadersShareALargeBatchAndOnlyThatOne(t *testing.T) {
	for _, codec := range allCodecs[1:] {
		var readers [3]Reader
		var records [3]Record
		for i, letter := range []string{"a", "a", "b"} {
			readers[i].Reset(batchOf(codec, bytes.Repeat([]byte(letter), 2*maxPrivateBytes)))
			require.True(t, readers[i].Next(&records[i]), codec)
		}
		assert.Same(t, &records[0].Value[0], &records[1].Value[0], codec)
		assert.EqualValues(t, 'b', records[2].Value[0], codec)
	}
}

func TestAZstdFrameGetsNoWindow(t *testing.T) {
	var frame bytes.Buffer
	w, err := zstd.NewWriter(&frame, zstd.WithWindowSize(zstd.MinWindowSize))
	require.NoError(t, err)
	for _, piece := range []string{"\x0e\x00\x00\x00", "\x01\x02v\x00"} {
		_, _ = w.Write([]byte(piece))
		require.NoError(t, w.Flush())
	}
	require.NoError(t, w.Close())
	const windowAt, window128MiB = 5, (27 - 10) << 3
	frame.Bytes()[windowAt] = window128MiB

	var reader Reader
	assert.Less(t, alloctest.MinBytes(1, func() { reader.Reset(withRecords(Zstd, frame.Bytes())) }), 8<<20)
	assert.Equal(t, "v\n", string(reader.AppendLines(nil)))
}

func TestRecompressingStopsAtTheLimit(t *testing.T) {
	noise := make([]byte, 8<<20)
	_, _ = rand.Read(noise)
	for _, codec := range allCodecs[1:] {
		out, err := deflate(nil, noise, codec, 1<<20)
		require.NoError(t, err)
		assert.True(t, len(out) > 1<<20 && len(out) < 3<<20, "%s: %d", codec, len(out))
	}
}

// A log saves its digests, and a check offers to cut damage out.
func TestWantOfMemoryIsNotDamage(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits ten seconds for memory")
	}
	b := batchOf(Gzip, bytes.Repeat([]byte("c"), 2*maxPrivateBytes))
	budget.Inflated.Force(budget.Total)
	var reader Reader
	_, err := reader.Digest(b)
	budget.Inflated.Give(budget.Total)
	require.ErrorIs(t, err, fault.OverLimit)
	require.NotErrorIs(t, err, fault.Damaged)
	digest, err := reader.Digest(b)
	require.NoError(t, err)
	assert.EqualValues(t, 2*maxPrivateBytes+1, digest.LineBytes)
}
