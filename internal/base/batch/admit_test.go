package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

const admitNow = 1_700_000_000_000

func admitTopic(compression string) *settings.Topic {
	return &settings.Topic{Compression: compression, MaxMessageBytes: 1 << 20, TimestampBeforeMaxMs: math.MaxInt64, TimestampAfterMaxMs: 1000}
}

func producedBatch(codec Codec) []byte {
	var builder Builder
	builder.Reset(Shape{Codec: codec, TargetBytes: 1 << 20, LimitBytes: 1 << 20}, 0)
	rec := Record{Timestamp: admitNow, Key: []byte("key"), Value: bytes.Repeat([]byte("value"), 20)}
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

func TestAdmitRefusesABomb(t *testing.T) {
	bomb := bytes.NewBuffer(producedBatch(Zstd)[:HeaderBytes])
	w, err := zstd.NewWriter(bomb, zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	zeros := make([]byte, 1<<20)
	for range MaxBytes>>20 + 1 {
		_, err = w.Write(zeros)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	_, err = Admit(sealed(bomb.Bytes()), admitTopic("producer"), admitNow)
	assert.ErrorContains(t, err, "more than the limit")
}

func TestAdmitRefusesAHeaderWithoutAName(t *testing.T) {
	var builder Builder
	builder.Reset(Shape{TargetBytes: 1000}, 0)
	builder.Add(&Record{Headers: Headers{count: 1, encoded: []byte{nullLength, nullLength}}})
	_, err := Admit(builder.Finish().Data, admitTopic("producer"), admitNow)
	assert.ErrorContains(t, err, "without a name")
}

// FuzzAdmit holds whatever is admitted to what a log assumes of its batches.
func FuzzAdmit(f *testing.F) {
	for codec := range Zstd + 1 {
		f.Add(producedBatch(codec), true, false)
		f.Add(producedBatch(codec), false, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, seal, recompress bool) {
		topic := admitTopic("producer")
		if data = bytes.Clone(data); seal {
			data = sealed(data)
		}
		if recompress {
			topic.Compression = "lz4"
		}
		set, err := Admit(data, topic, admitNow)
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
