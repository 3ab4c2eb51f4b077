package listener

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/batch"
)

func (f *fixture) firstSegment(topic string) string {
	return filepath.Join(f.dir, topic+"-0", "00000000000000000000.log")
}

func offsetsIn(t testing.TB, b batch.Batch) (offsets []int64) {
	var records batch.Reader
	var rec batch.Record
	for records.Reset(b); records.Next(&rec); {
		offsets = append(offsets, rec.Offset)
	}
	require.NoError(t, records.Err())
	return offsets
}

// The batches are about a quarter of the gap between two index entries, so the damage
// falls on one that the index names and on those around it.
func TestNoFlippedBitReachesAClient(t *testing.T) {
	const count, epochAt, magicAt = 16, 12, 16
	f := newFixture(t, "log.pack.enable=false")
	topic := f.createTopic("t")
	w, one := f.dial(), newBatch(nil, strings.Repeat("x", 500), strings.Repeat("y", 500))
	for range count {
		w.produce("t", one)
	}
	require.NoError(t, topic.Roll(f.ctx(), 0))
	sound, err := os.ReadFile(f.firstSegment("t"))
	require.NoError(t, err)
	stretch := func(from, to int) []byte { return sound[from*len(one) : to*len(one)] }

	for i, at := range []int{0, 6, 7, 7, 7, 7, 7, 8, 10, 11, 12, 15, 16, 17, 22, 26, 60, 500} {
		damaged, content := 6+i%5, slices.Clone(sound)
		content[damaged*len(one)+at] ^= []byte{0x80, 0x02, 0x10}[i%3]
		f.stop()
		require.NoError(t, os.WriteFile(f.firstSegment("t"), content, 0))
		f.log.Reset()
		f.start()
		w := f.dial()
		for _, first := range []int{damaged, damaged + 1, damaged - 1, 0, damaged, damaged + 1, 0} {
			got := w.fetch(fetchRequest("t", 1<<20, int64(2*first+i%2)))[0]
			want, code := slices.Clone(stretch(first, count)), int16(0)
			switch {
			case first > damaged:
			case epochAt <= at && at < magicAt:
				copy(want[(damaged-first)*len(one)+epochAt:], "\xff\xff\xff\xff")
			case first == damaged:
				want, code = nil, kerr.CorruptMessage.Code
			default:
				want = stretch(first, damaged)
			}
			require.Equal(t, code, got.ErrorCode, "byte %d of batch %d, from batch %d", at, damaged, first)
			require.True(t, bytes.Equal(want, got.RecordBatches), "byte %d of batch %d, from batch %d", at, damaged, first)
		}
		assert.Regexp(t, fmt.Sprintf("position %d, offsets|has a leader epoch", damaged*len(one)), f.logged())
	}
}

func TestAStoredBatchIsCheckedOnce(t *testing.T) {
	const count = 100
	f := newFixture(t)
	topic := f.createTopic("t")
	w, one := f.dial(), newBatch(nil, strings.Repeat("x", 100_000))
	for range count {
		w.produce("t", one)
	}
	require.NoError(t, topic.Roll(f.ctx(), 0))
	// The kernel counts the bytes as read once by sendfile, and once by the client.
	timesChecked := func() float64 {
		self, err := procfs.Self()
		require.NoError(t, err)
		before, err := self.IO()
		if err != nil {
			t.Skip("the kernel does not count what is read: ", err)
		}
		w := f.dial()
		for _, first := range rand.New(rand.NewPCG(1, 2)).Perm(count / 10) {
			require.Len(t, w.fetch(fetchRequest("t", int32(10*len(one)+5), int64(10*first)))[0].RecordBatches, 10*len(one))
		}
		after, err := self.IO()
		require.NoError(t, err)
		return float64(after.RChar-before.RChar)/float64(count*len(one)) - 2
	}
	assert.Less(t, timesChecked(), 0.1, "what was just appended")
	f.restart()
	assert.Greater(t, timesChecked(), 0.9)
	assert.Less(t, timesChecked(), 0.1)
}

