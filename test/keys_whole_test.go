package test

import (
	"bytes"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// viaPages reads a whole key in each way that goes through the kernel's page cache.
var viaPages = map[string]func(file *os.File) ([]byte, error){
	"sendfile": func(file *os.File) ([]byte, error) {
		return drainThroughPipe(func(pipe int) (int, error) { return unix.Sendfile(pipe, int(file.Fd()), nil, 1<<16) })
	},
	"splice": func(file *os.File) ([]byte, error) {
		return drainThroughPipe(func(pipe int) (int, error) {
			n, err := unix.Splice(int(file.Fd()), nil, pipe, nil, 1<<16, 0)
			return int(n), err
		})
	},
	"mmap": func(file *os.File) ([]byte, error) {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
		if err != nil {
			return nil, err
		}
		// The kernel takes the faults, which in this process could hold up the collector, or be a SIGBUS.
		rest := mapped
		value, err := drainThroughPipe(func(pipe int) (int, error) {
			n, err := unix.Write(pipe, rest[:min(len(rest), unix.Getpagesize())])
			rest = rest[max(n, 0):]
			return n, err
		})
		if err != nil {
			return nil, err
		}
		return value, unix.Munmap(mapped)
	},
}

// drainThroughPipe gathers what send puts into a pipe, until that is nothing.
func drainThroughPipe(send func(pipe int) (int, error)) ([]byte, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	defer w.Close()
	var all bytes.Buffer
	for {
		n, err := send(int(w.Fd()))
		if err == unix.EINTR { //nolint:errorlint // a bare errno
			continue
		}
		if n == 0 || err != nil {
			return all.Bytes(), err
		}
		if _, err := io.CopyN(&all, r, int64(n)); err != nil {
			return nil, err
		}
	}
}

func TestAKeyIsWholeHoweverItIsReadDuringRewrites(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	harness.Need(t, "python3")
	box, mount := mountWithKeys(t)
	path := mount.Path("t/keys/k")
	values := map[string]bool{"short": true, strings.Repeat("longer", 1000): true, strings.Repeat("L", 300_000): true}
	require.NoError(t, os.WriteFile(path, []byte("short"), 0))
	// The kernel takes the size in a SETATTR's reply only when its caller next runs, which for this one is late.
	box.Start(`exec python3 -c 'import os
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
for _ in range(100_000): os.utime("mnt/t/keys/k")'`)

	var done atomic.Bool
	var writers, readers sync.WaitGroup
	for _, write := range []func(string) error{
		func(value string) error { return os.WriteFile(path, []byte(value), 0) },
		func(value string) error { return os.WriteFile(mount.Path("t/append.kv"), []byte("k\t"+value+"\n"), 0) },
		func(string) error { _, err := os.Stat(path); return err },
	} {
		writers.Go(func() {
			for round := 0; round < 1000 && !done.Load(); round++ {
				for value := range values {
					assert.NoError(t, write(value))
				}
			}
		})
	}
	for way, read := range viaPages {
		readers.Go(func() {
			for range 150 {
				file, err := os.Open(path)
				if !assert.NoError(t, err) {
					return
				}
				value, err := read(file)
				file.Close()
				if !assert.NoError(t, err, way) || !assert.True(t, values[string(value)], "%s gave %d bytes: %.20q", way, len(value), value) {
					return
				}
			}
		})
	}
	readers.Wait()
	done.Store(true)
	writers.Wait()
}

func TestALockShowsAKeysLatestValueToEveryWayOfReading(t *testing.T) {
	t.Parallel()
	box, mount := mountWithKeys(t)
	for way, read := range viaPages {
		box.WriteFile("mnt/t/keys/k", "first")
		file := harness.OpenFile(t, mount.Path("t/keys/k"), os.O_RDONLY)
		for _, value := range []string{"later", strings.Repeat("L", 900_000), "small", strings.Repeat("p", 8192)} {
			box.WriteFile("mnt/t/keys/k", value)
			require.NoError(t, unix.Flock(int(file.Fd()), unix.LOCK_SH))
			_, err := file.Seek(0, io.SeekStart)
			require.NoError(t, err)
			got, err := read(file)
			require.NoError(t, err, way)
			require.True(t, string(got) == value, "%s gave %d bytes for %d: %.20q", way, len(got), len(value), got)
			require.NoError(t, unix.Flock(int(file.Fd()), unix.LOCK_UN))
		}
	}
}

func TestAKeyThatIsOpenedAgainThroughItsDescriptorIsWhole(t *testing.T) {
	t.Parallel()
	harness.Need(t, "busybox")
	box, _ := mountWithKeys(t)
	assert.Equal(t, "old\n", box.Sh(`echo old > $K/k; exec 3< $K/k; echo much longer > $K/k; busybox cat /dev/fd/3`))
}

func TestKeysCanBeListedFromAnyPosition(t *testing.T) {
	t.Parallel()
	box, _ := harness.MountWithTopic(t)
	box.Sh(`echo cleanup.policy=compact > mnt/t/config
		{ seq -f 'a%04.0f' 3000; seq -f 'b%0300.0f' 3000; seq -f 'c/%04.0f' 3000; } | sed 's/$/\tv/' >> mnt/t/append.kv`)
	assert.Equal(t, "6002 a1999 c%2F0002 .\n", box.Sh(`perl -e '
		opendir(D, "mnt/t/keys"); my @at; do { push @at, telldir(D) } while (defined readdir(D));
		print $#at, map({ seekdir(D, $at[$_]); " " . readdir(D) } 2000, 3003, 0), "\n"'`))
}
