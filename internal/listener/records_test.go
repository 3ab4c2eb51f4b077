package listener

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/batch"
)

func TestEveryCodecIntoEveryTopic(t *testing.T) {
	f := newFixture(t)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	value := bytes.Repeat([]byte("compressible "), 100)
	for stored, name := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"} {
		topic := f.createTopic(name, "compression.type="+name)
		for _, codec := range codecs {
			record := &kgo.Record{Topic: name, Key: []byte("k"), Value: value, Headers: []kgo.RecordHeader{{Key: "h"}}}
			require.NoError(t, f.client(kgo.ProducerBatchCompression(codec)).ProduceSync(f.ctx(), record).FirstErr())
		}
		batches := batchesIn(t, f.dial().fetch(fetchRequest(name, 1<<20, 0))[0].RecordBatches)
		require.Len(t, batches, len(codecs))
		for sent, b := range batches {
			if name == "producer" {
				stored = sent
			}
			assert.EqualValues(t, stored, b.Codec(), name)
			assert.Zero(t, b.LeaderEpoch())
			assert.Positive(t, b.ProducerID())
		}
		for record, err := range topic.Records(f.ctx(), 0, engine.ReadOptions{}) {
			require.NoError(t, err)
			assert.Equal(t, value, record.Value)
		}
	}
}

func TestBadBatchesAreRefusedWhole(t *testing.T) {
	type edit = func(*kmsg.RecordBatch, []kmsg.Record)
	f := newFixture(t)
	f.createTopic("t", "max.message.bytes=1000", "message.timestamp.before.max.ms=1d")
	f.createTopic("keyed", "cleanup.policy=compact")
	w, good := f.dial(), newBatch(nil, "a", "b")
	refused := func(want *kerr.Error, topic string, records []byte, why string) {
		answer := w.produce(topic, records)
		assert.Equal(t, want, kerr.ErrorForCode(answer.ErrorCode), why)
		assert.EqualValues(t, -1, answer.BaseOffset, why)
		assert.NotNil(t, answer.ErrorMessage, why)
	}
	for why, e := range map[string]edit{
		"too few records":  func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.NumRecords, b.LastOffsetDelta = 3, 2 },
		"too many records": func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.NumRecords, b.LastOffsetDelta = 1, 0 },
		"no records":       func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.NumRecords, b.LastOffsetDelta = 0, -1 },
		"a gap":            func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.LastOffsetDelta = 5 },
		"a repeated delta": func(_ *kmsg.RecordBatch, r []kmsg.Record) { r[1].OffsetDelta = 0 },
		"a trailing byte":  func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.Records = []byte{0} },
		"not gzip":         func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.Attributes = 1 },
		"no such codec":    func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.Attributes = 7 },

		"control":       func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.Attributes = 0x20 },
		"a horizon":     func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.Attributes = 0x40 },
		"no sequence":   func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.ProducerID = 1 },
		"an old format": func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.Magic = 1 },
	} {
		refused(kerr.InvalidRecord, "t", newBatch(e, "a", "b"), why)
	}
	for _, shift := range []time.Duration{2 * time.Hour, -48 * time.Hour} {
		shifted := func(_ *kmsg.RecordBatch, r []kmsg.Record) { r[1].TimestampDelta64 = shift.Milliseconds() }
		refused(kerr.InvalidTimestamp, "t", newBatch(shifted, "a", "b"), shift.String())
	}
	refused(kerr.InvalidRecord, "t", slices.Concat(good, good), "two batches")
	refused(kerr.InvalidRecord, "keyed", good, "no key")
	refused(kerr.InvalidRecord, "t", nil, "nothing")
	refused(kerr.InvalidRecord, "t", good[:len(good)-1], "cut short")
	refused(kerr.CorruptMessage, "t", append(slices.Clone(good[:len(good)-2]), 'c', 0), "a flipped bit")
	refused(kerr.MessageTooLarge, "t", newBatch(nil, strings.Repeat("x", 1000)), "too large")
	refused(kerr.UnknownTopicOrPartition, "missing", good, "no topic")
	assert.Zero(t, w.produce("t", good).BaseOffset)
	assert.Contains(t, f.logged(), "over max.message.bytes")
}

