package cluster

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
}
