package test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// poison has strace kill every server, this one and those to come, that makes one of some system calls on one of the files, or on any if none is given.
func poison(t *testing.T, box *harness.Box, mount *harness.Mount, calls string, files ...string) (cure func()) {
	harness.Need(t, "resend", "root", "strace")
	args := []string{"-p", strconv.Itoa(mount.PID()), "-p", strconv.Itoa(mount.ServerPID()), "--trace", calls, "--inject", calls + ":signal=KILL"}
	for _, file := range files {
		args = append(args, "--trace-path", box.Path(file))
	}
	tracer := box.Start(`exec strace --follow-forks --output /dev/null "$@"`, args...)
	harness.Eventually(t, "strace", func() bool { return strings.Count(tracer.Stderr(), "attached") >= 2 || !tracer.Running() })
	require.True(t, tracer.Running(), tracer.Stderr())
	return func() { tracer.Kill() } // left to detach by itself, it may wait for a thread that has died
}

func restarts(box *harness.Box) string {
	return strings.TrimSpace(box.Sh(`sed -n 's/^topicfs_server_restarts_total //p' mnt/.topicfs/metrics`))
}

func awaitRequest(t *testing.T, processes ...*harness.Process) {
	t.Helper()
	for _, p := range processes {
		harness.Eventually(t, "a call on the mount", func() bool {
			channel, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", p.PID()))
			return strings.Contains(string(channel), "request_wait_answer") || strings.Contains(string(channel), "fuse")
		})
	}
}

const firstSegment = "00000000000000000000.log"

func TestAWriteThatKillsEachServerFailsAndThoseThatWaitGoOn(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	box.Sh(`mkdir mnt/bad; echo before >> mnt/bad/append; echo one >> mnt/t/append`)
	mount.Restart() // or recovery would write that record again
	held := harness.OpenFile(t, mount.Path("t/append"), os.O_WRONLY)
	require.NoError(t, unix.Flock(int(held.Fd()), unix.LOCK_EX))
	waiters := []*harness.Process{box.Start(`exec flock mnt/t/append echo one`)}
	for range 8 {
		follower := box.Start(`exec cat mnt/t/log.follow`)
		harness.Eventually(t, "the first record", func() bool { return follower.Stdout() != "" })
		waiters = append(waiters, follower)
	}
	awaitRequest(t, waiters...)
	writer := harness.OpenFile(t, mount.Path("bad/append"), os.O_WRONLY)
	_, err := writer.WriteString("begun ")
	require.NoError(t, err)

	cure := poison(t, box, mount, "pwrite64", "data/bad-0/"+firstSegment)
	_, err = writer.WriteString("and ended\nlost ")
	require.ErrorIs(t, err, syscall.EIO)
	assert.Equal(t, "2", restarts(box))
	// More crashes in a row than the keeper takes without progress.
	box.Sh(`for i in 1 2 3; do (! echo $i >> mnt/bad/append) & done 2> /dev/null; wait`)
	cure()

	_, err = writer.WriteString("its rest\nafter\n")
	require.NoError(t, err)
	assert.Equal(t, "before\nafter\n", box.ReadFile("mnt/bad/log"))
	assert.Contains(t, box.ReadFile("data/topicfs.unfinished"), "begun ")
	for _, said := range []string{box.ReadFile("mnt/.topicfs/errors"), mount.Log()} {
		assert.Regexp(t, "bad/append.* crashed twice in a row", said)
	}
	_, err = held.WriteString("two\n")
	require.NoError(t, err)
	require.NoError(t, held.Close())
	assert.Equal(t, "one\n", waiters[0].Wait().Stdout)
	for _, follower := range waiters[1:] {
		harness.Eventually(t, "the next record", func() bool { return follower.Stdout() == "one\ntwo\n" || !follower.Running() })
		assert.True(t, follower.Running(), follower.Stderr())
	}
}