func TestTheStoredHeaderHasTheTrueLargestTimestamp(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	f.createTopic("stamped", "message.timestamp.type=LogAppendTime")
	w, began := f.dial(), time.Now().UnixMilli()
	unstated := func(b *kmsg.RecordBatch, r []kmsg.Record) {
		b.FirstTimestamp, b.MaxTimestamp, r[1].TimestampDelta64 = 1000, -1, 5
	}
	assert.EqualValues(t, -1, w.produce("t", newBatch(unstated, "a", "b", "c")).LogAppendTime)
	w.produce("t", newBatch(func(b *kmsg.RecordBatch, _ []kmsg.Record) { b.FirstTimestamp, b.MaxTimestamp = -1, -1 }, "timeless"))
	stored := func(topic string, offset int64) int64 {
		return batchesIn(t, w.fetch(fetchRequest(topic, 1, offset))[0].RecordBatches)[0].MaxTimestamp()
	}
	assert.EqualValues(t, 1005, stored("t", 0))
	assert.GreaterOrEqual(t, stored("t", 3), began)

	stamp := w.produce("stamped", newBatch(unstated, "a", "b")).LogAppendTime
	assert.GreaterOrEqual(t, stamp, began)
	assert.Equal(t, stamp, stored("stamped", 0))
}

func TestWithoutAcksNothingIsAnsweredAndAnErrorCloses(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	w, request := f.dial(), produceRequest("t", newBatch(nil, "a"))
	request.Acks = 0
	w.send(request)
	assert.EqualValues(t, 1, w.produce("t", newBatch(nil, "b")).BaseOffset)
	request.Topics[0].Topic = "missing"
	w.send(request)
	w.requireClosed()
}

func TestARetryIsStoredOnceEvenAfterARestartAndCompaction(t *testing.T) {
	f := newFixture(t)
	topic := f.createTopic("t", "cleanup.policy=compact")
	w := f.dial()
	id := ask[*kmsg.InitProducerIDResponse](w, &kmsg.InitProducerIDRequest{}).ProducerID
	numbered := func(epoch int16, sequence int32) []byte {
		return newBatch(func(b *kmsg.RecordBatch, r []kmsg.Record) {
			b.ProducerID, b.ProducerEpoch, b.FirstSequence, r[0].Key = id, epoch, sequence, []byte("k")
		}, "v")
	}
	for sequence := range int32(3) {
		require.EqualValues(t, sequence, w.produce("t", numbered(1, sequence)).BaseOffset)
	}
	require.NoError(t, topic.Roll(f.ctx(), 0))
	require.NoError(t, topic.Clean(f.ctx(), 0))
	f.restart()
	w = f.dial()
	assert.EqualValues(t, 1, w.produce("t", numbered(1, 1)).BaseOffset)
	assert.Equal(t, kerr.OutOfOrderSequenceNumber.Code, w.produce("t", numbered(1, 5)).ErrorCode)
	assert.Equal(t, kerr.InvalidProducerEpoch.Code, w.produce("t", numbered(0, 3)).ErrorCode)
	assert.EqualValues(t, 3, w.produce("t", numbered(1, 3)).BaseOffset)
	assert.NotEqual(t, id, ask[*kmsg.InitProducerIDResponse](w, &kmsg.InitProducerIDRequest{}).ProducerID)
}

func TestAFetchGivesTheWholeBatchesThatFit(t *testing.T) {
	const segmentBytes = 300_000
	f := newFixture(t)
	topic := f.createTopic("t", fmt.Sprint("segment.bytes=", segmentBytes))
	w, random := f.dial(), rand.New(rand.NewPCG(1, 2))
	var stored []batch.Batch
	for range 400 {
		value := strings.Repeat("x", 1<<random.IntN(14))
		b := batch.Batch(newBatch(nil, slices.Repeat([]string{value}, 1+random.IntN(3))...))
		b.SetBaseOffset(w.produce("t", b).BaseOffset)
		copy(b[12:16], make([]byte, 4)) // the leader epoch
		stored = append(stored, b)
	}
	partition, err := topic.Partition(0)
	require.NoError(t, err)
	segmentStarts, err := partition.PartOffsets(f.ctx())
	require.NoError(t, err)
	require.Greater(t, len(segmentStarts), 2)

	for range 500 {
		first, maxBytes := random.IntN(len(stored)), random.IntN(1<<random.IntN(20))
		want := slices.Clone([]byte(stored[first]))
		for _, b := range stored[first+1:] {
			if len(want)+len(b) > maxBytes || slices.Contains(segmentStarts, b.BaseOffset()) {
				break
			}
			want = append(want, b...)
		}
		from := stored[first].BaseOffset() + random.Int64N(stored[first].Span())
		got := w.fetch(fetchRequest("t", int32(maxBytes), from))[0].RecordBatches
		require.True(t, bytes.Equal(want, got), "%d bytes from offset %d: got %d, want %d", maxBytes, from, len(got), len(want))
	}
}

