// Package copy_test runs topicfs copy between real folders, mounts, listeners and brokers.
package copy_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// record is a .jsonl line, with all but its place kept as text.
type record struct {
	offset  int64
	content string
}

func read(t *testing.T, box *harness.Box, source, path string) (records []record) {
	t.Helper()
	for line := range strings.Lines(box.Sh(`topicfs cat --cache-dir cache "$1" "$2"`, source, path)) {
		var place struct{ Offset int64 }
		before, content, found := strings.Cut(line, `,"timestamp"`)
		require.True(t, found, line)
		require.NoError(t, json.Unmarshal([]byte(before+"}"), &place))
		records = append(records, record{place.Offset, content})
	}
	return records
}

func contents(records []record) (texts []string) {
	for _, r := range records {
		texts = append(texts, r.content)
	}
	return texts
}

// requireSame names only the first difference, since the lists are long.
func requireSame[T comparable](t *testing.T, want, got []T, what string) {
	t.Helper()
	for i := range min(len(want), len(got)) {
		if want[i] != got[i] {
			require.Equal(t, want[i], got[i], "%s, record %d", what, i)
		}
	}
	require.Equal(t, len(want), len(got), what)
}

func copyCommand(box *harness.Box, args ...string) *exec.Cmd {
	return exec.Command(box.Binary(), append([]string{"copy", "--state-dir", "state", "--cache-dir", "cache"}, args...)...)
}

func tryCopy(box *harness.Box, args ...string) harness.Result {
	return box.StartCmd(copyCommand(box, args...)).Wait()
}

func mustCopy(t *testing.T, box *harness.Box, args ...string) harness.Result {
	t.Helper()
	result := tryCopy(box, args...)
	require.Zero(t, result.Code, "copy %v:\n%s%s", args, result.Stdout, result.Stderr)
	return result
}

func assertRefused(t *testing.T, result harness.Result, reason string) {
	t.Helper()
	assert.Equal(t, 1, result.Code, result.Stderr)
	assert.Contains(t, result.Stderr, reason)
}

// bytesWritten counts what a process has written to files and sockets.
func bytesWritten(p *harness.Process) (count int) {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.PID()))
	_, after, _ := strings.Cut(string(content), "wchar:")
	_, _ = fmt.Sscan(after, &count)
	return count
}

// listener is topicfs serve on a folder of the box.
type listener struct {
	*harness.Process
	box          *harness.Box
	dir, address string
}

func listen(t *testing.T, box *harness.Box, dir string) *listener {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &listener{box: box, dir: dir, address: socket.Addr().String()}
	require.NoError(t, socket.Close())
	l.start(t)
	return l
}

func (l *listener) start(t *testing.T) {
	l.Process = l.box.StartCmd(exec.Command(l.box.Binary(), "serve", "--listen", l.address, l.dir))
	harness.Eventually(t, "the listener answers", func() bool {
		require.True(t, l.Running(), l.Stderr())
		return l.box.Try(`topicfs ls "$1"`, l.source()).Code == 0
	})
}

func (l *listener) stop() {
	l.Signal(syscall.SIGTERM)
	l.Wait()
}

func (l *listener) source() string { return "kafka://" + l.address }
