package disktest_test

import (
	"bytes"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
)

func create(t *testing.T, fsys disk.FS, path string, content []byte) disk.File {
	t.Helper()
	file, err := fsys.Open(path, disk.Create)
	require.NoError(t, err)
	_, err = file.WriteAt(content, 0)
	require.NoError(t, err)
	return file
}

func TestOnlySyncedNamesAndBytesAreSureToSurvive(t *testing.T) {
	fsys := disktest.New()
	file := create(t, fsys, "a", []byte("kept"))
	require.NoError(t, file.Sync())
	require.Empty(t, fsys.PowerCut(0).Files())

	require.NoError(t, fsys.SyncDir("."))
	_, err := file.WriteAt(bytes.Repeat([]byte("x"), 2000), 4)
	require.NoError(t, err)
	require.Equal(t, fsys.Files(), fsys.Killed().Files())
	require.Equal(t, "kept", string(fsys.Killed().PowerCut(0).Files()["a"]))

	holes := 0
	for seed := range uint64(100) {
		content := fsys.PowerCut(seed).Files()["a"]
		require.Equal(t, content, fsys.PowerCut(seed).Files()["a"])
		require.Equal(t, "kept", string(content[:4]))
		if bytes.Contains(content, []byte("\x00x")) {
			holes++
		}
	}
	require.Positive(t, holes)
}

func TestAtomicWriteLeavesOldOrNewAtEveryStep(t *testing.T) {
	fsys := disktest.New()
	require.NoError(t, disk.WriteAtomic(fsys, "a", []byte("old")))
	seen := map[string]bool{}
	fsys.Hook(func(disktest.Op) error {
		for seed := range uint64(30) {
			seen[string(fsys.PowerCut(seed).Files()["a"])] = true
		}
		return nil
	})
	require.NoError(t, disk.WriteAtomic(fsys, "a", []byte("newer")))
	require.Equal(t, map[string]bool{"old": true, "newer": true}, seen)
	require.Equal(t, "newer", string(fsys.PowerCut(0).Files()["a"]))
}

func TestFailedSyncIsNotMadeGoodByTheNext(t *testing.T) {
	fsys := disktest.New()
	file := create(t, fsys, "a", []byte("lost"))
	require.NoError(t, fsys.SyncDir("."))
	struck := fsys.Fail(disktest.Fault{Errno: syscall.EIO})
	require.ErrorIs(t, file.Sync(), syscall.EIO)
	require.True(t, struck())
	require.NoError(t, file.Sync())
	require.Equal(t, make([]byte, 4), fsys.PowerCut(0).Files()["a"])
}

func TestFullDiskWritesShortAndFreesAtTheLastClose(t *testing.T) {
	fsys := disktest.New()
	fsys.SetCapacity(8192)
	file := create(t, fsys, "a", nil)
	n, err := file.WriteAt(make([]byte, 10000), 0)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.Equal(t, 8192, n)

	require.NoError(t, fsys.Remove("a"))
	require.EqualValues(t, 8192, fsys.UsedBytes())
	require.NoError(t, file.Close())
	require.Zero(t, fsys.UsedBytes())
	require.Zero(t, fsys.OpenFiles())
}

func TestMappingSeesLaterWrites(t *testing.T) {
	file := create(t, disktest.New(), "a", []byte("ab"))
	mapped, err := file.Map(4)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("cdef"), 2)
	require.NoError(t, err)
	require.Equal(t, "abcd", string(mapped.Bytes()))
}
