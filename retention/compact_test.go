package retention

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
)

const compacted = "cleanup.policy=compact"

func TestLatestValuesStayAtTheirOffsets(t *testing.T) {
	r := newFixture(t, compacted)
	r.writeSegment("K1=V1", "K2=V1", "K1=V2", "K2=V2", "K1=V3", "K3=V1")
	r.write("K1=active", "K1=too")
	require.Positive(t, r.compact().FreedBytes)
	require.Equal(t, []string{"3:K2=V2", "4:K1=V3", "5:K3=V1", "6:K1=active", "7:K1=too"}, r.records())
}

func TestDirtyRatioAndLagsDecideWhatIsDue(t *testing.T) {
	r := newFixture(t, compacted, "min.compaction.lag.ms=1m", "max.compaction.lag.ms=1h")
	r.writeSegment(numbered("k%d=1", 20)...)
	require.False(t, r.isDue())
	require.Zero(t, r.compact())
	r.advance(time.Minute)
	require.True(t, r.isDue())
	r.compact()
	require.False(t, r.isDue())

	r.writeSegment("k0=2")
	r.advance(time.Hour)
	require.False(t, r.isDue(), "the dirty ratio is low")
	r.advance(time.Millisecond)
	require.True(t, r.isDue())
	r.compact()

	r.write("k1=2")
	r.advance(2 * time.Hour)
	require.True(t, r.isDue(), "the active segment of a quiet topic is overdue")
	r.compact()
	require.Equal(t, "2:k2=1", r.records()[0])
	require.False(t, r.isDue())
}

func TestRecordsWithoutKeysAreKept(t *testing.T) {
	for _, mapBytes := range []int64{0, roomyMap} {
		r := newFixture(t, compacted, "delete.retention.ms=0")
		r.writeSegment("=1", "a=1", "=2", "b=1", "", "a=2")
		r.build(func(b *batch.Builder) { b.Add(&batch.Record{Key: []byte{}, Value: []byte("empty key")}) })
		require.NoError(t, r.Roll())
		for range 3 {
			r.compactWith(mapBytes)
			require.Equal(t, []string{"0:=1", "2:=2", "3:b=1", "4:", "5:a=2", "6:=empty key"}, r.records())
			require.False(t, r.isDue(), "a null value without a key is no tombstone")
			r.advance(time.Hour)
		}
	}
}

func TestRecordsWithoutKeysAreKeptAcrossAGapWiderThanTheMap(t *testing.T) {
	r := newFixture(t, compacted)
	r.write("=1", "a=1")
	r.build(func(b *batch.Builder) { b.SkipTo(maxOffsets) })
	r.writeSegment("=2", "a=2")
	r.compact()
	require.Equal(t, []string{"0:=1", fmt.Sprint(maxOffsets+2, ":=2"), fmt.Sprint(maxOffsets+3, ":a=2")}, r.records())
}

// KAFKA-3894
func TestSegmentWithMoreKeysThanTheMapConverges(t *testing.T) {
	r := newFixture(t, compacted)
	r.writeSegment(slices.Concat(numbered("k%d=old", 300), numbered("k%d=new", 300))...)
	require.Greater(t, r.compactWith(1024).Retired, 5)
	require.Len(t, r.records(), 300)
	require.Equal(t, "300:k0=new", r.records()[0])
	require.EqualValues(t, 600, r.CleanedTo())
}

func TestKeyMapGrowsToNeedWithinItsBound(t *testing.T) {
	const limit = 1 << 20
	m := newKeyMap(limit, math.MaxInt64)
	defer func() { require.NoError(t, m.close()) }()
	for offset := int64(0); ; offset++ {
		before := len(m.table)
		taken, err := m.putAll([]keyEntry{new(pass).entryFor(fmt.Append(nil, offset), offset)})
		require.NoError(t, err)
		if len(m.table) != before {
			require.LessOrEqual(t, before+len(m.table), limit)
			require.LessOrEqual(t, len(m.table), slotBytes*max(minSlots, 6*m.keys))
		}
		if taken == 0 {
			set := m.offsets()
			require.EqualValues(t, offset, set.count(0, math.MaxInt64))
			require.Greater(t, offset, int64(limit/30))
			return
		}
	}
}

// KAFKA-8764
func TestProgressMovesPastGaps(t *testing.T) {
	r := newFixture(t, compacted)
	r.build(func(b *batch.Builder) {
		b.SkipTo(5)
		b.Add(record("a=1", epochMs))
		b.SkipTo(50)
	})
	require.NoError(t, r.Roll())
	r.compact()
	r.restart()
	require.EqualValues(t, 50, r.CleanedTo())
	require.False(t, r.isDue())
}

