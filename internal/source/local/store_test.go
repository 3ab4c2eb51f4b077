package local

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
)

func TestTopicLastsThroughARestartOnARealDisk(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	opts := Options{Disk: disk.OS{}, Settings: mountSettings(t, "num.partitions=2")}
	r, err := tryRig(t, dir, opts)
	require.NoError(t, err)
	orders := r.create("orders", "retention.ms=2d", "segment.bytes=4096", "segment.bytes=")
	wake := make(chan struct{}, 1)
	defer orders.Partition(0).Watch(wake)()
	require.NoError(t, orders.Grow(ctx, 3))
	require.Len(t, wake, 1, "followers hear of new partitions")
	require.NoError(t, orders.SetAccess(ctx, source.Access{UID: 7, GID: 8, Mode: 0o750 | fs.ModeSetgid}))
	r.append(orders, 2, "a=1", "b=2")
	require.NoError(t, orders.CreateGroup(ctx, "billing", []int64{0, 0, 0}))
	require.NoError(t, source.SetNextOffsets(ctx, orders, "billing", map[int]int64{2: 1}))
	before := orders.Info()

	_, err = tryRig(t, dir, opts)
	require.ErrorIs(t, err, fault.Busy)
	require.NoError(t, r.Close())
	require.ErrorIs(t, r.tryAppend(orders, 2, "c=3").Err, fault.Closed)

	r, err = tryRig(t, dir, opts)
	require.NoError(t, err)
	defer r.Close()
	orders = r.topic("orders")
	require.Equal(t, before, orders.Info())
	require.Equal(t, map[int64]string{0: "a=1", 1: "b=2"}, r.read(orders, 2))
	offsets, err := source.NextOffsets(ctx, orders, "billing")
	require.NoError(t, err)
	require.Equal(t, []int64{0, 0, 1}, offsets)
	config, err := orders.Config(ctx)
	require.NoError(t, err)
	require.Contains(t, config, settings.Entry{Key: "retention.ms", Value: "172800000", Set: true})
	require.Contains(t, config, settings.Entry{Key: "segment.bytes", Value: "1073741824"})
	require.Equal(t, []string{"orders-0", "orders-1", "orders-2", "orders.topic", markerName, lockName, reserveName, state.FolderName}, r.rootNames())
	require.Empty(t, r.reports.String())

	info, err := os.Stat(dir)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
}

func TestOnlyOwnOrEmptyFoldersAreOpened(t *testing.T) {
	for _, c := range []struct{ file, content, refusal string }{
		{"lost+found", "", ""},
		{".snapshot", "", ""},
		{".snapshots", "", ""},
		{".zfs", "", ""},
		{"#recycle", "", ""},
		{lockName, "", ""},
		{".git", "", `holds ".git"`},
		{markerName + disk.TempSuffix, "topi", ""},
		{markerName, "topicfs format 1\r\n", ""},
		{"notes.txt", "mine", `holds "notes.txt"`},
		{markerName, "topicfs format 3\nmore\n", "version 3, which is newer"},
		{markerName, "", "does not name a format version"},
	} {
		fsys := disktest.New()
		require.NoError(t, disk.EnsureDirs(fsys, dataDir))
		require.NoError(t, disk.WriteAtomic(fsys, filepath.Join(dataDir, c.file), []byte(c.content)))
		before := fsys.Files()
		r, err := tryRig(t, dataDir, Options{Disk: fsys, Settings: mountSettings(t)})
		if c.refusal == "" {
			require.NoError(t, err, c.file)
			require.NoError(t, r.Close())
			continue
		}
		require.ErrorContains(t, err, c.refusal)
		require.Equal(t, before, fsys.Files())
	}
}

func TestAFollowerStoreChangesNothing(t *testing.T) {
	fsys := disktest.New()
	readOnly := Options{Disk: fsys, Settings: mountSettings(t), ReadOnly: true}
	_, err := tryRig(t, dataDir, readOnly)
	require.ErrorIs(t, err, fault.NotFound)

	live := newFixture(t, fsys, "num.partitions=2")
	orders := live.create("orders")
	live.append(orders, 0, "a=1")
	require.NoError(t, orders.CreateGroup(t.Context(), "g", []int64{0, 0}))

	fsys.Hook(func(op disktest.Op) error {
		if op.Changes() || op.Name == "lock" {
			t.Errorf("a read-only store did %v", op)
		}
		return nil
	})
	defer fsys.Hook(nil)
	r, err := tryRig(t, dataDir, readOnly)
	require.NoError(t, err)
	require.Equal(t, map[int64]string{0: "a=1"}, r.read(r.topic("orders"), 0))
	require.Empty(t, r.read(r.topic("orders"), 1))
	_, err = source.NextOffsets(t.Context(), r.topic("orders"), "g")
	require.NoError(t, err)
	require.NoError(t, r.Close())
}

