package cluster

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

// testTakeover freezes the broker, so that a write is sure to be under way when the server is killed.
func testTakeover(t *testing.T, s *session) {
	harness.Need(t, "resend")
	m := s.mountTopic("-X", "default.api.timeout.ms=10m")
	writer, err := os.OpenFile(m.Path(s.topic, "append"), os.O_WRONLY, 0)
	require.NoError(t, err)
	defer writer.Close()
	write := func(text string) error {
		_, err := writer.WriteString(text)
		return err
	}
	require.NoError(t, write("one\ntw"))
	follower := s.Start(`exec cat $T/log.follow`)
	s.awaitOutput(follower, "one\n")
	view, err := os.Open(m.Path(s.topic, "log"))
	require.NoError(t, err)
	defer view.Close()
	m.Reload()
	require.NoError(t, write("o\nthr"))
	m.Crash()
	require.NoError(t, write("ee\nbegun "))
	s.awaitOutput(follower, "one\ntwo\nthree\n")
	text, err := io.ReadAll(io.MultiReader(view, view))
	require.NoError(t, err)
	assert.Equal(t, "one\ntwo\nthree\n", string(text))

	server, doubtful := m.ServerPID(), strings.Repeat("x", 20_000)
	thaw := s.freeze()
	before, failed := s.ioCounter(m, "wchar"), make(chan error, 1)
	go func() { failed <- write(doubtful + "\nlost ") }()
	harness.Eventually(t, "the write to be sent", func() bool { return s.ioCounter(m, "wchar") > before+int64(len(doubtful)) })
	require.NoError(t, syscall.Kill(server, syscall.SIGKILL))
	thaw()
	harness.Eventually(t, "the write to fail", func() bool { return len(failed) > 0 })
	require.ErrorIs(t, <-failed, syscall.EIO)
	require.NoError(t, write("its rest\nafter\n"))
	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), "may or may not be stored")
	s.expect("one\ntwo\nthree\nafter\n", `grep -vx 'begun x*' $T/log`)
	t.Run("while the broker is frozen", func(t *testing.T) { testTakeoverWithoutABroker(t, s.newSession(t, "takeover-frozen")) })
	t.Run("while there are no tokens", func(t *testing.T) { testTakeoverWithoutAToken(t, s.newSession(t, "takeover-token")) })
	t.Run("signals", func(t *testing.T) { testHarmlessSignals(t, s.newSession(t, "signals")) })
}