func TestAStoredWriteIsAcknowledgedAfterTwoCrashes(t *testing.T) {
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	writer := harness.OpenFile(t, mount.Path("t/append"), os.O_WRONLY)
	cure, written := poison(t, box, mount, "writev"), make(chan error, 1) // a server uses that for replies alone
	go func() {
		_, err := writer.WriteString("stored\nbegun ")
		written <- err
	}()
	harness.Eventually(t, "two crashes", func() bool { return strings.Count(mount.Log(), "a new one takes over") >= 2 })
	cure()
	harness.Eventually(t, "the answer", func() bool { return len(written) > 0 })
	require.NoError(t, <-written)
	_, err := writer.WriteString("and ended\n")
	require.NoError(t, err)
	assert.Equal(t, "stored\nbegun and ended\n", box.ReadFile("mnt/t/log"))
}

func TestAReadThatKillsEachServerFailsAndItsFileGoesOn(t *testing.T) {
	harness.Need(t, "resend")
	t.Parallel()
	var deadly atomic.Bool
	var keeper atomic.Int64
	box, mount := mountWithRegistry(t, func(*http.Request) {
		if deadly.Load() {
			killServerOf(t, keeper.Load())
		}
	})
	keeper.Store(int64(mount.PID()))
	follower := harness.OpenFile(t, mount.Path("t/log.decoded.follow"), os.O_RDONLY)
	box.Sh(`printf '\0\0\0\0\1\2\n' >> mnt/t/append`)
	deadly.Store(true)
	text := make([]byte, 200)
	_, err := follower.Read(text)
	require.ErrorIs(t, err, syscall.EIO)
	_, err = os.Stat(mount.Path("t/log.decoded"))
	require.ErrorIs(t, err, syscall.EIO)
	assert.Equal(t, "4", restarts(box))
	assert.Regexp(t, "(?s)t/log.decoded.follow.* crashed twice.*t/log.decoded.* crashed twice", box.ReadFile("mnt/.topicfs/errors"))
	deadly.Store(false)
	n, err := follower.Read(text)
	require.NoError(t, err)
	assert.Contains(t, string(text[:n]), `"value":1,`)
}

// killServerOf asks /proc, since the mount may be waiting for the caller.
func killServerOf(t *testing.T, keeper int64) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", keeper))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			assert.NoError(t, unix.Kill(pid, unix.SIGKILL))
		}
	}
}

func TestOpenFilesWhoseRestoringKillsEachServerAreGivenUp(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	box, mount := harness.MountWithTopic(t)
	box.Sh(`mkdir mnt/bad; echo one >> mnt/bad/append; echo roll > mnt/bad/ctl; echo two >> mnt/bad/append; sync mnt/bad/append; echo one >> mnt/t/append`)
	mount.Restart() // so that no server has to recover the first segment
	var lost []*os.File
	for _, name := range []string{"log.jsonl", "log.kv", "0/log.jsonl"} {
		lost = append(lost, harness.OpenFile(t, mount.Path("bad", name), os.O_RDONLY))
	}
	kept := harness.OpenFile(t, mount.Path("t/log"), os.O_RDONLY)
	cure := poison(t, box, mount, "openat", "data/bad-0/"+firstSegment)
	mount.Crash()
	cure()
	assert.Equal(t, "7", restarts(box))
	assert.Equal(t, 3, strings.Count(box.ReadFile("mnt/.topicfs/errors"), "so it is given up"))
	for _, file := range lost {
		_, err := file.Read(make([]byte, 10))
		require.ErrorIs(t, err, syscall.ESTALE)
	}
	assert.Equal(t, "one\n", readRest(t, kept))
	assert.Equal(t, "\tone\n\ttwo\n", box.ReadFile("mnt/bad/log.kv"))
}

