package local

import (
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk/disktest"
)

func newFollower(t *testing.T, fsys *disktest.FS) *fixture {
	t.Helper()
	r, err := tryRig(t, dataDir, Options{Disk: fsys, Settings: mountSettings(t), ReadOnly: true})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

// shown counts the records that a read-only store finds in each partition of a topic.
func (r *fixture) shown(name string) [2]int {
	return [2]int{len(r.read(r.topic(name), 0)), len(r.read(r.topic(name), 1))}
}

// failAt makes one step of work fail, unless step is 0, and returns what a kill would leave before each.
func failAt(fsys *disktest.FS, step int, work func()) (killed []*disktest.FS) {
	var mu sync.Mutex
	fsys.Hook(func(op disktest.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if !op.Changes() {
			return nil
		}
		if killed = append(killed, fsys.Killed()); len(killed) == step && !strings.HasSuffix(op.Path, "watermarks") {
			return syscall.EIO
		}
		return nil
	})
	work()
	fsys.Hook(nil)
	return killed
}

func TestAFollowerShowsOnlyWhatIsCommittedAtEveryStep(t *testing.T) {
	t.Run("of a write that fails", func(t *testing.T) {
		for step, refused := 1, 0; ; step++ {
			fsys := disktest.New()
			r := newFixture(t, fsys, "num.partitions=2")
			wide := r.create("wide", "segment.bytes=1024")
			require.NoError(t, wideWrite(r, wide, 1)[0].Err)
			var err error
			moments := failAt(fsys, step, func() { err = wideWrite(r, wide, 40)[0].Err })
			if len(moments) < step {
				assert.Positive(t, refused)
				assert.Equal(t, [2]int{41, 41}, newFollower(t, fsys).shown("wide"))
				return
			}
			if err == nil {
				continue
			}
			refused++
			for _, moment := range append(moments, fsys) {
				follower := newFollower(t, moment)
				require.Equal(t, [2]int{1, 1}, follower.shown("wide"), "step %d", step)
				require.Empty(t, follower.reports.String(), "step %d", step)
			}
		}
	})
	t.Run("of a transaction that a power cut ends", func(t *testing.T) {
		r, fsys := beforeTransaction(t)
		for i, crashed := range crashesDuring(fsys, 2, func() { require.NoError(t, r.transact()) }) {
			// After a real power cut, the new boot id voids the watermarks.
			_ = crashed.Remove(r.path("topicfs.watermarks"))
			assert.Equal(t, newFollower(t, crashed).committed(), newFixture(t, crashed).committed(), "crash %d", i)
		}
	})
}