func TestOurFetchResponseIsWhatKmsgWouldEncode(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t", "partitions=3")
	w := f.dial()
	for partition, size := range []int{10, 10 * maxCopiedBytes} {
		request := produceRequest("t", newBatch(nil, strings.Repeat("x", size)))
		request.Topics[0].Partitions[0].Partition = int32(partition)
		ask[kmsg.Response](w, request)
	}
	for version := int16(4); version <= 12; version++ {
		request := fetchRequest("t", 1<<20, 0, 0, 0, 0)
		request.Version = version
		w.send(request)
		response := request.ResponseKind().(*kmsg.FetchResponse)
		body := w.receiveBody(response)
		require.NoError(t, response.ReadFrom(body))
		assert.Equal(t, response.AppendTo(nil), body)
		for i, p := range response.Topics[0].Partitions {
			assert.Len(t, batchesIn(t, p.RecordBatches), []int{1, 1, 0, 0}[i])
			assert.Equal(t, []int64{1, 1, 0, -1}[i], p.HighWatermark)
			assert.Equal(t, []int16{0, 0, 0, kerr.UnknownTopicOrPartition.Code}[i], p.ErrorCode)
		}
	}

	// Only a response's first batch may be over a limit.
	partitions := w.fetch(fetchRequest("t", 100, 0, 0))
	assert.Empty(t, partitions[1].RecordBatches)
	partitions = w.fetch(fetchRequest("t", 100, 1, 0))
	assert.NotEmpty(t, partitions[1].RecordBatches)
}

func TestAFetchWaitsForItsBytes(t *testing.T) {
	f := newFixture(t)
	topic := f.createTopic("t")
	w, request := f.dial(), fetchRequest("t", 1<<20, 0)
	request.MaxWaitMillis = 20
	assert.Empty(t, w.fetch(request)[0].RecordBatches)

	request.MaxWaitMillis, request.MinBytes = 1e6, 1000
	w.send(request)
	for _, size := range []int{1, 1000} {
		require.NoError(t, topic.Append(f.ctx(), 0, &engine.Record{Value: make([]byte, size)}))
	}
	assert.Len(t, batchesIn(t, receive[*kmsg.FetchResponse](w, request).Topics[0].Partitions[0].RecordBatches), 2)

	request.Topics[0].Partitions[0].FetchOffset = 3
	assert.Equal(t, kerr.OffsetOutOfRange.Code, w.fetch(request)[0].ErrorCode)

	request.Topics[0].Partitions[0].FetchOffset = 2
	w.send(request)
	require.NoError(t, f.engine.DeleteTopic(f.ctx(), "t"))
	assert.Equal(t, kerr.UnknownTopicOrPartition.Code, receive[*kmsg.FetchResponse](w, request).Topics[0].Partitions[0].ErrorCode)
}