// mountWithRegistry has a registry whose every schema is Avro's long, and which calls before at each request.
func mountWithRegistry(t *testing.T, before func(*http.Request)) (*harness.Box, *harness.Mount) {
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before(r)
		_, _ = io.WriteString(w, `{"schema":"\"long\""}`) // the server may have been killed
	}))
	t.Cleanup(registry.Close)
	return harness.MountWithTopic(t, "-X", "schema.registry.url="+registry.URL, "-X", "schema.registry.http.read.timeout.ms=10m")
}

func TestATakeoverWaitsForNoRegistry(t *testing.T) {
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		var away atomic.Bool
		var asked atomic.Int32
		back := make(chan struct{})
		box, mount := mountWithRegistry(t, func(r *http.Request) {
			if away.Load() {
				asked.Add(1)
				select {
				case <-back:
				case <-r.Context().Done():
				}
			}
		})
		box.Sh(`for topic in t read stat; do mkdir -p mnt/$topic; done; for i in 1 2 3; do printf '\0\0\0\0\1\2\n'; done > records; cat records >> mnt/t/append`)
		want, files := box.ReadFile("mnt/t/log.decoded"), []*os.File{}
		for _, name := range []string{"log.decoded", "log.decoded.follow", "0/parts/00000000000000000000.decoded"} {
			file := harness.OpenFile(t, mount.Path("t", name), os.O_RDONLY)
			_, err := io.ReadFull(file, make([]byte, 3))
			require.NoError(t, err)
			files = append(files, file)
		}
		unread := harness.OpenFile(t, mount.Path("t/log.decoded"), os.O_RDONLY)
		away.Store(true)
		box.Sh(`cat records >> mnt/read/append; cat records >> mnt/stat/append`)
		waiting := []*harness.Process{box.Start(`exec head -n 3 mnt/read/log.decoded.follow`), box.Start(`exec cat mnt/stat/log.decoded`)}
		harness.Eventually(t, "both to wait for the registry", func() bool { return asked.Load() == 2 })

		replace(mount)
		mount.Reload() // which hands on what the last server has not needed
		require.NoError(t, unread.Close())
		assert.Equal(t, "goes on\n", box.Sh(`mkdir mnt/other; echo goes on >> mnt/other/append; cat mnt/other/log`))
		close(back)
		for _, file := range files {
			rest := make([]byte, len(want)-3)
			_, err := io.ReadFull(file, rest)
			require.NoError(t, err, file.Name())
			assert.Equal(t, want[3:], string(rest))
		}
		for _, p := range waiting {
			result := p.Wait()
			assert.Equal(t, 3, strings.Count(result.Stdout, `"value":1,`), result.Stderr)
		}
	})
}

// The registry holds each call up until its thread has had a signal, and the kernel has told the server.
func TestSignalsDoNotEndACallThatIsAtWork(t *testing.T) {
	t.Parallel()
	var thread atomic.Int64
	box, mount := mountWithRegistry(t, func(*http.Request) {
		for _, signal := range []unix.Signal{unix.SIGURG, unix.SIGCHLD} {
			assert.NoError(t, unix.Tgkill(os.Getpid(), int(thread.Load()), signal))
		}
		time.Sleep(200 * time.Millisecond)
	})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread.Store(int64(unix.Gettid()))
	for i, read := range []struct {
		view  string
		flags int
	}{{"log.decoded", 0}, {"log.decoded.follow", unix.O_NONBLOCK}} {
		fd, err := unix.Open(mount.Path("t", read.view), unix.O_RDONLY|unix.O_CLOEXEC|read.flags, 0)
		require.NoError(t, err)
		text := make([]byte, 1000)
		for n := 1; n > 0; n, _ = unix.Read(fd, text) { // to the end as of the open
			continue
		}
		box.Sh(`printf "\0\0\0\0\\$1\2\n" >> mnt/t/append`, strconv.Itoa(i+1))
		n, err := unix.Read(fd, text)
		assert.NoError(t, unix.Close(fd))
		require.NoError(t, err, read.view)
		assert.Contains(t, string(text[:n]), `"value":1,`)
	}
}