// KAFKA-8522
func TestTombstoneOnAQuietTopicGoesAtItsHorizon(t *testing.T) {
	r := newFixture(t, compacted, "delete.retention.ms=1h")
	r.writeSegment("a=1", "b=1", "a")
	r.advance(48 * time.Hour) // its time starts when it is first compacted
	r.compact()
	r.restart()
	r.advance(time.Hour - time.Millisecond)
	require.False(t, r.isDue())
	r.compact()
	require.Equal(t, []string{"1:b=1", "2:a"}, r.records())

	r.advance(time.Millisecond)
	require.True(t, r.isDue())
	r.compact()
	require.Equal(t, []string{"1:b=1"}, r.records())
	require.False(t, r.isDue())
}

// KAFKA-17076 and KAFKA-7385
func TestLogEndOutlivesAllItsRecords(t *testing.T) {
	r := newFixture(t, compacted, "delete.retention.ms=0")
	r.writeSegment("a=1", "a")
	for range 3 {
		r.compact()
		r.restart()
	}
	require.Empty(t, r.records())
	r.writeSegment("a=2")
	r.compact()
	require.Equal(t, []string{"2:a=2"}, r.records())
}

// KAFKA-5413 and KAFKA-12889
func TestMergesNeverOverflowARelativeOffset(t *testing.T) {
	const step = 1 << 29
	r := newFixture(t, compacted)
	for i := range 9 {
		r.build(func(b *batch.Builder) {
			b.Add(record(fmt.Sprintf("k%d=v", min(i, 1)), epochMs))
			b.SkipTo(step)
		})
		require.NoError(t, r.Roll())
	}
	r.compact()
	r.restart()
	require.Equal(t, []int64{0, 4 * step, 8 * step, 9 * step}, r.bases())
	require.Equal(t, []string{"0:k0=v", fmt.Sprint(8*step, ":k1=v")}, r.records())
}

// KAFKA-6834 and KAFKA-5316
func TestBatchOverTodaysLimitSurvivesWhole(t *testing.T) {
	for _, codec := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		large := "large=" + strings.Repeat("x", 900<<10)
		r := newFixture(t, compacted, "compression.type="+codec)
		r.writeSegment("a=1", large, "a=2")
		before := r.Segments()[0].Bytes
		r.configure("max.message.bytes=100", "compression.type=uncompressed")
		r.compact()
		require.Equal(t, []string{"1:" + large, "2:a=2"}, r.records())
		require.Less(t, r.Segments()[0].Bytes, before, "%s records are kept compressed", codec)
	}
}

// KAFKA-9133 and KAFKA-9826
func TestStartInsideTheActiveSegmentLeavesNothingToDo(t *testing.T) {
	r := newFixture(t, compacted, "min.cleanable.dirty.ratio=0")
	r.writeSegment("a=1")
	r.write("a=2", "a=3", "a=4")
	require.NoError(t, r.DeleteBefore(2))
	r.disk.Hook(func(op disktest.Op) error { return fmt.Errorf("the cleaner did %v", op) })
	require.False(t, r.isDue())
	require.Zero(t, r.compact())
	require.False(t, r.Dirty())
}

func TestSmallSegmentsMergeAndUnchangedLargeOnesAreLeftAlone(t *testing.T) {
	r := newFixture(t, compacted, "segment.bytes=4096")
	r.writeSegment(numbered("large%d=0123456789", 120)...)
	for _, text := range numbered("small%d=1", 5) {
		r.writeSegment(text)
	}
	require.Equal(t, 5, r.compact().Retired)
	require.Equal(t, []int64{0, 120, 125}, r.bases())

	r.disk.Hook(func(op disktest.Op) error { return fmt.Errorf("the cleaner did %v", op) })
	require.Zero(t, r.compact())
}

func TestDamagedBatchStopsCompactionAndCostsNothing(t *testing.T) {
	for _, damaged := range []string{"t-0/00000000000000000000.log", "t-0/00000000000000000002.log"} {
		r := newFixture(t, compacted, "delete.retention.ms=0")
		r.writeSegment("a=1", "b=1")
		r.compact()
		r.writeSegment("a", "b=2")
		before := r.records()
		require.NoError(t, r.disk.Flip(damaged, 65, 1))
		for range 2 {
			_, err := Compact(t.Context(), r.Log, nil, r.policy, r.now, roomyMap)
			require.ErrorIs(t, err, fault.Damaged)
			require.ErrorContains(t, err, damaged)
		}
		require.NoError(t, r.disk.Flip(damaged, 65, 1))
		require.Equal(t, before, r.records())
	}
}

