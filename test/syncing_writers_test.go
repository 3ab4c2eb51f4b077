package test

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// Their syncs and their follower's reads wait without goroutines, so a takeover must find those requests elsewhere.
func TestSyncingWritersAndAFollowerNoticeNoReloadAndNoCrash(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "resend")
	t.Parallel()
	const writers, rounds, last = 16, 6, "last"
	box, mount := harness.MountWithTopic(t)
	var writing, following sync.WaitGroup
	var stop atomic.Bool
	defer following.Wait()
	defer limitBlockedReads(t, mount)()
	defer writing.Wait()
	defer stop.Store(true)

	var followed []string
	lines := bufio.NewScanner(harness.OpenFile(t, mount.Path("t/0/log.follow"), os.O_RDONLY))
	following.Go(func() {
		for lines.Scan() && lines.Text() != last {
			followed = append(followed, lines.Text())
		}
	})
	var synced [writers]atomic.Int64
	for w := range writers {
		flags := []int{os.O_WRONLY, os.O_WRONLY | syscall.O_DSYNC}[w%2]
		file := harness.OpenFile(t, mount.Path("t/0/append"), flags)
		writing.Go(func() {
			for !stop.Load() {
				_, err := fmt.Fprintln(file, w, synced[w].Load())
				if err == nil && flags == os.O_WRONLY {
					err = file.Sync()
				}
				if !assert.NoError(t, err) {
					return
				}
				synced[w].Add(1)
			}
		})
	}
	for _, takeOver := range slices.Repeat([]func(){mount.Reload, mount.Crash}, rounds) {
		for w := range writers {
			before := synced[w].Load()
			harness.Eventually(t, "each writer to go on", func() bool { return synced[w].Load() > before+5 })
		}
		takeOver()
	}
	stop.Store(true)
	writing.Wait()
	stored := strings.Split(strings.TrimSuffix(box.Sh(`cat mnt/t/0/log`), "\n"), "\n")
	box.Sh(`echo "$1" >> mnt/t/0/append`, last)
	following.Wait()
	require.True(t, slices.Equal(stored, followed), "%d stored, %d followed", len(stored), len(followed))

	var next [writers]int64
	for _, line := range stored {
		var w, number int64
		_, err := fmt.Sscan(line, &w, &number)
		require.NoError(t, err)
		require.Equal(t, next[w], number)
		next[w]++
	}
	for w := range writers {
		assert.Equal(t, synced[w].Load(), next[w])
	}
}