// compacted makes a topic with gaps of every kind, and returns its records' offsets and its end.
func (f *fixture) compacted(name, codec string, random *rand.Rand) (kept []int64, end int64) {
	topic := f.createTopic(name, "cleanup.policy=compact", "delete.retention.ms=0", "segment.bytes=30000", "compression.type="+codec)
	value := make([]byte, 5000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	add := func(rec *engine.Record) {
		require.NoError(f.t, topic.Append(f.ctx(), 0, rec))
		end++
	}
	for range 40 {
		size, keep := []int{1, len(value)}[random.IntN(2)], random.IntN(2) == 0
		for range 1 + random.IntN(1+random.IntN(12)) {
			key := "dropped"
			if keep {
				key, kept = fmt.Sprint(end), append(kept, end)
			}
			add(&engine.Record{Key: []byte(key), Value: value[:size]})
		}
	}
	add(&engine.Record{Key: []byte("dropped")})
	require.Eventually(f.t, func() bool {
		return assert.NoError(f.t, topic.Clean(f.ctx(), 0)) && f.countRecords(name) == len(kept)
	}, patience, pollInterval)
	return kept, end
}

func (f *fixture) countRecords(topic string) (count int) {
	paths, _ := filepath.Glob(filepath.Join(f.dir, topic+"-0", "*.log"))
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		for b := batch.Batch(content); len(b) > 0; b = b[b.Size():] {
			count += b.Count()
		}
	}
	return count
}

func TestEveryBatchThatIsSentHasARecordThatWasAskedFor(t *testing.T) {
	f := newFixture(t)
	for seed, codec := range []string{"uncompressed", "lz4"} {
		kept, end := f.compacted(codec, codec, rand.New(rand.NewPCG(uint64(seed), 1)))
		for range 2 { // as just written, and as found on the disk
			w := f.dial()
			for from := range end {
				i, _ := slices.BinarySearch(kept, from)
				for _, maxBytes := range []int32{1, 12_000, 1 << 20} {
					got := w.fetch(fetchRequest(codec, maxBytes, from))[0]
					batches := batchesIn(t, got.RecordBatches)
					require.NotEmpty(t, batches)
					require.True(t, len(batches) == 1 || len(got.RecordBatches) <= int(maxBytes))
					if i == len(kept) {
						require.Equal(t, []batch.Batch{batch.Gap(from, end)}, batches)
						continue
					}
					var offsets []int64
					for _, b := range batches {
						wanted := slices.DeleteFunc(offsetsIn(t, b), func(offset int64) bool { return offset < from })
						require.NotEmpty(t, wanted, "from %d", from)
						offsets = append(offsets, wanted...)
					}
					require.Equal(t, kept[i:][:len(offsets)], offsets, "from %d", from)
				}
			}
			f.restart()
		}
	}
}

func TestAGapAtTheEndOfALog(t *testing.T) {
	f := newFixture(t)
	kept, end := f.compacted("t", "producer", rand.New(rand.NewPCG(1, 1)))
	from := kept[len(kept)-1] + 1
	f.createTopic("large")
	w := f.dial()
	w.produce("large", newBatch(nil, strings.Repeat("x", 1000)))
	inGap := func(version int16, waitMillis int32) *kmsg.FetchRequest {
		request := fetchRequest("t", 100, from)
		request.Version, request.MaxWaitMillis = version, waitMillis
		return request
	}

	got := w.fetch(inGap(12, 1e6))[0]
	assert.EqualValues(t, from, binary.BigEndian.Uint64(got.RecordBatches))
	assert.Equal(t, end, batchesIn(t, got.RecordBatches)[0].NextOffset())
	assert.Equal(t, got.RecordBatches, w.fetch(inGap(kafkaJSFetchVersion, 1))[0].RecordBatches)
	got = w.fetch(inGap(kafkaGoFetchVersion, 1))[0]
	assert.Empty(t, got.RecordBatches)
	assert.Equal(t, from, got.HighWatermark)

	// A client that stays in the gap still gets another partition's batch that is over its limit.
	both := inGap(kafkaJSFetchVersion, 1e6)
	both.Topics = append(both.Topics, fetchRequest("large", 100, 0).Topics...)
	assert.NotEmpty(t, ask[*kmsg.FetchResponse](w, both).Topics[1].Partitions[0].RecordBatches)

	waiting := map[*kmsg.FetchRequest]wire{inGap(kafkaGoFetchVersion, 1e6): f.dial(), inGap(kafkaJSFetchVersion, 1e6): f.dial()}
	for request, w := range waiting {
		w.send(request)
	}
	w.fetch(inGap(kafkaJSFetchVersion, 100)) // which gives the others time to be answered too early
	w.produce("t", newBatch(func(_ *kmsg.RecordBatch, records []kmsg.Record) { records[0].Key = []byte("k") }, "new"))
	for request, w := range waiting {
		got := receive[*kmsg.FetchResponse](w, request).Topics[0].Partitions[0]
		assert.Equal(t, []int64{end}, offsetsIn(t, batchesIn(t, got.RecordBatches)[0]))
		assert.Equal(t, end+1, got.HighWatermark)
	}
}
