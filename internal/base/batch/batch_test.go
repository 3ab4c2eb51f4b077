package batch

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/alloctest"
	"topicfs/internal/base/fault"
)

var allCodecs = []Codec{Uncompressed, Gzip, Snappy, LZ4, Zstd}

// describe shows all of a record, null apart from empty.
func describe(rec *Record) string {
	text := fmt.Sprintf("%d@%d %#v=%#v", rec.Offset, rec.Timestamp, rec.Key, rec.Value)
	for name, value := range rec.Headers.All() {
		text += fmt.Sprintf(" %q:%#v", name, value)
	}
	return text
}

func split(t testing.TB, set *Set) (batches []Batch) {
	for rest := set.Data; len(rest) > 0; {
		size, err := Frame(rest)
		require.NoError(t, err)
		require.NoError(t, Batch(rest[:size]).Verify())
		batches, rest = append(batches, rest[:size]), rest[size:]
	}
	require.Len(t, set.Digests, len(batches))
	return batches
}

func randomField(random *rand.Rand) []byte {
	sizes := []int{-1, 0, 1, 63, 64, 300, 9000}
	size := sizes[random.IntN(len(sizes))]
	if size < 0 {
		return nil
	}
	return bytes.Repeat([]byte{byte(random.IntN(256))}, size)
}

func TestRecordsSurviveEveryCodecWithGapsAndStamps(t *testing.T) {
	for _, codec := range allCodecs {
		random := rand.New(rand.NewPCG(1, uint64(codec)))
		var builder Builder
		builder.Reset(Shape{Codec: codec, TargetBytes: 20_000, LimitBytes: 1 << 20}, 100)
		var want, got []string
		for range 200 {
			builder.SkipTo(builder.NextOffset() + random.Int64N(3))
			if random.IntN(10) == 0 {
				builder.SetStamp(Stamp{AppendTime: random.IntN(2) == 0, Horizon: random.Int64N(2) << 41})
			}
			rec := Record{Offset: builder.NextOffset(), Timestamp: random.Int64N(3) << 40, Key: randomField(random), Value: randomField(random)}
			for range random.IntN(3) {
				rec.Headers.Add([]byte("name"), randomField(random))
			}
			builder.Add(&rec)
			want = append(want, describe(&rec))
		}
		builder.SkipTo(5000)

		set, next := builder.Finish(), int64(100)
		var reader Reader
		for i, b := range split(t, set) {
			assert.Equal(t, next, b.BaseOffset(), "batches leave no hole")
			assert.Equal(t, codec, b.Codec())
			next = b.NextOffset()
			var rec Record
			var lineBytes, largest int64
			for reader.Reset(b); reader.Next(&rec); {
				got = append(got, describe(&rec))
				lineBytes, largest = lineBytes+Lines().Size(&rec), max(largest, rec.Timestamp)
			}
			require.NoError(t, reader.Err())
			assert.Equal(t, lineBytes, set.Digests[i].LineBytes)
			digest, err := reader.Digest(b)
			require.NoError(t, err)
			assert.Equal(t, digest, set.Digests[i])
			assert.Equal(t, largest, b.MaxTimestamp())
		}
		assert.EqualValues(t, 5000, next)
		assert.Equal(t, want, got, codec)
	}
}

func TestLayoutIsKafkas(t *testing.T) {
	var builder Builder
	builder.Reset(Shape{TargetBytes: 1024}, 7)
	rec := Record{Timestamp: 1000, Key: []byte("k"), Value: []byte("v")}
	rec.Headers.Add([]byte("h"), nil)
	builder.Add(&rec)
	b := Batch(builder.Finish().Data)
	want := "0000000000000007 0000003d 00000000 02 " + fmt.Sprintf("%08x", b.checksum()) +
		" 0000 00000000 00000000000003e8 00000000000003e8 ffffffffffffffff ffff ffffffff 00000001" +
		" 16 00 00 00 026b 0276 02 0268 01"
	assert.Equal(t, strings.ReplaceAll(want, " ", ""), hex.EncodeToString(b))
	assert.True(t, rec.FitsIn(int64(len(b))))
	assert.False(t, rec.FitsIn(int64(len(b)-1)))
}

func TestSkippedOffsetsAloneGiveAnEmptyBatch(t *testing.T) {
	var builder Builder
	builder.Reset(Shape{Codec: Zstd}, 3)
	builder.SkipTo(9)
	b := split(t, builder.Finish())[0]
	assert.Equal(t, []int64{HeaderBytes, 0, 3, 9, NoTimestamp},
		[]int64{int64(len(b)), int64(b.Count()), b.BaseOffset(), b.NextOffset(), b.MaxTimestamp()})
}

func TestBulkLinesComeBackWhateverTheirLengths(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	var text []byte
	for _, length := range []int{0, 1, 56, 57, 58, 59, 63, 64, 8180, 8181, 8182, 8192, 40_000} {
		text = append(append(text, bytes.Repeat([]byte("x"), length)...), '\n')
	}
	for range 20_000 { // enough for three-byte offset deltas
		text = append(append(text, "abcdefgh"[:random.IntN(9)]...), '\n')
	}
	for _, target := range []int{1024, 16 << 10, 1 << 20} {
		var builder Builder
		builder.Reset(Shape{TargetBytes: target}, 0)
		require.Equal(t, len(text), builder.AddLines(append(bytes.Clone(text), "unfinished"...), 5, 1<<20))
		var reader Reader
		var fast, slow []byte
		var offset int64
		for _, b := range split(t, builder.Finish()) {
			assert.True(t, len(b) <= target || b.Count() == 1)
			reader.Reset(b)
			fast = reader.AppendLines(fast)
			var rec Record
			for reader.Reset(b); reader.Next(&rec); offset++ {
				if rec.Offset != offset || rec.Timestamp != 5 || rec.Key != nil || rec.Value == nil {
					t.Fatalf("record %d is %s", offset, describe(&rec))
				}
				slow = append(append(slow, rec.Value...), '\n')
			}
		}
		assert.True(t, bytes.Equal(text, fast) && bytes.Equal(text, slow), "target %d", target)
	}
}

