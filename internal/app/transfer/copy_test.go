package transfer

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

func TestALaterRunCopiesOnlyWhatIsNew(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		from.configure("retention.ms=30d")
		from.append("a=1", "b=2")
		assert.EqualValues(t, 2, mustCopy(from, to).Records)
		assert.Zero(t, mustCopy(from, to).Records)
		from.append("c=3")
		require.NoError(t, from.topic().Grow(from.ctx, 2))
		assert.EqualValues(t, 1, mustCopy(from, to).Records)
		assert.Equal(t, []string{"a=1", "b=2", "c=3"}, to.texts())
		assert.Equal(t, 2, to.topic().Info().Partitions)
		assert.EqualValues(t, 30*24*3_600_000, to.topic().Info().Settings.RetentionMs)
	})
}

func TestACopyFollows(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		from.append("a=1")
		mustCopy(from, to)
		follow(from, to, 2, func() {
			from.append("b=2")
			from.append("c=3")
		})
		assert.Equal(t, []string{"a=1", "b=2", "c=3"}, to.texts())
	})
}

func TestGapsLeaveAGroupTheSameRecordsPending(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		from.configure("cleanup.policy=compact")
		for _, rec := range []string{"a=old", "b=1", "c=old", "a=2", "c=3", "d=4"} {
			from.append(rec)
		}
		from.compact()
		require.NoError(t, from.topic().CreateGroup(from.ctx, "g", []int64{2}))
		assert.Equal(t, 1, mustCopy(from, to).Groups)

		records, offsets := to.records()
		require.Equal(t, []string{"b=1", "a=2", "c=3", "d=4"}, records)
		wantOffsets, wantCommit := []int64{1, 3, 4, 5}, []int64{2}
		if to.broker != nil {
			wantOffsets, wantCommit = []int64{0, 1, 2, 3}, []int64{1}
		}
		assert.Equal(t, wantOffsets, offsets)
		commit := func() []int64 {
			offsets, err := source.NextOffsets(to.ctx, to.topic(), "g")
			require.NoError(t, err)
			return offsets
		}
		assert.Equal(t, wantCommit, commit())

		require.NoError(t, source.SetNextOffsets(to.ctx, to.topic(), "g", map[int]int64{0: 4}))
		mustCopy(from, to)
		assert.Equal(t, []int64{4}, commit(), "a consumer that has gone on in the destination is not put back")
	})
}

func TestAKeyWhoseTombstoneHasGoneGetsANewOne(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		from.configure("cleanup.policy=compact", "delete.retention.ms=1")
		from.append("a=1", "b=2")
		mustCopy(from, to)
		from.append("a")
		from.append("c=3")
		from.compact()
		require.Equal(t, []string{"b=2", "c=3"}, from.texts())
		assert.Zero(t, mustCopy(from, to).Doubtful)
		assert.Equal(t, []string{"a=1", "b=2", "a", "c=3"}, to.texts())
	})
}

func TestWhatRetentionTookIsReported(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		from.append("a=1")
		mustCopy(from, to)
		from.append("b=2", "c=3", "d=4")
		require.NoError(t, from.topic().Partition(0).DeleteBefore(from.ctx, 3))
		summary, log := tryCopy(from, to)
		assert.EqualValues(t, 2, summary.Lost)
		assert.Contains(t, log, "retention took the offsets 1-2")
		assert.Equal(t, []string{"a=1", "d=4"}, to.texts())
	})
}

func TestOtherRecordsAreRefused(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		refused := func(says string, unchanged ...string) {
			summary, log := tryCopy(from, to)
			assert.Equal(t, 1, summary.Failed)
			assert.Contains(t, log, says)
			assert.Equal(t, unchanged, to.texts())
		}
		from.append("a=1")
		mustCopy(from, to)
		from.append("b=2")
		to.append("another=writer")
		refused("holds other records", "a=1", "another=writer")

		require.NoError(t, from.engine.Source().DeleteTopic(from.ctx, "t"))
		from.create().append("x=1", "y=2", "z=3")
		refused("deleted and made anew", "a=1", "another=writer")
	})
}

func TestACopyToAClusterResumesAfterAFailedWrite(t *testing.T) {
	t.Parallel()
	from, to := newFolder(t).create(), newCluster(t)
	for i := range 4 { // each fills a write
		from.append(fmt.Sprintf("%d=%s", i, strings.Repeat("x", chunkBytes*2/3)))
	}
	produce, writes := []kmsg.Key{kmsg.Produce}, 0
	to.broker.Fault(
		kfake.Fault{Keys: produce, Err: kerr.RequestTimedOut}, // which stores the batch all the same
		kfake.Fault{Keys: produce, Err: kerr.UnknownServerError, When: func(kmsg.Request) bool { writes++; return writes == 2 }},
	)
	summary, _ := tryCopy(from, to)
	require.Equal(t, 1, summary.Failed)
	require.Less(t, len(to.texts()), 4)
	mustCopy(from, to)
	assert.Equal(t, from.texts(), to.texts())

	to.disk = disktest.New()
	to.open()
	assert.Zero(t, mustCopy(from, to).Records, "without the checkpoint, the records are compared")
}

// gappedSource has a gap after each record that it keeps, so that a cluster's offset map gains a run for each.
func gappedSource(s *side, keys int) {
	s.configure("cleanup.policy=compact")
	var records []string
	for i := range keys {
		records = append(records, fmt.Sprint("key", i, "=1"), "again=1")
	}
	s.append(records...)
	s.append("again=2")
	s.compact()
}

