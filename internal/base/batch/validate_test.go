package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

const validatedAt = 1_700_000_000_000

func topicWith(compression string) *settings.Topic {
	return &settings.Topic{Compression: compression, MaxMessageBytes: 1 << 20, MaxDecompressedBytes: math.MaxInt32, TimestampBeforeMaxMs: math.MaxInt64, TimestampAfterMaxMs: 1000}
}

func producedBatch(codec Codec) []byte {
	var builder Builder
	builder.Reset(Shape{Codec: codec, TargetBytes: 1 << 20, LimitBytes: 1 << 20}, 0)
	rec := Record{Timestamp: validatedAt, Key: []byte("key"), Value: bytes.Repeat([]byte("value"), 20)}
	builder.Add(&rec)
	rec.Headers.Add([]byte("name"), nil)
	builder.Add(&rec)
	return builder.Finish().Data
}

// sealed gives any bytes the length and the CRC that get them past the first checks.
func sealed(data []byte) []byte {
	if b := Batch(data); len(b) >= HeaderBytes {
		b.putInt32(lengthAt, int32(len(b)-leaderEpochAt))
		binary.BigEndian.PutUint32(b[crcAt:], b.checksum())
	}
	return data
}

func TestValidateRefusesABomb(t *testing.T) {
	bomb := bytes.NewBuffer(producedBatch(Zstd)[:HeaderBytes])
	w, err := zstd.NewWriter(bomb, zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	zeros := make([]byte, 1<<20)
	for range MaxBytes>>20 + 1 {
		_, err = w.Write(zeros)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	_, _, err = Validate(sealed(bomb.Bytes()), topicWith("producer"), validatedAt)
	assert.ErrorContains(t, err, "more than the limit")
}

func TestValidateRefusesAHeaderWithoutAName(t *testing.T) {
	var builder Builder
	builder.Reset(Shape{TargetBytes: 1000}, 0)
	builder.Add(&Record{Headers: Headers{count: 1, encoded: []byte{nullLength, nullLength}}})
	_, _, err := Validate(builder.Finish().Data, topicWith("producer"), validatedAt)
	assert.ErrorContains(t, err, "without a name")
}

// FuzzValidate holds whatever is accepted to what a log assumes of its batches.
func FuzzValidate(f *testing.F) {
	for codec := range Zstd + 1 {
		f.Add(producedBatch(codec), true, false)
		f.Add(producedBatch(codec), false, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, seal, recompress bool) {
		topic := topicWith("producer")
		if data = bytes.Clone(data); seal {
			data = sealed(data)
		}
		if recompress {
			topic.Compression = "lz4"
		}
		set, _, err := Validate(data, topic, validatedAt)
		if err != nil {
			require.True(t, errors.Is(err, fault.Invalid) || errors.Is(err, fault.TooLarge), err)
			return
		}
		b := Batch(set.Data)
		size, err := Frame(b)
		require.NoError(t, err)
		require.Len(t, b, size)
		require.NoError(t, b.Verify())
		require.False(t, b.Control() || b.Transactional())
		require.Equal(t, Set{Data: b}.AllDigests(), set.Digests)

		b.SetBaseOffset(0)
		var records Reader
		var rec Record
		count, newest := int64(0), int64(NoTimestamp)
		for records.Reset(b); records.Next(&rec); count++ {
			require.Equal(t, count, rec.Offset)
			newest = max(newest, rec.Timestamp)
		}
		require.NoError(t, records.Err())
		require.Equal(t, b.Span(), count)
		require.Equal(t, b.MaxTimestamp(), newest)
		require.GreaterOrEqual(t, newest, int64(0))
	})
}

func TestValidateTakesOnlyTheFramingThatJavaReads(t *testing.T) {
	// With repeats at one distance, so that S2 has a use for its extension.
	var builder Builder
	builder.Reset(Shape{TargetBytes: 1 << 20, LimitBytes: 1 << 20}, 0)
	for i := range 5000 {
		builder.Add(&Record{Timestamp: validatedAt, Value: fmt.Appendf(nil, "the value of record %d, which is like the others", i)})
	}
	plain := builder.Finish().Data
	records := plain[HeaderBytes:]
	framed := func(records []byte, options ...lz4.Option) []byte {
		var out bytes.Buffer
		w := lz4.NewWriter(&out)
		require.NoError(t, w.Apply(append(options, lz4.BlockSizeOption(lz4.Block64Kb))...))
		_, err := w.Write(records)
		require.NoError(t, errors.Join(err, w.Close()))
		return out.Bytes()
	}
	extended := func(plain []byte) []byte { return s2.Encode(nil, plain) } //nolint:staticcheck // it is what must be refused
	linked := framed(records, lz4.ChecksumOption(false))
	linked[4], linked[6] = 0x40, 0xc0 // the flags, and the header's checksum
	unversioned := xerial.Encode(nil, records)
	clear(unversioned[len(snappyMagic):len(snappyHeader)])
	noise := make([]byte, 70_000) // which makes literals with lengths of every width
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, size := range []int{50, 100, 1000, len(noise)} {
		require.NoError(t, checkSnappy(s2.EncodeSnappy(nil, slices.Concat(noise[:size], records))))
		require.Error(t, checkSnappy(extended(slices.Concat(noise[:size], records))))
	}

	for name, c := range map[string]struct {
		codec      Codec
		compressed []byte
		refusal    string
	}{
		"lz4":                  {LZ4, framed(records, lz4.ChecksumOption(false)), ""},
		"lz4 with all options": {LZ4, framed(records, lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(records)))), ""},
		"linked blocks":        {LZ4, linked, "blocks are linked"},
		"two frames":           {LZ4, append(framed(records[:100]), framed(records[100:])...), "not exactly one frame"},
		"a skippable frame":    {LZ4, append([]byte("\x50\x2a\x4d\x18\x00\x00\x00\x00"), framed(records)...), "does not start with"},
		"lz4's legacy frame":   {LZ4, framed(records, lz4.LegacyOption(true)), "does not start with"},
		"snappy":               {Snappy, s2.EncodeSnappy(nil, records), ""},
		"snappy-java":          {Snappy, xerial.Encode(nil, records), ""},
		"s2":                   {Snappy, extended(records), "S2's extensions"},
		"no version":           {Snappy, unversioned, "has no version"},
	} {
		t.Run(name, func(t *testing.T) {
			b := Batch(slices.Concat(plain[:HeaderBytes], c.compressed))
			binary.BigEndian.PutUint16(b[attributesAt:], uint16(c.codec))
			_, _, err := Validate(sealed(b), topicWith("producer"), validatedAt)
			if c.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.refusal)
			}
		})
	}
}

