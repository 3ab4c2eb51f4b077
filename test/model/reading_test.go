package model

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// busyMount is three topics that are written, cleaned and watched until the test ends.
type busyMount struct {
	t                         *testing.T
	box                       *harness.Box
	mount                     *harness.Mount
	steady, trimmed, compacts *growingTopic
	stop                      context.CancelFunc
	stopped                   context.Context
	running                   sync.WaitGroup
}

func newBusyMount(t *testing.T) *busyMount {
	harness.Need(t, "fuse")
	b := &busyMount{t: t, box: harness.New(t)}
	b.mount = b.box.Mount("data", "mnt", "-X", "segment.bytes=64KiB")
	b.stopped, b.stop = context.WithTimeout(context.Background(), 10*time.Minute)
	t.Cleanup(b.end)
	b.steady, b.trimmed, b.compacts = b.topic("steady", "delete"), b.topic("trimmed", "delete"), b.topic("compacts", "compact")
	b.repeat(20*time.Millisecond, func() error {
		head := max(b.trimmed.acknowledged[0].Load()-20, 0)
		return errors.Join(
			os.WriteFile(b.trimmed.dir+"/0/ctl", fmt.Appendln(nil, "delete-before", head), 0),
			os.WriteFile(b.compacts.dir+"/ctl", []byte("roll\nclean\n"), 0))
	})
	b.repeat(5*time.Millisecond, func() error {
		if os.Mkdir(b.steady.dir+"/refused", 0o755) == nil {
			return errors.New("no line was added to .topicfs/errors")
		}
		return nil
	})
	return b
}

func (b *busyMount) end() {
	b.stop()
	b.running.Wait()
}

// repeat runs a step in the background, with a pause between two.
func (b *busyMount) repeat(pause time.Duration, step func() error) {
	b.running.Go(func() {
		for b.stopped.Err() == nil && assert.NoError(b.t, step()) {
			time.Sleep(pause)
		}
	})
}

func (b *busyMount) topic(name, policy string) *growingTopic {
	g := &growingTopic{dir: b.mount.Path(name), compacted: policy == "compact"}
	require.NoError(b.t, os.Mkdir(g.dir, 0o755))
	require.NoError(b.t, os.WriteFile(g.dir+"/config", []byte("partitions=2\ncleanup.policy="+policy+"\n"), 0))
	require.NoError(b.t, os.Mkdir(g.dir+"/groups/g", 0o755))
	appendBoth := func() error { return errors.Join(g.appendNext(0), g.appendNext(1)) }
	for range 10 {
		require.NoError(b.t, appendBoth())
	}
	b.repeat(2*time.Millisecond, appendBoth)

	events, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = unix.Close(events) })
	for _, log := range []string{"/log", "/0/log"} {
		_, err = unix.InotifyAddWatch(events, g.dir+log, unix.IN_MODIFY)
		require.NoError(b.t, err)
	}
	b.t.Cleanup(func() {
		waiting, err := unix.IoctlGetInt(events, unix.TIOCINQ)
		assert.NoError(b.t, err)
		assert.Positive(b.t, waiting, "inotify events on %s", name)
	})
	return g
}

// targets has each kind of file that can be read to an end.
func (b *busyMount) targets() []func() target {
	tabs := func(line string) int { return strings.Count(line, "\t") }
	targets := []func() target{
		b.steady.lastRecord, b.compacts.key,
		func() target { return b.steady.view("0/offset/2-8") },
		func() target { return b.steady.view("0/offset/0-", 0) },
		func() target { return b.steady.view(b.steady.newest("0/parts/*.txt")) },
		func() target { return b.steady.segment(b.box.Path("data", "steady-0")) },
		func() target { return table(b.steady.dir+"/status", tabs) },
		func() target { return table(b.steady.dir+"/groups/g/offsets", tabs) },
		func() target { return table(b.mount.Path(".topicfs/errors"), tabs) },
	}
	for _, g := range []*growingTopic{b.steady, b.trimmed, b.compacts} {
		for _, name := range []string{"0/log", "0/log.jsonl", "0/offset/-10", "0/time/1h.kv", "0/groups/g/pending"} {
			targets = append(targets, func() target { return g.view(name, 0) })
		}
		targets = append(targets, func() target { return g.view("log", 0, 1) })
	}
	return targets
}