func TestDeletedTopicWaitsOutItsDelayAndFreesItsName(t *testing.T) {
	ctx, fsys := t.Context(), disktest.New()
	r := newFixture(t, fsys, "num.partitions=2")
	name := strings.Repeat("n", 249)
	old := r.create(name)
	r.append(old, 0, "old=1")
	require.NoError(t, old.Partition(0).DeleteBefore(ctx, 1))
	require.NoError(t, old.CreateGroup(ctx, name, []int64{0, 0}))
	wake := make(chan struct{}, 1)
	defer old.Partition(1).Watch(wake)()

	require.NoError(t, r.DeleteTopic(ctx, name))
	require.Len(t, wake, 1)
	require.True(t, old.Info().Deleted)
	require.ErrorIs(t, r.tryAppend(old, 0, "late=1").Err, fault.Stale)
	require.ErrorIs(t, old.Configure(ctx, "retention.ms", "1"), fault.Stale)
	require.ErrorIs(t, old.SyncGroup(ctx, name), fault.Stale)

	fresh := r.create(name)
	require.NotEqual(t, old.Info().ID, fresh.Info().ID)
	r.append(fresh, 0, "new=1")
	require.NoError(t, fresh.parts()[0].checkpoint())
	groups, err := fresh.GroupNames(ctx)
	require.NoError(t, err)
	require.Empty(t, groups)

	r.advance(time.Minute - time.Millisecond)
	r.purge()
	require.Len(t, r.rootNames(), 10)
	own := fsys.Files()
	r.advance(time.Millisecond)
	r.purge()
	require.Len(t, r.rootNames(), 8)
	for path := range own {
		if !strings.Contains(path, trashSuffix) {
			require.Contains(t, fsys.Files(), path, "purging the old topic took a file of the new one")
		}
	}
	require.Equal(t, map[int64]string{0: "new=1"}, r.read(fresh, 0))
	require.NoError(t, r.Close())
	require.Zero(t, fsys.OpenFiles())
	require.Empty(t, r.reports.String())
}

func TestRefusedChangesLeaveTheTopicAsItWas(t *testing.T) {
	ctx := t.Context()
	r := newFixture(t, disktest.New(), "delete.topic.enable=false")
	orders := r.create("orders", "max.compaction.lag.ms=10")
	before, names := orders.Info(), r.rootNames()
	require.ErrorIs(t, r.DeleteTopic(ctx, "orders"), fault.NotPermitted)
	require.ErrorIs(t, r.CreateTopic(ctx, "orders", source.Access{}), fault.Exists)
	require.ErrorContains(t, orders.Grow(ctx, maxPartitions+1), "at most 100000")
	for key, value := range map[string]string{
		"replication.factor": "3", "min.compaction.lag.ms": "11", "retention.ms": "soon", "retension.ms": "",
	} {
		require.ErrorIs(t, orders.Configure(ctx, key, value), fault.Invalid, key)
	}
	require.Equal(t, before, orders.Info())
	require.Equal(t, names, r.rootNames())
}

func TestRecordsWithoutMetadataAreReportedAndKept(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	r.append(r.create("orders"), 0, "a=1")
	r.append(r.create("spoilt"), 0, "a=1")
	require.NoError(t, r.Close())
	require.NoError(t, fsys.Remove(dataDir+"/orders.topic"))
	require.NoError(t, disk.WriteAtomic(fsys, dataDir+"/spoilt.topic", []byte("nonsense")))
	before := fsys.Files()

	r = newFixture(t, fsys, "retention.ms=0")
	require.Contains(t, r.reports.String(), "orders-0 holds files")
	require.Contains(t, r.reports.String(), "spoilt.topic")
	require.ErrorIs(t, r.CreateTopic(t.Context(), "orders", source.Access{}), fault.Exists)
	require.ErrorIs(t, r.CreateTopic(t.Context(), "spoilt", source.Access{}), fault.Exists)
	_, err := r.Topic(t.Context(), "spoilt")
	require.ErrorIs(t, err, fault.Damaged)
	r.advance(time.Hour)
	r.runRetention()
	require.Equal(t, before, fsys.Files())
}

