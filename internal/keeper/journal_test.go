package keeper

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/savestate"
	"topicfs/partition"
)

// The write of these tests began at offset 9, four bytes into the segment 5, and rolled twice.
var (
	withWrite    = map[int64]string{0: "old", 5: "kept and more", 9: "rolled first", 12: "rolled again"}
	withoutWrite = map[int64]string{0: "old", 5: "kept"}
)

func logPath(base int64) string { return fmt.Sprintf("/%020d.log", base) }

func beginWrite(t *testing.T) (*savestate.State, *Journal, *disktest.FS) {
	fsys := disktest.New()
	for base, text := range withWrite {
		require.NoError(t, disk.WriteAtomic(fsys, logPath(base), []byte(text)))
	}
	state, err := savestate.NewState(nil)
	require.NoError(t, err)
	journal := NewJournal(state.Record(savestate.Append, 1))
	journal.Start(7, 1)
	journal.NoteEnd(0, partition.End{Folder: "/", Offset: 9, Segment: 5, Size: 4})
	journal.Begin()
	return state, journal, fsys
}

// nextServer opens a state again, as the server after a crash does.
func nextServer(t *testing.T, state *savestate.State) *savestate.State {
	fd, err := syscall.Dup(state.Fd())
	require.NoError(t, err)
	next, err := savestate.OpenState(os.NewFile(uintptr(fd), "state"), nil)
	require.NoError(t, err)
	return next
}

func storedLogs(fsys disk.FS) map[int64]string {
	logs := map[int64]string{}
	for base := range withWrite {
		if text, _ := disk.ReadFile(fsys, logPath(base)); len(text) > 0 {
			logs[base] = string(text)
		}
	}
	return logs
}

func TestACommittedWriteIsNotRolledBack(t *testing.T) {
	state, journal, fsys := beginWrite(t)
	journal.Commit(6)
	state = nextServer(t, state)
	require.NoError(t, rollback(state, fsys))
	assert.Equal(t, withWrite, storedLogs(fsys))
	assert.Equal(t, 6, NewJournal(state.Record(savestate.Append, 1)).Stored)
}

func TestARollbackIsDurableWhereverAnEarlierOneStopped(t *testing.T) {
	for step, stopped := 1, true; stopped; step++ {
		state, _, fsys := beginWrite(t)
		steps := 0
		fsys.Hook(func(disktest.Op) error {
			if steps++; steps >= step {
				return syscall.EIO
			}
			return nil
		})
		state = nextServer(t, state)
		stopped = rollback(state, fsys) != nil

		fsys, state = fsys.Killed(), nextServer(t, state)
		require.NoError(t, rollback(state, fsys))
		for seed := range uint64(8) {
			require.Equal(t, withoutWrite, storedLogs(fsys.PowerCut(seed)), "step %d, seed %d", step, seed)
		}
		require.False(t, NewJournal(state.Record(savestate.Append, 1)).begun, "or the next start would cut off later writes")
	}
}
