package local

import (
	"bytes"
	"compress/flate"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/partition"
	"topicfs/segment"
)

// nfsClient is one host's view of a share: no other host sees its lock on a folder.
type nfsClient struct{ disk.FS }

func (c nfsClient) Lock(path string) (io.Closer, error) {
	if info, err := c.Stat(path); err == nil && info.IsDir() {
		return io.NopCloser(nil), nil
	}
	return c.FS.Lock(path)
}

func TestASecondHostIsKeptOut(t *testing.T) {
	dir, opts := t.TempDir(), Options{Disk: nfsClient{disk.OS{}}, Settings: mountSettings(t)}
	first, err := tryRig(t, dir, opts)
	require.NoError(t, err)
	_, err = tryRig(t, dir, opts)
	require.ErrorIs(t, err, fault.Busy)
	require.True(t, hasWriter(opts.Disk, dir))

	require.NoError(t, first.Close())
	second, err := tryRig(t, dir, opts)
	require.NoError(t, err)
	require.NoError(t, second.Close())
}

func TestAFullFolderWithoutALockFileIsMounted(t *testing.T) {
	_, fsys := fillDisk(t)
	fsys = fsys.Killed()
	require.NoError(t, fsys.Remove(filepath.Join(dataDir, lockName)))
	fsys.Hook(func(op disktest.Op) error {
		if op.Name == "create" && strings.HasSuffix(op.Path, lockName) && fsys.Files()[dataDir+"/"+reserveName] != nil {
			return syscall.ENOSPC
		}
		return nil
	})
	require.NoError(t, newFixture(t, fsys).DeleteTopic(t.Context(), "hog"))
}

func TestWithoutFallocateTheReserveCannotBeCompressed(t *testing.T) {
	path := dataDir + "/" + reserveName
	for _, before := range [][]byte{nil, make([]byte, minReserveBytes)} {
		fsys := disktest.New()
		require.NoError(t, newFixture(t, fsys).Close())
		require.NoError(t, disk.WriteAtomic(fsys, path, before))
		fsys.SetCapacity(1 << 20)
		fsys.Hook(func(op disktest.Op) error {
			if op.Name == "allocate" {
				return syscall.EOPNOTSUPP
			}
			return nil
		})
		require.NoError(t, newFixture(t, fsys).Close())
		content := fsys.PowerCut(0).Files()[path]
		var packed bytes.Buffer
		packer, err := flate.NewWriter(&packed, flate.BestSpeed)
		require.NoError(t, err)
		_, err = packer.Write(content)
		require.NoError(t, err)
		require.NoError(t, packer.Close())
		require.GreaterOrEqual(t, packed.Len(), minReserveBytes)

		require.NoError(t, newFixture(t, fsys).Close())
		require.True(t, bytes.Equal(content, fsys.Files()[path]), "the next start wrote it again")
	}
}

func problemsOf(t *testing.T, fsys disk.FS) (problems []error) {
	defaults, err := mountSettings(t).Topic(nil)
	require.NoError(t, err)
	require.NoError(t, Check(t.Context(), dataDir, partition.Options{Pool: segment.NewPool(fsys, 16), Settings: defaults, Now: time.Now}, archive.Options{},
		segment.Checker{Progress: func(int64) {}, Problem: func(err error) { problems = append(problems, err) }}))
	return problems
}

func TestIndexesThatWaitedForRoomAreNoProblemAndAreWritten(t *testing.T) {
	r, fsys := fillDisk(t)
	r.checkpointAll()
	require.Empty(t, problemsOf(t, fsys), "while the disk is full")
	require.NoError(t, r.topic("hog").Partition(0).DeleteBefore(t.Context(), 20))
	require.Empty(t, problemsOf(t, fsys), "once it is freed")
	killed := fsys.Killed()
	require.NotEmpty(t, problemsOf(t, killed), "without a writer, nobody has the entries")

	r.checkpointAll()
	require.Empty(t, problemsOf(t, fsys.Killed()), "after the next checkpoint")
}

func TestARebuiltIndexReachesTheManifest(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	orders := r.create("orders")
	for range 8 {
		r.advance(time.Second)
		r.append(orders, 0, "a=1") // each checkpoint adds a time entry that a rebuild does not
		r.checkpointAll()
	}
	require.NoError(t, r.Close())
	require.NoError(t, fsys.Flip(dataDir+"/orders-0/00000000000000000000.timeindex", 0, 1))

	r = newFixture(t, fsys)
	require.NotEmpty(t, problemsOf(t, fsys), "damage shows beside a live mount")
	_, _, err := r.topic("orders").parts()[0].log.Load().OffsetForTime(context.Background(), epochMs)
	require.NoError(t, err)
	r.checkpointAll()
	require.Empty(t, problemsOf(t, fsys.Killed()))
}

func TestRemovingTheLockFileLetsNoSecondWriterIn(t *testing.T) {
	dir, opts := t.TempDir(), Options{Disk: disk.OS{}, Settings: mountSettings(t)}
	first, err := tryRig(t, dir, opts)
	require.NoError(t, err)
	require.NoError(t, os.Remove(first.path(lockName)))
	_, err = tryRig(t, dir, opts)
	require.ErrorIs(t, err, fault.Busy)
	require.True(t, hasWriter(opts.Disk, dir))

	require.NoError(t, first.Close())
	require.False(t, hasWriter(opts.Disk, dir))
	_, err = tryRig(t, dir, opts)
	require.NoError(t, err)
}