func TestACopyResumesAfterAPowerCutAtAnyStep(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		const keys = 100
		gappedSource(from, keys)
		want, sourceOffsets := from.records()
		for offset := 0; offset < 2*keys; offset += 45 {
			require.NoError(t, from.topic().CreateGroup(from.ctx, fmt.Sprint(offset), []int64{int64(offset)}))
		}
		stride := 1
		if testing.Short() && to.broker == nil {
			stride = 5
		}
		for step := 0; ; step += stride {
			var steps atomic.Int64
			var left atomic.Pointer[disktest.FS]
			dying := to.disk
			dying.Hook(func(op disktest.Op) error {
				if op.Changes() && steps.Add(1) == int64(step+1) {
					left.Store(dying.PowerCut(uint64(step)))
				}
				if steps.Load() > int64(step) {
					return syscall.EIO
				}
				return nil
			})
			tryCopy(from, to)
			if to.disk = left.Load(); to.disk == nil {
				require.Positive(t, step)
				return
			}
			to.open()
			mustCopy(from, to)
			records, offsets := to.records()
			require.Equal(t, want, records, "step %d", step)
			commit, err := source.NextOffsets(to.ctx, to.topic(), "90")
			require.NoError(t, err)
			require.Equal(t, [2]int64{90, commit[0]}, [2]int64{sourceOffsets[45], offsets[45]}, "step %d", step)

			if to.broker != nil {
				require.NoError(t, to.broker.DeleteTopic("t"))
			}
			to.disk = disktest.New()
			to.open()
		}
	})
}

// The checkpoint is what keeps a data folder from cleaning a copy, and what holds a cluster's producer id.
func TestNoRecordIsStoredBeforeTheFirstCheckpoint(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		from.append("a=1")
		var tries, endAtSecondTry atomic.Int64
		dest := to.create().topic().Partition(0)
		to.disk.Hook(func(op disktest.Op) error {
			if op.Name != "create" || !strings.Contains(op.Path, "/"+source.CopyCheckpointName) {
				return nil
			}
			switch tries.Add(1) {
			case 1:
				return syscall.EIO
			case 2:
				_, end, err := dest.Bounds(to.ctx)
				endAtSecondTry.Store(end)
				return err
			}
			return nil
		})
		follow(from, to, 1, func() {})
		assert.Zero(t, endAtSecondTry.Load())
	})
}

// shortPartition tells an end that lies inside a batch. A live topicfs does so in effect, when it
// joins later records to a batch after the copy has asked for the end.
type shortPartition struct {
	source.Partition
	end int64
}

func (p shortPartition) Bounds(ctx context.Context) (start, stable int64, err error) {
	start, _, err = p.Partition.Bounds(ctx)
	return start, p.end, err
}

func TestABatchThatReachesPastTheEndIsCopiedOnce(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		from.append("a=1", "b=2", "c=3")
		require.NoError(t, passWith(from, to, func(p source.Partition) source.Partition { return shortPartition{p, 1} }))
		mustCopy(from, to)
		assert.Equal(t, from.texts(), to.texts())
	})
}

func TestTimestampsAreNotReplacedWhenTheSourcesSettingsAreHidden(t *testing.T) {
	t.Parallel()
	from, to := newCluster(t).create(), newCluster(t).create()
	from.append("a=1")
	to.configure("message.timestamp.type=LogAppendTime")
	from.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	summary, log := tryCopy(from, to)
	assert.Equal(t, 1, summary.Failed)
	assert.Contains(t, log, "would replace the records' timestamps")
	assert.Empty(t, to.texts())
}

func TestALimitIsRaisedForARecordThatTheSourceHolds(t *testing.T) {
	t.Parallel()
	from, to := newFolder(t).create(), newCluster(t)
	from.append("a=" + strings.Repeat("x", 2000))
	from.configure("max.message.bytes=1000")
	summary, log := tryCopy(from, to)
	assert.Zero(t, summary.Failed)
	assert.Contains(t, log, "the destination gets max.message.bytes=1048576")
	assert.Equal(t, from.texts(), to.texts())
}

func TestATornOffsetMapIsNotBelieved(t *testing.T) {
	t.Parallel()
	for seed := range uint64(16) {
		from, to := newFolder(t).create(), newCluster(t)
		from.append("first=1")
		mustCopy(from, to)
		gappedSource(from, 200)
		dying := to.disk
		var left *disktest.FS
		dying.Hook(func(op disktest.Op) error {
			if op.Name == "sync" && strings.HasSuffix(op.Path, ".offsets") {
				left = dying.PowerCut(seed)
				return syscall.EIO
			}
			return nil
		})
		tryCopy(from, to)
		to.disk = left
		to.open()
		mustCopy(from, to)

		offsets, err := offsetFile{to.disk, fmt.Sprintf("/state/t-%x/0.offsets", to.topic().Info().ID)}.open()
		require.NoError(t, err)
		_, sourceOffsets := from.records()
		for dest, want := range sourceOffsets {
			found, _ := offsets.toSource(int64(dest))
			require.Equal(t, want, found, "seed %d", seed)
		}
		offsets.close()
	}
}

// cutPartition fails as a folder does whose segment file ends too early.
type cutPartition struct{ source.Partition }

func (cutPartition) Stream(context.Context, int64, chan<- struct{}) (source.Scanner, error) {
	return cutPartition{}, nil
}
func (cutPartition) Close() {}

func (cutPartition) Next(context.Context, int64) (batch.Batch, error) {
	return nil, fault.Damaged.Errorf("a segment cannot be read: %w", io.EOF)
}

func TestAShortReadIsNotTheEndOfTheRecords(t *testing.T) {
	eachWay(t, func(t *testing.T, from, to *side) {
		from.append("a=1")
		err := passWith(from, to, func(p source.Partition) source.Partition { return cutPartition{p} })
		assert.ErrorIs(t, err, fault.Damaged)
		mustCopy(from, to)
		assert.Equal(t, []string{"a=1"}, to.texts())
	})
}