func TestOneBadPartitionLeavesTheOthersWorking(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "num.partitions=3")
	orders := r.create("orders")
	for number := range 3 {
		r.append(orders, number, "a=1")
	}
	require.NoError(t, r.Close())
	require.NoError(t, fsys.Rename(dataDir+"/orders-0", "away"))
	require.NoError(t, disk.WriteAtomic(fsys, dataDir+"/orders-1/topicfs/manifest", []byte("nonsense")))

	r = newFixture(t, fsys)
	orders = r.topic("orders")
	for number, named := range []string{"orders-0", "orders-1/topicfs/manifest"} {
		require.Contains(t, r.reports.String(), named)
		require.False(t, orders.Partition(number).Writable())
		err := r.tryAppend(orders, number, "b=2").Err
		require.ErrorIs(t, err, fault.Damaged)
		require.ErrorContains(t, err, named)
	}
	r.append(orders, 2, "b=2")
	require.Len(t, r.read(orders, 2), 2)

	require.NoError(t, fsys.Rename("away", dataDir+"/orders-0"))
	require.Len(t, r.read(orders, 0), 1)
	require.NoError(t, r.DeleteTopic(t.Context(), "orders"))
}

func TestFailedSyncStopsOnlyItsPartitionUntilARestart(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "num.partitions=2")
	orders := r.create("orders")
	r.append(orders, 0, "a=1")
	fsys.Fail(disktest.Fault{Errno: syscall.EIO})
	require.ErrorIs(t, orders.Partition(0).Sync(t.Context()), syscall.EIO)
	require.ErrorIs(t, orders.Partition(0).Sync(t.Context()), fault.Damaged)
	require.ErrorIs(t, r.tryAppend(orders, 0, "b=2").Err, fault.Damaged)
	require.False(t, orders.Partition(0).Writable())
	require.Len(t, r.read(orders, 0), 1)
	r.append(orders, 1, "a=1")
	require.Error(t, r.Close())

	r = newFixture(t, fsys)
	r.append(r.topic("orders"), 0, "b=2")
}

func TestAppendAllocatesNothing(t *testing.T) {
	r, err := tryRig(t, t.TempDir(), Options{Disk: disk.OS{}, Settings: mountSettings(t, "flush.ms=1h")})
	require.NoError(t, err)
	defer r.Close()
	orders := r.create("orders")
	var builder batch.Builder
	builder.Reset(batch.ShapeFor("producer", 1<<20, 1<<30), 0)
	builder.Add(&batch.Record{Timestamp: epochMs, Value: []byte("v")})
	writes := []source.Write{{Batches: builder.Finish()}}
	require.Zero(t, testing.AllocsPerRun(1000, func() { orders.Append(t.Context(), writes, source.AppendOptions{}) }))
	require.NoError(t, writes[0].Err)
}

func TestBackgroundWorkRunsUnaskedAndThenRests(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "log.retention.check.interval.ms=1", "log.cleaner.backoff.ms=1", "file.delete.delay.ms=5")
	flushed, aged := r.create("flushed", "flush.ms=1"), r.create("aged", "retention.ms=1h")
	compacted := r.create("compacted", "cleanup.policy=compact", "max.compaction.lag.ms=1h")
	require.NoError(t, flushed.CreateGroup(t.Context(), "g", []int64{0}))
	for _, each := range []*topic{flushed, aged, compacted} {
		r.append(each, 0, "a=1", "a=2")
	}
	require.NoError(t, source.SetNextOffsets(t.Context(), flushed, "g", map[int]int64{0: 2}))
	eventually(t, "flush.ms makes records and commits durable", func() bool {
		after := newFixture(t, fsys.PowerCut(0))
		offsets, err := source.NextOffsets(t.Context(), after.topic("flushed"), "g")
		return err == nil && offsets[0] == 2
	})

	r.advance(2 * time.Hour)
	eventually(t, "retention and compaction", func() bool { return len(r.read(aged, 0)) == 0 && len(r.read(compacted, 0)) == 1 })
	eventually(t, "purging and checkpoints", func() bool {
		r.advance(time.Second)
		for path := range fsys.Files() {
			if strings.HasSuffix(path, ".deleted") {
				return false
			}
		}
		return !aged.parts()[0].rolled.Load()
	})
	r.checkpointAll()
	r.jobs.retention.stop()
	r.jobs.cleaner.stop()
	r.jobs.purge.stop()

	var ops atomic.Int64
	fsys.Hook(func(disktest.Op) error { ops.Add(1); return nil })
	r.runRetention()
	r.runCleaner()
	r.checkpointAll()
	require.Zero(t, ops.Load(), "a round with nothing to do touches the disk")
	require.Empty(t, r.reports.String())
}

func TestDisabledCleanerCompactsNothing(t *testing.T) {
	r := newFixture(t, disktest.New(), "log.cleaner.enable=false")
	compacted := r.create("compacted", "cleanup.policy=compact")
	r.append(compacted, 0, "a=1", "a=2")
	require.NoError(t, compacted.Partition(0).Roll(t.Context()))
	require.NoError(t, compacted.Partition(0).Clean(t.Context()))
	require.Len(t, r.read(compacted, 0), 2)
	require.Contains(t, r.reports.String(), "log.cleaner.enable is false")
	require.True(t, r.jobs.cleaner.due.IsZero())
}