func TestValidateTakesVarintsAsLongAsJavaDoes(t *testing.T) {
	for _, withHeader := range []bool{false, true} {
		// The offset, the lengths of an empty key and value, and the number of headers.
		numbers := []byte{0, 0, 0, 0}
		if withHeader {
			numbers = []byte{0, 0, 0, 2, 0, 0}
		}
		for padded := range numbers {
			for _, width := range []int{5, 6} {
				long := slices.Concat([]byte{numbers[padded] | 0x80}, bytes.Repeat([]byte{0x80}, width-2), []byte{0})
				body := slices.Concat([]byte{0, 0}, numbers[:padded], long, numbers[padded+1:])
				b := Batch(appendField(producedBatch(Uncompressed)[:HeaderBytes], body))
				b.putInt32(lastDeltaAt, 0)
				b.putInt32(countAt, 1)
				_, _, err := Validate(sealed(b), topicWith("producer"), validatedAt)
				assert.Equal(t, width == 5, err == nil, "number %d in %d bytes: %v", padded, width, err)
			}
		}
	}
}

func TestValidateListsEveryRecordAtFault(t *testing.T) {
	topic := topicWith("producer")
	topic.Compact, topic.TimestampBeforeMaxMs = true, 1000
	var builder Builder
	builder.Reset(Shape{TargetBytes: 1000, LimitBytes: 1000}, 0)
	builder.Add(&Record{Timestamp: validatedAt})
	for _, timestamp := range []int64{validatedAt, validatedAt + 1001, validatedAt - 1001, -2, validatedAt} {
		builder.Add(&Record{Key: []byte("k"), Timestamp: timestamp})
	}
	_, _, err := Validate(builder.Finish().Data, topic, validatedAt)
	require.ErrorIs(t, err, ErrTimestamp)
	refused, ok := errors.AsType[*RecordsError](err)
	require.True(t, ok)
	assert.Equal(t, []RefusedRecord{{0, refusals[Keyless]}, {2, refusals[TooFarAhead]}, {3, refusals[TooOld]}, {4, refusals[Before1970]}}, refused.Records)
}

func TestTooManyRefusedRecordsShowAsOverTheLimit(t *testing.T) {
	var refused RecordsError
	for i := range int32(2 * MaxListed) {
		refused.add(i, refusals[Keyless])
	}
	assert.Len(t, refused.Records, MaxListed+1)
}
