package local

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

func largeRecord() string { return "k=" + strings.Repeat("v", 20_000) }

// fillDisk appends to the topic "hog" until the disk is full to its last block.
func fillDisk(t *testing.T, config ...string) (*fixture, *disktest.FS) {
	fsys := disktest.New()
	fsys.SetCapacity(1 << 20)
	r, err := openStill(t, fsys, mountSettings(t, "segment.bytes=100000"))
	require.NoError(t, err)
	hog := r.create("hog", config...)
	r.append(r.create("other"), 0, "a=1")
	require.NoError(t, hog.CreateGroup(t.Context(), "g", []int64{0}))
	stored := 0
	for ; err == nil; stored++ {
		err = r.tryAppend(hog, 0, largeRecord()).Err
	}
	require.ErrorIs(t, err, fault.NoSpace)
	require.ErrorIs(t, err, syscall.ENOSPC)
	fsys.SetCapacity(fsys.UsedBytes())
	require.Len(t, r.read(hog, 0), stored-1)
	require.NoError(t, source.SetNextOffsets(t.Context(), hog, "g", map[int]int64{0: 1}))
	return r, fsys
}

func TestFullDiskIsFreedAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		config []string
		free   func(r *fixture) error
	}{
		"config": {free: func(r *fixture) error { return r.topic("hog").Configure(t.Context(), "retention.bytes", "200000") }},
		"rmdir":  {free: func(r *fixture) error { return r.DeleteTopic(t.Context(), "hog") }},
		"delete-before": {free: func(r *fixture) error {
			return r.topic("hog").Partition(0).DeleteBefore(t.Context(), 20)
		}},
		"clean": {[]string{"retention.bytes=0"}, func(r *fixture) error { return r.topic("hog").Partition(0).Clean(t.Context()) }},
		"compact": {[]string{"cleanup.policy=compact"}, func(r *fixture) error {
			return r.topic("hog").Partition(0).Clean(t.Context())
		}},
		"background": {[]string{"retention.ms=1h"}, func(r *fixture) error {
			r.advance(2 * time.Hour)
			r.runRetention()
			return nil
		}},
	} {
		for _, restart := range []string{"none", "close", "kill"} {
			t.Run(fmt.Sprintf("%s restart=%s", name, restart), func(t *testing.T) {
				r, fsys := fillDisk(t, c.config...)
				if restart == "close" {
					require.NoError(t, r.Close())
				}
				if restart != "none" {
					fsys = fsys.Killed()
					r = newFixture(t, fsys, "segment.bytes=100000")
				}
				require.NoError(t, c.free(r))
				require.Contains(t, fsys.Files(), dataDir+"/"+reserveName)
				require.False(t, r.reserve.short.Load())
				for range 10 {
					r.append(r.topic("other"), 0, largeRecord())
				}
				require.NoError(t, r.Close())
			})
		}
	}
}

func TestAppendsCannotUseUpTheReserve(t *testing.T) {
	r, fsys := fillDisk(t)
	hog := r.topic("hog")
	for i := range 100 {
		require.NoError(t, hog.Configure(t.Context(), "segment.ms", fmt.Sprint(1_000_000+i)))
		require.ErrorIs(t, r.tryAppend(hog, 0, largeRecord()).Err, fault.NoSpace)
	}
	fsys.SetCapacity(2 << 20)
	r.append(hog, 0, largeRecord())
}

func TestTornTailIsSetAsideOnAFullDisk(t *testing.T) {
	_, fsys := fillDisk(t)
	fsys = fsys.Killed()
	file, err := fsys.Open(dataDir+"/other-0/00000000000000000000.log", disk.ReadWrite)
	require.NoError(t, err)
	size, err := file.Size()
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("torn"), size)
	require.NoError(t, err)

	r := newFixture(t, fsys)
	require.Contains(t, r.reports.String(), "set aside a torn tail")
	require.Equal(t, map[int64]string{0: "a=1"}, r.read(r.topic("other"), 0))
	require.NoError(t, r.DeleteTopic(t.Context(), "hog"))
	r.append(r.topic("other"), 0, largeRecord())
}

func TestCompactionFreesAFullDiskSegmentBySegment(t *testing.T) {
	fsys := disktest.New()
	fsys.SetCapacity(4 << 20)
	r, err := openStill(t, fsys, mountSettings(t, "segment.bytes=100000", "cleanup.policy=compact"))
	require.NoError(t, err)
	table := r.create("table")
	// Half of each segment survives, which in all is many times the reserve.
	keys := 0
	for ; r.tryAppend(table, 0, largeRecord(), fmt.Sprint(keys, largeRecord())).Err == nil; keys++ {
	}
	fsys.SetCapacity(fsys.UsedBytes())
	require.NoError(t, table.Partition(0).Clean(t.Context()))
	require.InDelta(t, keys, len(r.read(table, 0)), 4)
}

func TestCompactionFreesAFullDiskOfSegmentsWithoutSurvivors(t *testing.T) {
	fsys := disktest.New()
	fsys.SetCapacity(6 << 20)
	r, err := openStill(t, fsys, mountSettings(t, "segment.bytes=1048576", "cleanup.policy=compact"))
	require.NoError(t, err)
	table := r.create("table")
	// Only the last two segments have survivors, and those of either are more than the reserve holds.
	keys := (3 << 19) / len(largeRecord())
	for i := 0; r.tryAppend(table, 0, fmt.Sprint(i%keys, largeRecord())).Err == nil; i++ {
	}
	fsys.SetCapacity(fsys.UsedBytes())
	require.NoError(t, table.Partition(0).Clean(t.Context()))
	require.Len(t, r.read(table, 0), keys)
}

func TestAnAppendTakesTheRoomOfDeletedFiles(t *testing.T) {
	for name, remove := range map[string]func(r *fixture) error{
		"rmdir":         func(r *fixture) error { return r.DeleteTopic(t.Context(), "hog") },
		"delete-before": func(r *fixture) error { return r.topic("hog").Partition(0).DeleteBefore(t.Context(), 50) },
	} {
		// One write of many records meets the full disk after a roll, with some of them stored.
		for _, perWrite := range []int{1, 40} {
			t.Run(fmt.Sprintf("%s, %d to a write", name, perWrite), func(t *testing.T) {
				fsys := disktest.New()
				fsys.SetCapacity(4 << 20)
				r, err := openStill(t, fsys, mountSettings(t, "segment.bytes=100000"))
				require.NoError(t, err)
				hog, other := r.create("hog"), r.create("other")
				r.append(hog, 0, slices.Repeat([]string{largeRecord()}, 50)...)
				before := fsys.UsedBytes()
				fsys.SetCapacity(before + 2*minReserveBytes)
				require.NoError(t, remove(r))
				require.Greater(t, fsys.UsedBytes(), before-100_000, "the files did not wait out their delay")

				want := map[int64]string{}
				for len(want) < 40 {
					first, records := int64(len(want)), []string{}
					for i := range int64(perWrite) {
						want[first+i] = fmt.Sprint(first+i, largeRecord())
						records = append(records, want[first+i])
					}
					w := r.tryAppend(other, 0, records...)
					require.NoError(t, w.Err)
					require.Equal(t, first, w.FirstOffset)
					require.Equal(t, perWrite, w.Stored)
					require.Empty(t, w.Jumps)
				}
				require.Equal(t, want, r.read(other, 0))
			})
		}
	}
}