func TestADamagedHeaderIsAnErrorAndWhatFollowsIsServed(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	w, one := f.dial(), newBatch(nil, "a")
	for range 3 {
		w.produce("t", one)
	}
	file, err := os.OpenFile(filepath.Join(f.dir, "t-0", "00000000000000000000.log"), os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteAt(make([]byte, 20), int64(len(one)))
	require.NoError(t, err)

	assert.Equal(t, kerr.CorruptMessage.Code, w.fetch(fetchRequest("t", 1000, 1))[0].ErrorCode)
	assert.Contains(t, f.logged(), "offsets 1-1")
	assert.EqualValues(t, 2, batchesIn(t, w.fetch(fetchRequest("t", 1000, 2))[0].RecordBatches)[0].BaseOffset())
}

func TestListOffsets(t *testing.T) {
	f := newFixture(t)
	topic := f.createTopic("t", "retention.ms=-1")
	w := f.dial()
	find := func(timestamp int64) [2]int64 {
		answer := ask[*kmsg.ListOffsetsResponse](w, &kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: timestamp}}},
		}}).Topics[0].Partitions[0]
		require.Zero(t, answer.ErrorCode)
		return [2]int64{answer.Offset, answer.Timestamp}
	}
	assert.Equal(t, [2]int64{-1, -1}, find(offsetOfMaxTime))
	w.produce("t", newBatch(func(b *kmsg.RecordBatch, r []kmsg.Record) {
		b.FirstTimestamp, r[1].TimestampDelta64, r[2].TimestampDelta64, r[3].TimestampDelta64 = 100, 30, 10, 20
	}, "a", "b", "c", "d"))
	assert.Equal(t, [2]int64{4, -1}, find(latestOffset))
	assert.Equal(t, [2]int64{1, 130}, find(101))
	assert.Equal(t, [2]int64{-1, -1}, find(131))
	assert.Equal(t, [2]int64{1, 130}, find(offsetOfMaxTime))
	require.NoError(t, topic.DeleteBefore(f.ctx(), 0, 2))
	assert.Equal(t, [2]int64{2, -1}, find(earliestOffset))
	assert.Equal(t, [2]int64{2, 110}, find(0))
	assert.Equal(t, [2]int64{3, 120}, find(offsetOfMaxTime))
	assert.Equal(t, kerr.OffsetOutOfRange.Code, w.fetch(fetchRequest("t", 1, 1))[0].ErrorCode)
}

func TestRecordsWithoutAKeyAreNamed(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t", "cleanup.policy=compact")
	answer := f.dial().produce("t", newBatch(func(_ *kmsg.RecordBatch, records []kmsg.Record) {
		records[0].Key, records[2].Key = []byte("k"), []byte("k")
	}, "a", "b", "c", "d"))
	assert.Equal(t, kerr.InvalidRecord.Code, answer.ErrorCode)
	var indexes []int32
	for _, bad := range answer.ErrorRecords {
		indexes = append(indexes, bad.RelativeOffset)
	}
	assert.Equal(t, []int32{1, 3}, indexes)
}

func TestAProducerOutlivesItsTopic(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	w := f.dial()
	id := ask[*kmsg.InitProducerIDResponse](w, &kmsg.InitProducerIDRequest{Version: 4}).ProducerID
	for sequence := range int32(3) {
		answer := w.produce("t", newBatch(func(b *kmsg.RecordBatch, _ []kmsg.Record) {
			b.ProducerID, b.ProducerEpoch, b.FirstSequence = id, 0, sequence
		}, "v"))
		require.Zero(t, answer.ErrorCode)
		require.Zero(t, answer.BaseOffset)
		require.NoError(t, f.engine.DeleteTopic(f.ctx(), "t"))
		f.createTopic("t")
	}
}

func TestAnUncleanStartFencesTheOldEpoch(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	f.dial().produce("t", newBatch(nil, "a", "b"))
	f.stop()
	require.NoError(t, os.Remove(filepath.Join(f.dir, "topicfs.clean")))
	f.start()
	w := f.dial()
	w.produce("t", newBatch(nil, "c"))

	assert.EqualValues(t, 1, ask[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12}).Topics[0].Partitions[0].LeaderEpoch)
	request := fetchRequest("t", 1000, 0)
	for epoch, code := range map[int32]int16{-1: 0, 0: kerr.FencedLeaderEpoch.Code, 1: 0, 2: kerr.UnknownLeaderEpoch.Code} {
		request.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
		answer := w.fetch(request)[0]
		assert.Equal(t, code, answer.ErrorCode, "epoch %d", epoch)
		for i, b := range batchesIn(t, answer.RecordBatches) {
			assert.EqualValues(t, i, b.LeaderEpoch())
		}
	}
	for epoch, end := range map[int32]int64{-1: -1, 0: 2, 1: 3, 2: -1} {
		answer := ask[*kmsg.OffsetForLeaderEpochResponse](w, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: 1, LeaderEpoch: epoch}}},
		}})
		assert.Equal(t, end, answer.Topics[0].Partitions[0].EndOffset, "epoch %d", epoch)
	}
	assert.NotContains(t, f.logged(), "has risen")
}
