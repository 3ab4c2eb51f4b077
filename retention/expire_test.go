package retention

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
)

func TestTimeRetentionStopsAtTheFirstSegmentItKeeps(t *testing.T) {
	r := newFixture(t, "retention.ms=1000")
	for _, age := range []int64{5000, 1001, 1000, 9000} {
		r.writeAt(epochMs - age)
		require.NoError(t, r.Roll())
	}
	require.Equal(t, 2, r.expire().Retired)
	require.Equal(t, []int64{2, 3, 4}, r.bases())

	require.Contains(t, r.disk.Files(), "t-0/00000000000000000000.log.deleted")
	require.NoError(t, r.Purge(r.now))
	require.NotContains(t, r.disk.Files(), "t-0/00000000000000000000.log.deleted")
}

func TestSizeRetentionNeverGoesBelowItsLimit(t *testing.T) {
	r := newFixture(t, "retention.ms=-1")
	for range 4 {
		r.writeSegment("k=v")
	}
	each := r.Segments()[0].Bytes
	r.advance(1000 * time.Hour)
	require.Zero(t, r.expire())

	r.configure(fmt.Sprint("retention.bytes=", 2*each+1))
	require.Equal(t, Result{Retired: 1, FreedBytes: each, From: 0, To: 1, BySize: true}, r.expire())
	r.configure(fmt.Sprint("retention.bytes=", 2*each))
	require.Equal(t, 1, r.expire().Retired)
	r.write("k=v")
	r.configure("retention.bytes=0")
	r.expire()
	require.Equal(t, []int64{5}, r.bases())
}

func TestEachPolicyActsOnlyWhenChosen(t *testing.T) {
	for policy, left := range map[string][]string{
		"delete": {"1:a=1", "2:a=2"}, "compact": {"0:old=1", "2:a=2"}, "compact,delete": {"2:a=2"},
	} {
		r := newFixture(t, "cleanup.policy="+policy, "retention.ms=1h")
		r.writeSegment("old=1")
		r.advance(2 * time.Hour)
		r.writeSegment("a=1", "a=2")
		r.expire()
		r.compact()
		require.Equal(t, left, r.records(), policy)
	}
}

// KAFKA-6388
func TestIndexWithoutCapacityStillTakesAppends(t *testing.T) {
	r := newFixture(t, "segment.index.bytes=4")
	r.write("a=1")
	r.write("b=2")
	require.Equal(t, []string{"0:a=1", "1:b=2"}, r.records())
}

// redpanda-data/redpanda#11450
func TestOffsetsGoOnAfterAllHasExpired(t *testing.T) {
	for _, rolled := range []bool{true, false} {
		r := newFixture(t, "retention.ms=1h")
		r.writeSegment(numbered("k=%d", 11)...)
		r.write(numbered("k=%d", 5)...)
		if rolled {
			require.NoError(t, r.Roll())
		}
		r.advance(2 * time.Hour)
		require.Equal(t, 2, r.expire().Retired)
		require.Zero(t, r.expire())
		r.restart()
		start, end := r.Bounds()
		require.Equal(t, [2]int64{16, 16}, [2]int64{start, end})
		r.write("k=next")
		require.Equal(t, []string{"16:k=next"}, r.records())
	}
}

// KAFKA-12177
func TestUnexpiredSegmentBelowTheStartHoldsNothingUp(t *testing.T) {
	r := newFixture(t, "retention.ms=1000")
	for _, timestamp := range []int64{epochMs, epochMs - 5000, epochMs} {
		r.writeAt(timestamp)
		require.NoError(t, r.Roll())
	}
	require.NoError(t, r.DeleteBefore(1))
	r.expire()
	require.Equal(t, []int64{2, 3}, r.bases())
	require.Zero(t, r.expire())
}

// redpanda-data/redpanda#4010 and #4035
func TestLargestTimestampStaysExactFarFromTheFirst(t *testing.T) {
	const far = 1 << 33
	r := newFixture(t, "retention.ms=1000", "segment.ms=9223372036854775807")
	r.writeAt(epochMs, epochMs-far, epochMs+far, epochMs-1)
	require.NoError(t, r.Sync())
	require.NoError(t, r.disk.SyncDir("."))
	r.writeAt(epochMs + 2*far)
	r.disk = r.disk.PowerCut(0) // which truncates that last one
	r.open()

	r.now = time.UnixMilli(epochMs + far + 1000)
	require.Zero(t, r.expire())
	r.advance(time.Millisecond)
	require.Equal(t, 1, r.expire().Retired)
}

// redpanda-data/redpanda#6606 and #18112
func TestSeekByTimeFindsTheRecordAndKeepsToTheStart(t *testing.T) {
	r := newFixture(t)
	r.writeAt(100, 300, 200, 400)
	r.writeAt(500)
	seek := func(timestamp int64) int64 {
		offset, found, err := r.OffsetForTime(context.Background(), timestamp)
		require.NoError(t, err)
		require.True(t, found)
		return offset
	}
	require.EqualValues(t, 1, seek(150))
	require.EqualValues(t, 3, seek(301))
	require.NoError(t, r.DeleteBefore(2))
	require.EqualValues(t, 2, seek(0))
}

func TestSegmentWithoutRecordsDoesNotMoveTheStartAlone(t *testing.T) {
	r := newFixture(t, "retention.ms=1h")
	r.build(func(b *batch.Builder) { b.SkipTo(10) })
	require.NoError(t, r.Roll())
	r.writeSegment("a=1")
	require.Zero(t, r.expire())
	r.advance(2 * time.Hour)
	require.Equal(t, 2, r.expire().Retired)
}

func TestNothingExpiresByDefault(t *testing.T) {
	r := newFixture(t)
	r.writeSegment("a=1")
	r.advance(100 * 365 * 24 * time.Hour)
	require.Zero(t, r.expire())
}

func TestRecordsWithoutTimestampsAgeByTheirFile(t *testing.T) {
	r := newFixture(t, "cleanup.policy=compact,delete", "retention.ms=2h", "min.compaction.lag.ms=1h")
	r.writeAt(batch.NoTimestamp, batch.NoTimestamp)
	require.NoError(t, r.Roll())
	require.NoError(t, r.disk.SetModified(r.SegmentAt(0).Path(), r.now))
	require.Zero(t, r.compact(), "they are too young")

	r.advance(2 * time.Hour)
	require.Zero(t, r.expire())
	r.compact()
	require.Zero(t, r.expire(), "compaction does not make them older")
	require.Equal(t, []string{"1:k=v"}, r.records())
	r.advance(time.Millisecond)
	require.True(t, r.expire().ByAge, "nor younger")
	require.Empty(t, r.records())
}