func (w way) check(file target) error {
	open, err := os.Open(file.path)
	if err != nil {
		return err
	}
	defer open.Close()
	info, err := open.Stat()
	if err != nil {
		return err
	}
	text, err := w.read(open, info.Size())
	if err == nil {
		err = file.check(text)
	}
	if err != nil {
		return fmt.Errorf("%s by %s: %w", file.path, w.name, err)
	}
	return nil
}

func TestEveryWayOfReadingFindsOnlyWhatWasWritten(t *testing.T) {
	t.Parallel()
	for range rounds() {
		t.Run("", func(t *testing.T) {
			b := newBusyMount(t)
			defer b.end()
			// All the ways take each file at the same time, so that they share its node and its pages.
			for _, next := range b.targets() {
				var readers sync.WaitGroup
				for _, w := range ways() {
					readers.Go(func() {
						for turn := 0; turn < 4 && assert.NoError(t, w.check(next())); turn++ {
						}
					})
				}
				readers.Wait()
			}
		})
	}
}

// The size that mmap and sendfile go by is the one that statx gives when told not to ask the daemon.
func TestTheKernelKeepsEverySizeThatItHasShown(t *testing.T) {
	t.Parallel()
	b := newBusyMount(t)
	defer b.end()
	var lookers sync.WaitGroup
	for _, path := range []string{"steady/0/log", "steady/log", "steady/0/offset/0-", "trimmed/0/log", ".topicfs/errors"} {
		file, err := os.Open(b.mount.Path(path))
		require.NoError(t, err)
		defer file.Close()
		for range 3 {
			lookers.Go(func() { assert.NoError(t, watchSize(file, 400*rounds()), path) })
		}
		// A chmod that changes nothing is allowed, and is answered with a size.
		lookers.Go(func() {
			for range 3 * rounds() {
				assert.NoError(t, file.Chmod(fs.FileMode(modeOf(file))))
			}
		})
	}
	lookers.Wait()
}

func modeOf(file *os.File) uint32 {
	var stat unix.Stat_t
	_ = unix.Fstat(int(file.Fd()), &stat) // the chmod to 0 then fails
	return stat.Mode & 0o777
}

func watchSize(file *os.File, turns int) error {
	for range turns {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		var kept unix.Statx_t
		if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE, &kept); err != nil {
			return err
		}
		if int64(kept.Size) < info.Size() {
			return fmt.Errorf("fstat gave %d bytes, but the kernel has %d", info.Size(), kept.Size)
		}
	}
	return nil
}

// A fast writer moves the end of the last page while it is being read, as the slow ones above seldom do.
func TestTheLastPageOfAFastLogHoldsNoPadding(t *testing.T) {
	t.Parallel()
	b := newBusyMount(t)
	defer b.end()
	require.NoError(t, os.Mkdir(b.mount.Path("fast"), 0o755))
	out, err := os.OpenFile(b.mount.Path("fast/append"), os.O_WRONLY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = out.Close() })
	b.repeat(50*time.Microsecond, func() error {
		_, err := out.WriteString("xx\n")
		return err
	})
	onlyLines := func(text []byte) error {
		if string(text) != strings.Repeat("xx\n", len(text)/3) {
			return fmt.Errorf("its %d bytes end in %q", len(text), text[max(len(text)-12, 0):])
		}
		return nil
	}
	turns := 300 * rounds()
	if harness.Race() {
		turns /= 2 // the log grows for as long as the turns take, and each reads all of it
	}
	var readers sync.WaitGroup
	for _, w := range ways() {
		readers.Go(func() {
			for turn := 0; turn < turns && assert.NoError(t, w.check(target{b.mount.Path("fast/0/log"), onlyLines})); turn++ {
			}
		})
	}
	readers.Wait()
}