func TestAppendsNeverWaitForTheCleanerAndItCanBeCancelled(t *testing.T) {
	r := newFixture(t, compacted, "segment.bytes=1024")
	r.writeSegment(slices.Repeat(numbered("k%d=v", 100), 3)...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	// Before each step that the cleaner takes on the disk, an append runs to its end.
	appended, commits := 0, 0
	var hook func(disktest.Op) error
	hook = func(op disktest.Op) error {
		if strings.HasSuffix(op.Path, "manifest.tmp") && op.Name == "rename" {
			if commits++; commits == 2 {
				cancel()
			}
		}
		r.disk.Hook(nil)
		defer r.disk.Hook(hook)
		done := make(chan struct{})
		go func() {
			defer close(done)
			r.write("late=v")
		}()
		select {
		case <-done:
			appended++
		case <-time.After(time.Minute):
			t.Fatalf("an append waits while the cleaner does %v", op)
		}
		return nil
	}
	r.configure("segment.bytes=1048576")
	r.write("late=v")
	require.NoError(t, r.Checkpoint())
	r.disk.Hook(hook)
	_, err := Compact(ctx, r.Log, nil, r.policy, r.now, 2048)
	r.disk.Hook(nil)
	require.ErrorIs(t, err, context.Canceled)
	require.Greater(t, appended, 20)
	for path := range r.disk.Files() {
		require.NotContains(t, path, ".cleaned")
	}
}

// modelRecord is a record in the simple model that compaction is compared with.
type modelRecord struct {
	offset, timestamp int64
	text              string
	horizon           int64
}

func compactModel(log []modelRecord, closedEnd, now, graceMs int64) (kept []modelRecord) {
	latest := map[string]int64{}
	keyOf := func(rec modelRecord) string { return strings.Split(rec.text, "=")[0] }
	for _, rec := range log {
		if rec.offset < closedEnd {
			latest[keyOf(rec)] = rec.offset
		}
	}
	for _, rec := range log {
		if rec.offset < closedEnd && keyOf(rec) != "" && (latest[keyOf(rec)] != rec.offset || isPast(rec.horizon, now)) {
			continue
		}
		if rec.offset < closedEnd && rec.horizon == 0 && !strings.Contains(rec.text, "=") {
			rec.horizon = now + graceMs
		}
		kept = append(kept, rec)
	}
	return kept
}

func TestCompactionMatchesASimpleModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const graceMs = 1000
		r := newFixture(t, compacted, fmt.Sprint("delete.retention.ms=", graceMs))
		var model []modelRecord
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				_, offset := r.Bounds()
				keys, padding := rapid.SampledFrom([]int{3, 200}).Draw(t, "keys"), rapid.SampledFrom([]int{0, 300}).Draw(t, "padding")
				var texts []string
				for _, n := range rapid.SliceOfN(rapid.IntRange(0, 4*keys), 1, 60).Draw(t, "records") {
					text := fmt.Sprint("k", n%keys)
					if n/keys != 1 {
						text += fmt.Sprintf("=%0*d", padding, offset)
					}
					if n%keys == 2 && n/keys != 1 {
						text = strings.TrimPrefix(text, "k2")
					}
					texts = append(texts, text)
					model = append(model, modelRecord{offset: offset, timestamp: r.now.UnixMilli(), text: text})
					offset++
				}
				r.write(texts...)
			},
			"configure": func(t *rapid.T) {
				r.configure(rapid.SampledFrom([]string{
					"segment.bytes=1024", "segment.bytes=30000", "compression.type=lz4", "compression.type=producer",
					"message.timestamp.type=LogAppendTime", "message.timestamp.type=CreateTime", "index.interval.bytes=0",
				}).Draw(t, "setting"))
			},
			"roll":    func(*rapid.T) { require.NoError(t, r.Roll()) },
			"wait":    func(*rapid.T) { r.advance(600 * time.Millisecond) },
			"restart": func(*rapid.T) { r.restart() },
			"delete": func(t *rapid.T) {
				start, end := r.Bounds()
				offset := rapid.Int64Range(start, min(end, start+20)).Draw(t, "offset")
				require.NoError(t, r.DeleteBefore(offset))
				model = slices.DeleteFunc(model, func(rec modelRecord) bool { return rec.offset < offset })
			},
			"trim": func(t *rapid.T) {
				before := r.records()
				r.trim()
				require.Equal(t, before, r.records())
				start, _ := r.Bounds()
				holds, err := holdsRecordsBelow(t.Context(), r.SegmentAt(start), start)
				require.NoError(t, err)
				require.False(t, holds)
			},
			"compact": func(t *rapid.T) {
				r.compactWith(rapid.SampledFrom([]int64{400, roomyMap}).Draw(t, "map"))
				require.False(t, r.isDue())
				model = compactModel(model, slices.Max(r.bases()), r.now.UnixMilli(), graceMs)
				var want []string
				var lineBytes int64
				for _, rec := range model {
					want = append(want, fmt.Sprintf("%d:%s", rec.offset, rec.text))
					_, value, _ := strings.Cut(rec.text, "=")
					lineBytes += int64(len(value)) + 1
				}
				require.Equal(t, want, r.records())
				rest := model
				r.each(func(_ batch.Batch, rec *batch.Record) {
					require.Equal(t, rest[0].timestamp, rec.Timestamp)
					rest = rest[1:]
				})
				_, size, err := r.Range(0, math.MaxInt64, batch.Lines()).Grow(context.Background())
				require.NoError(t, err)
				require.Equal(t, lineBytes, size)
			},
		})
	})
}