func TestBulkLinesStopAtALongOne(t *testing.T) {
	var builder Builder
	builder.Reset(Shape{TargetBytes: 1024}, 0)
	assert.Equal(t, len("a\nbbb\n"), builder.AddLines([]byte("a\nbbb\ncccc\nd\n"), 1, 3))
	assert.EqualValues(t, 2, builder.NextOffset())
}

func withRecords(codec Codec, records []byte) Batch {
	b := Batch(append(make([]byte, HeaderBytes), records...))
	binary.BigEndian.PutUint16(b[attributesAt:], uint16(codec))
	b.putInt32(countAt, 1)
	return b
}

func TestABareSnappyBlockIsRead(t *testing.T) {
	var reader Reader
	reader.Reset(withRecords(Snappy, s2.EncodeSnappy(nil, []byte("\x0e\x00\x00\x00\x01\x02v\x00"))))
	assert.Equal(t, "v\n", string(reader.AppendLines(nil)))
}

func TestABombIsRefusedBeforeItTakesTheMemory(t *testing.T) {
	zeros := make([]byte, 8<<20)
	for _, codec := range allCodecs[1:] {
		// Each codec's streams, and snappy's blocks, can be joined.
		bomb, err := deflate(nil, zeros, codec, math.MaxInt)
		require.NoError(t, err)
		repeated := bomb
		if codec == Snappy {
			repeated = bomb[len(snappyHeader):]
		}
		b := withRecords(codec, append(bomb, bytes.Repeat(repeated, MaxBytes/len(zeros))...))

		var reader Reader
		allocated := alloctest.MinBytes(1, func() { reader.Reset(b) })
		assert.ErrorIs(t, reader.Err(), errInflatesTooFar, codec)
		limit := MaxBytes / 2
		if codec == Zstd {
			limit += MaxBytes // it cannot be counted without a window, so it takes one buffer from the budget
		}
		assert.Less(t, allocated, limit, codec)
	}
}

func TestALargeCompressedRecordIsRead(t *testing.T) {
	value := bytes.Repeat([]byte("0123456789"), 500_000)
	for _, codec := range allCodecs[1:] {
		var builder Builder
		builder.Reset(Shape{Codec: codec}, 0)
		builder.Add(&Record{Value: value})
		var reader Reader
		var rec Record
		reader.Reset(builder.Finish().Data)
		assert.True(t, reader.Next(&rec) && bytes.Equal(value, rec.Value), codec)
	}
}

func TestOldFormatsAreRefusedByName(t *testing.T) {
	for version := range byte(magic) {
		message := Batch(make([]byte, 40))
		message.putInt32(lengthAt, 28)
		message[magicAt] = version
		_, err := Frame(message)
		assert.ErrorIs(t, err, ErrOldFormat)
		assert.ErrorContains(t, err, fmt.Sprintf("format v%d", version))
	}
	_, err := Frame(make([]byte, 100))
	assert.NotErrorIs(t, err, ErrOldFormat, "zeros are padding")
}

func FuzzReader(f *testing.F) {
	for _, codec := range allCodecs {
		var builder Builder
		builder.Reset(Shape{Codec: codec, TargetBytes: 1024, LimitBytes: 1024}, 0)
		rec := Record{Key: []byte("key"), Value: []byte("value")}
		rec.Headers.Add([]byte("h"), []byte("x"))
		builder.Add(&rec)
		builder.Add(&Record{})
		f.Add(builder.Finish().Data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		size, err := Frame(data)
		if err != nil || size > len(data) {
			return
		}
		var reader Reader
		var rec Record
		var lines []byte
		for reader.Reset(data[:size]); reader.Next(&rec); {
			_ = describe(&rec)
			lines = append(append(lines, rec.Value...), '\n')
		}
		if err := reader.Err(); err != nil {
			require.ErrorIs(t, err, fault.Damaged)
			return
		}
		reader.Reset(data[:size])
		require.Equal(t, lines, reader.AppendLines(nil))
	})
}

func hundredByteLines() []byte {
	return bytes.Repeat(append(bytes.Repeat([]byte("x"), 99), '\n'), 10_000)
}

func BenchmarkEncodeLines(b *testing.B) {
	text := hundredByteLines()
	var builder Builder
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		builder.Reset(ShapeFor("producer", 1<<20, 1<<30), 0)
		builder.AddLines(text, 1, 1<<20)
		builder.Finish()
	}
}

func BenchmarkRenderLines(b *testing.B) {
	text := hundredByteLines()
	var builder Builder
	builder.Reset(ShapeFor("producer", 1<<20, 1<<30), 0)
	builder.AddLines(text, 1, 1<<20)
	batches := split(b, builder.Finish())
	var reader Reader
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		text = text[:0]
		for _, each := range batches {
			if err := each.Verify(); err != nil {
				b.Fatal(err)
			}
			reader.Reset(each)
			text = reader.AppendLines(text)
		}
	}
}
