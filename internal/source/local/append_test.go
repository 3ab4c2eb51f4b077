package local

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/cores"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/source"
)

func TestALargeAppendReachesEachPartitionOnce(t *testing.T) {
	const partitions = 16
	r := newFixture(t, disktest.New(), fmt.Sprint("num.partitions=", partitions))
	wide := r.create("wide")
	value := strings.Repeat("v", cores.MinBytes/partitions)
	var writes []source.Write
	for number := range partitions {
		var builder batch.Builder
		builder.Reset(batch.Shape{}, 0)
		builder.Add(&batch.Record{Timestamp: epochMs, Key: []byte(fmt.Sprint(number)), Value: []byte(value)})
		writes = append(writes, source.Write{Partition: number, Batches: builder.Finish()})
	}
	wide.Append(t.Context(), writes, source.AppendOptions{})
	for number, w := range writes {
		require.NoError(t, w.Err)
		require.Equal(t, 1, w.Stored)
		require.Equal(t, map[int64]string{0: fmt.Sprint(number, "=", value)}, r.read(wide, number))
	}
}

// wideWrite appends the next count records to each partition, in one call.
func wideWrite(r *fixture, t *topic, count int64) []source.Write {
	var writes []source.Write
	for number := t.Info().Partitions - 1; number >= 0; number-- {
		_, end, _ := t.Partition(number).Bounds(r.t.Context())
		var records []string
		for i := range count {
			records = append(records, recordAt(t.Info().ID, number, end+i))
		}
		writes = append(writes, source.Write{Partition: number, Batches: r.encode(t, records)})
	}
	t.Append(r.t.Context(), writes, source.AppendOptions{})
	return writes
}

func requireEnds(t *testing.T, r *fixture, end int64, where string) {
	t.Helper()
	wide := r.topic("wide")
	for number := range wide.Info().Partitions {
		records := r.read(wide, number)
		require.Len(t, records, int(end), where)
		require.NoError(t, auditRecords(wide, number, 0, end, records), where)
	}
}

func TestAWideWriteIsAllOrNothingAtEveryStep(t *testing.T) {
	t.Parallel()
	mount := sweptSettings(t)
	for _, fault := range faults() {
		if fault.Errno == syscall.EIO && fault.Lasting {
			continue // nothing can be undone; see the next test
		}
		for ; ; fault.At++ {
			where, fsys := fmt.Sprintf("%+v", fault), disktest.New()
			r, err := openStill(t, fsys, mount)
			require.NoError(t, err)
			wide := r.create("wide")
			require.NoError(t, wideWrite(r, wide, 1)[0].Err)
			r.checkpointAll()

			struck := fsys.Fail(fault)
			writes := wideWrite(r, wide, 14) // across rolls
			fsys.Hook(nil)
			end := 1 + int64(writes[0].Stored)
			for _, w := range writes {
				require.Equal(t, writes[0].Stored, w.Stored, where)
				require.Equal(t, w.Err == nil, w.Stored == 14, where)
			}
			requireEnds(t, r, end, where)
			requireEnds(t, newFixture(t, fsys.Killed()), end, where)
			for seed := uint64(1); end == 1 && seed < 4; seed++ {
				requireEnds(t, newFixture(t, fsys.PowerCut(seed+uint64(fault.At))), end, where)
			}

			// Other batches take the offsets, and roll at other places.
			for range 9 {
				require.NoError(t, wideWrite(r, wide, 1)[0].Err, where)
			}
			wide.flushNow()
			after := newFixture(t, fsys.PowerCut(uint64(fault.At)))
			requireEnds(t, after, end+9, where)
			require.Empty(t, after.reports.String(), where)
			require.NoError(t, r.Close())
			require.Zero(t, fsys.OpenFiles())
			if !struck() {
				break
			}
		}
	}
}

func TestAPartitionThatCannotBeCutBackSaysSoAndTakesNoWrites(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "num.partitions=2")
	wide := r.create("wide")
	require.NoError(t, wideWrite(r, wide, 1)[0].Err)
	writes := 0
	fsys.Hook(func(op disktest.Op) error {
		toLog := op.Name == "write" && strings.HasSuffix(op.Path, ".log")
		if toLog {
			writes++
		}
		if toLog && writes == 2 || op.Name == "truncate" && strings.Contains(op.Path, "wide-1") {
			return syscall.EIO
		}
		return nil
	})
	require.ErrorContains(t, wideWrite(r, wide, 1)[0].Err, "may hold records of a write that was refused")
	fsys.Hook(nil)
	requireEnds(t, r, 1, "")
	require.True(t, wide.Partition(0).Writable())
	require.False(t, wide.Partition(1).Writable())
}

func TestWideWritesInOppositeOrdersDoNotDeadlock(t *testing.T) {
	r := newFixture(t, disktest.New(), "num.partitions=2")
	wide := r.create("wide")
	var writers sync.WaitGroup
	for first := range 2 {
		writers.Go(func() {
			for range 2000 {
				wide.Append(t.Context(), []source.Write{
					{Partition: first, Batches: r.encode(wide, []string{fmt.Sprint(first)})},
					{Partition: 1 - first, Batches: r.encode(wide, []string{fmt.Sprint(first)})},
				}, source.AppendOptions{})
			}
		})
	}
	writers.Wait()
	require.Len(t, r.read(wide, 0), 4000)
	require.Equal(t, r.read(wide, 0), r.read(wide, 1))
}
