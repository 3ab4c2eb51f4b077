package test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// daemonMetric reads a metric that has no labels.
func daemonMetric(t *testing.T, box *harness.Box, name string) (value float64) {
	t.Helper()
	_, rest, _ := strings.Cut(box.ReadFile("mnt/.topicfs/metrics"), "\n"+name+" ")
	_, err := fmt.Sscan(rest, &value)
	require.NoError(t, err)
	return value
}

// limitBlockedReads gives reads an end of file if the test takes too long, or has ended.
func limitBlockedReads(t *testing.T, mount *harness.Mount) (stop func()) {
	t.Helper()
	overdue := time.AfterFunc(harness.Patience, func() { _ = unix.Kill(mount.PID(), unix.SIGTERM) }) // Stop tells of trouble
	return func() {
		overdue.Stop()
		mount.Stop()
	}
}

// countBlockedReads counts this process's threads that sleep in a read of one of some descriptors.
// The daemon reads requests in order, so it has theirs before it answers a later one.
func countBlockedReads(t *testing.T, descriptors map[uintptr]bool) (count int) {
	t.Helper()
	threads, err := filepath.Glob("/proc/self/task/*/syscall")
	require.NoError(t, err)
	for _, thread := range threads {
		text, _ := os.ReadFile(thread) // the thread may have ended
		var call, descriptor uintptr
		if _, err := fmt.Sscan(string(text), &call, &descriptor); err == nil && call == unix.SYS_READ && descriptors[descriptor] {
			count++
		}
	}
	return count
}

// The heap counts even where it is untouched: the collector lets as much garbage gather beside it.
func TestBlockedReadersWaitWithoutBuffersAndAllWake(t *testing.T) {
	t.Parallel()
	const readers, readBytes = 200, 1 << 20
	box, mount := harness.MountWithTopic(t)
	views := []string{"t/follow", "t/0/follow", "t/0/log.follow", "t/0/offset/0-.follow"}
	arrivals, files := make(chan string, 2*readers), map[uintptr]bool{}
	var running sync.WaitGroup
	defer running.Wait()
	defer limitBlockedReads(t, mount)()
	for i := range readers {
		file := harness.OpenFile(t, mount.Path(views[i%len(views)]), os.O_RDONLY)
		files[file.Fd()] = true
		running.Go(func() {
			buffer := make([]byte, readBytes)
			for range 2 {
				n, err := file.Read(buffer)
				assert.NoError(t, err)
				arrivals <- string(buffer[:n])
			}
		})
	}
	for _, record := range []string{"first\n", "second\n"} {
		harness.Eventually(t, "every reader waits", func() bool { return countBlockedReads(t, files) == readers })
		assert.Less(t, daemonMetric(t, box, "go_memstats_heap_alloc_bytes"), float64(readers*readBytes/2))
		require.NoError(t, os.WriteFile(mount.Path("t/append"), []byte(record), 0))
		harness.Eventually(t, "every reader wakes", func() bool { return len(arrivals) == readers })
		for range readers {
			assert.Equal(t, record, <-arrivals)
		}
	}
}

func TestABlockingReadTakesAllThatFits(t *testing.T) {
	t.Parallel()
	_, mount := harness.MountWithTopic(t)
	defer limitBlockedReads(t, mount)()
	follow := harness.OpenFile(t, mount.Path("t/0/follow"), os.O_RDONLY)
	sizes := []int{2, 4095, 4096, 4097, 8192, 100_000} // around the size of the buffer that a read waits with
	for _, lineBytes := range sizes {
		for _, readBytes := range sizes {
			line := strings.ReplaceAll(numberedLines(1, lineBytes), "\n", " ")[:lineBytes-1] + "\n"
			require.NoError(t, os.WriteFile(mount.Path("t/append"), []byte(line), 0))
			buffer := make([]byte, max(readBytes, lineBytes/100))
			for rest := line; rest != ""; {
				n, err := follow.Read(buffer)
				require.NoError(t, err)
				want := rest[:min(len(rest), len(buffer))]
				require.True(t, want == string(buffer[:n]), "%d bytes of a line of %d, into %d", n, lineBytes, len(buffer))
				rest = rest[n:]
			}
			_, err := follow.Seek(-1, io.SeekCurrent)
			require.NoError(t, err)
			n, err := follow.Read(buffer)
			require.NoError(t, err)
			require.Equal(t, "\n", string(buffer[:n]), "the last read can be sought back into")
		}
	}
}

func TestSignalsEndABlockedReadAndLoseNothing(t *testing.T) {
	t.Parallel()
	const records = 300
	_, mount := harness.MountWithTopic(t)
	defer limitBlockedReads(t, mount)()
	follow := harness.OpenFile(t, mount.Path("t/0/follow"), os.O_RDONLY)
	writer := harness.OpenFile(t, mount.Path("t/0/append"), os.O_WRONLY)
	// Every third is too long to be the answer of the wait itself.
	line := func(i int) string { return fmt.Sprintf("%0*d\n", 1+i%3*3000, i) }
	threads, done := make(chan int), make(chan string, 1)
	interrupted := make(chan struct{}, 1)
	var want strings.Builder
	for i := range records {
		want.WriteString(line(i))
	}
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread() // or the thread would end, and with it any daemon that it once started
		threads <- unix.Gettid()
		var got []byte
		for buffer := make([]byte, 64<<10); len(got) < want.Len(); {
			n, err := unix.Read(int(follow.Fd()), buffer)
			if errors.Is(err, unix.EINTR) {
				select {
				case interrupted <- struct{}{}:
				default:
				}
			} else if !assert.NoError(t, err) || !assert.NotZero(t, n) {
				break
			}
			got = append(got, buffer[:max(n, 0)]...)
		}
		done <- string(got)
	}()
	for thread, written := <-threads, 0; ; {
		select {
		case got := <-done:
			assert.True(t, want.String() == got)
			return
		case <-interrupted: // so nothing is written unless signals do end reads
			if written < records {
				_, err := writer.WriteString(line(written))
				require.NoError(t, err)
				written++
			}
		case <-time.After(50 * time.Microsecond):
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG) // the thread may just have ended
		}
	}
}

func TestAFollowerInsideALargeRecordOutlivesItsServer(t *testing.T) {
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	box.Sh(`printf 'max.message.bytes=8MiB\npartitions=2\n' > mnt/t/config
		echo first >> mnt/t/0/append; seq 500000 > mnt/t/1/append.raw; echo last >> mnt/t/1/append`)
	want := box.ReadFile("mnt/t/log.jsonl")
	follower, got := harness.OpenFile(t, mount.Path("t/log.jsonl.follow"), os.O_RDONLY), make([]byte, len(want))
	for i, piece := range slices.Collect(slices.Chunk(got, len(got)/4+1)) {
		if i > 0 {
			mount.Reload()
		}
		_, err := io.ReadFull(follower, piece)
		require.NoError(t, err)
	}
	require.True(t, string(got) == want, "the follower's bytes differ")
}