// No call times out here, so a takeover that waited for the broker would never end.
func testTakeoverWithoutABroker(t *testing.T, s *session) {
	m := s.mountTopic("-X", "default.api.timeout.ms=10m")
	open := func(name string, flags int) *os.File {
		file, err := os.OpenFile(m.Path(s.topic, name), flags, 0)
		require.NoError(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	writer := open("append", os.O_WRONLY)
	_, err := writer.WriteString("one\ntw")
	require.NoError(t, err)
	view, closed := open("log", os.O_RDONLY), open("log.kv", os.O_RDONLY)
	require.NoError(t, unix.Flock(int(view.Fd()), unix.LOCK_EX))
	require.NoError(t, unix.Flock(int(closed.Fd()), unix.LOCK_EX))
	follower := s.Start(`exec cat $T/log.follow`)
	s.awaitOutput(follower, "one\n")
	// The writer lives in a process of its own from here on, or each child of the test would wait to close it.
	command := exec.Command("bash", "-c", `until [[ -e go ]]; do read -t 0.02 <> pause || :; done; echo o >&3`)
	s.Sh(`mkfifo pause`)
	command.ExtraFiles = []*os.File{writer}
	finisher := s.StartCmd(command)
	require.NoError(t, writer.Close())

	thaw := s.freeze()
	reader := s.Start(`exec cat $T/0/log`)
	s.awaitSyscall(reader)
	m.Reload()
	for range 3 {
		m.Crash()
	}
	m.Reload()
	require.NoError(t, closed.Close())
	s.WriteFile("go", "")
	locker := s.Start(`flock --nonblock $T/log true`)
	thaw()

	assert.Zero(t, finisher.Wait().Code)
	assert.Equal(t, 1, locker.Wait().Code, "the lock is still held")
	assert.Contains(t, reader.Wait().Stdout, "one\n")
	s.awaitOutput(follower, "one\ntwo\n")
	text, err := io.ReadAll(io.MultiReader(view, view))
	require.NoError(t, err)
	assert.Equal(t, "one\ntwo\n", string(text))
	s.Sh(`flock $T/log.kv true`)
}

func testTakeoverWithoutAToken(t *testing.T, s *session) {
	provider := s.newIdentityProvider(time.Hour)
	s.properties(provider.librdkafka())
	m := s.Mount("kafka://"+s.Listener(t, "TOKENS"), "mnt", "-F", "client.properties", "--cache-dir", "cache", "-X", "default.api.timeout.ms=2s")
	s.eventually("made\n", `mkdir -p $T && echo made`)
	var writer *os.File
	harness.Eventually(t, "an open", func() bool {
		var err error
		writer, err = os.OpenFile(m.Path(s.topic, "append"), os.O_WRONLY, 0)
		return err == nil
	})
	defer writer.Close()
	_, err := writer.WriteString("begun, ")
	require.NoError(t, err)
	provider.away.Store(true)
	m.Crash()
	_, err = writer.WriteString("and ended")
	require.ErrorIs(t, err, syscall.ETIMEDOUT)
	provider.away.Store(false)
	harness.Eventually(t, "the descriptor to work", func() bool {
		_, err := writer.WriteString("and ended")
		return err == nil
	})
	_, _ = writer.WriteString("\n") // on a busy machine its answer may come too late
	s.eventually("begun, and ended\n", `cat $T/log`)

	_, err = writer.WriteString("never ended")
	require.NoError(t, err)
	provider.away.Store(true)
	m.Crash()
	require.NoError(t, syscall.Kill(m.PID(), syscall.SIGTERM))
	assert.Equal(t, 1, m.Wait().Code)
	assert.Contains(t, m.Log(), "the mount ended before its cluster was back")
	assert.Contains(t, s.ReadFile("cache/topicfs.unfinished"), `"value":"never ended"`)
}

// Each call waits for a frozen broker while its thread gets signals. That lasts longer than the second which a cancelled write still gets.
func testHarmlessSignals(t *testing.T, s *session) {
	m := s.mountTopic("-X", "default.api.timeout.ms=10m")
	s.Sh(`echo one >> $T/append`)
	open := func(name string, flags int) int {
		fd, err := unix.Open(m.Path(s.topic, name), flags|unix.O_CLOEXEC, 0)
		require.NoError(t, err)
		return fd
	}
	polled := open("log.follow", unix.O_RDONLY|unix.O_NONBLOCK)
	writer, unfinished := open("append", unix.O_WRONLY), open("append.raw", unix.O_WRONLY)
	_, err := unix.Write(unfinished, []byte("three"))
	require.NoError(t, err)
	defer func() {
		assert.NoError(t, errors.Join(unix.Close(polled), unix.Close(writer), unix.Close(unfinished)))
	}()
	count := func(_ int, err error) error { return err }
	calls := map[string]func() error{
		"read":  func() error { return count(unix.Read(polled, make([]byte, 100))) },
		"write": func() error { return count(unix.Write(writer, []byte("two\n"))) },
		"fsync": func() error { return unix.Fsync(unfinished) },
		"stat":  func() error { return unix.Stat(m.Path(s.topic, "0/log"), new(unix.Stat_t)) },
		"mkdir": func() error { return unix.Mkdir(m.Path("signals-made"), 0o755) },
		"open": func() error {
			fd, err := unix.Open(m.Path(s.topic, "log.jsonl"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
			if err != nil {
				return err
			}
			return unix.Close(fd)
		},
	}
	thaw := s.freeze()
	var all sync.WaitGroup
	threads := make(chan int, len(calls))
	for name, call := range calls {
		all.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			threads <- unix.Gettid()
			assert.NoError(t, call(), name)
		})
	}
	for range 15 * len(calls) {
		thread := <-threads
		assert.NoError(t, errors.Join(unix.Tgkill(os.Getpid(), thread, unix.SIGURG), unix.Tgkill(os.Getpid(), thread, unix.SIGCHLD)))
		threads <- thread
		time.Sleep(100 * time.Millisecond / time.Duration(len(calls)))
	}
	thaw()
	all.Wait()
	s.expect("one\nthree\ntwo\n", `sort $T/log`)
}
