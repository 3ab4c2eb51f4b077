package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A Mount is a `topicfs mount` that runs in the foreground, as a child of the test.
type Mount struct {
	// Dir is the mount point, as an absolute path.
	Dir string
	// Flags are the further arguments of `topicfs mount`; a test may change them before Start.
	Flags []string

	box     *Box
	source  string
	daemon  *Process
	stopped bool // by the test, so that its end is no surprise
}

// Mount mounts source, a folder or a kafka:// address, on dir and returns once the mount is usable.
// Paths may be relative to the box.
func (b *Box) Mount(source, dir string, flags ...string) *Mount {
	b.t.Helper()
	Need(b.t, "fuse")
	m := &Mount{Dir: b.Path(dir), Flags: flags, box: b, source: source}
	m.Start()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mounts = append(b.mounts, m)
	return m
}

// MountWithTopic mounts a new folder on mnt in a new box, with a topic t.
func MountWithTopic(t testing.TB, flags ...string) (*Box, *Mount) {
	t.Helper()
	box := New(t)
	mount := box.Mount("data", "mnt", flags...)
	require.NoError(t, os.Mkdir(mount.Path("t"), 0o755))
	return box, mount
}

// OpenFile opens a file until the test ends, so that it never keeps a mount from ending.
func OpenFile(t testing.TB, path string, flags int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, flags, 0o644)
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

// Start mounts again after Stop or Kill.
func (m *Mount) Start() {
	t := m.box.t
	t.Helper()
	m.daemon = m.box.StartCmd(exec.Command(m.box.Binary(), append([]string{"mount", m.source, m.Dir}, m.Flags...)...))
	m.stopped = false
	Eventually(t, "the mount on "+m.Dir, func() bool {
		if !m.daemon.Running() {
			t.Fatalf("topicfs mount ended with status %d:\n%s", m.daemon.code, m.Log())
		}
		var stat unix.Statfs_t
		return unix.Statfs(m.Dir, &stat) == nil && Mounted(m.Dir)
	})
}

// Stop sends SIGTERM, and fails the test unless the daemon unmounts and exits 0.
func (m *Mount) Stop() {
	m.box.t.Helper()
	m.end(syscall.SIGTERM)
	result := m.daemon.Wait()
	require.Zero(m.box.t, result.Code, "exit status of topicfs mount:\n%s", result.Stderr)
	require.False(m.box.t, Mounted(m.Dir), "%s is still mounted", m.Dir)
}

// Kill kills the daemon with SIGKILL. As in life, a dead mount stays behind for Start to clear.
func (m *Mount) Kill() {
	m.box.t.Helper()
	m.end(syscall.SIGKILL)
	m.daemon.Wait()
}

// Wait waits for a daemon that the test has ended in some other way, such as `topicfs umount`.
func (m *Mount) Wait() Result {
	m.box.t.Helper()
	m.stopped = true
	return m.daemon.Wait()
}

// Restart is Stop and then Start.
func (m *Mount) Restart() {
	m.box.t.Helper()
	m.Stop()
	m.Start()
}

// Path returns the absolute path of a file in the mount.
func (m *Mount) Path(elements ...string) string {
	return filepath.Join(m.Dir, filepath.Join(elements...))
}

// PID returns the daemon's process id.
func (m *Mount) PID() int { return m.daemon.PID() }

// ServerPID returns the id of the process that serves the mount now.
func (m *Mount) ServerPID() int {
	m.box.t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(m.box.ReadFile(m.Path(".topicfs/server.pid"))))
	require.NoError(m.box.t, err)
	return pid
}

// ServerFigure reads a "name: number" line from one of the server's files in /proc.
func (m *Mount) ServerFigure(file, name string) int {
	m.box.t.Helper()
	_, rest, _ := strings.Cut(m.box.ReadFile(fmt.Sprintf("/proc/%d/%s", m.ServerPID(), file)), name+":")
	var figure int
	_, err := fmt.Sscan(rest, &figure)
	require.NoError(m.box.t, err)
	return figure
}

// ListenAddress returns where a mount with --listen serves Kafka's clients.
func (m *Mount) ListenAddress() string { return m.daemon.ListenAddress() }

// ListenAddresses is ListenAddress for the first few listeners.
func (m *Mount) ListenAddresses(count int) []string { return m.daemon.ListenAddresses(count) }

// Reload replaces the server by way of `topicfs reload`.
func (m *Mount) Reload() {
	m.box.t.Helper()
	m.box.Sh(`topicfs reload "$1"`, m.Dir)
}

// Crash kills the server with SIGKILL, and returns when the next one serves.
func (m *Mount) Crash() {
	m.box.t.Helper()
	Need(m.box.t, "resend")
	old := m.ServerPID()
	require.NoError(m.box.t, unix.Kill(old, unix.SIGKILL))
	Eventually(m.box.t, "the next server", func() bool { return m.ServerPID() != old })
}

// Log returns what the daemon has printed since its last start.
func (m *Mount) Log() string { return m.daemon.Stdout() + m.daemon.Stderr() }

func (m *Mount) end(signal syscall.Signal) {
	m.stopped = true
	_ = m.daemon.cmd.Process.Signal(signal) // The exit status tells if it had already ended.
}

// finish is Stop for the end of a test, where a failure must not cut the cleaning short.
func (m *Mount) finish() {
	t := m.box.t
	t.Helper()
	if !m.stopped {
		m.end(syscall.SIGTERM)
		if m.daemon.endsWithin(Patience / 2) {
			assert.Zero(t, m.daemon.code, "exit status of topicfs mount")
		} else {
			t.Errorf("topicfs mount does not end on SIGTERM")
			m.end(syscall.SIGQUIT) // Go prints every goroutine.
			m.daemon.endsWithin(Patience / 8)
			t.Log(m.Log())
		}
	}
	if t.Failed() {
		t.Logf("log of the mount on %s:\n%s", m.Dir, lastPart(m.Log()))
	}
}

// Mounted reports whether something, alive or dead, is mounted on the absolute path dir.
func Mounted(dir string) bool {
	return slices.Contains(mountPoints(), dir)
}

func mountPoints() []string {
	table, _ := os.ReadFile("/proc/self/mounts")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var points []string
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 1 {
			points = append(points, unescape.Replace(fields[1]))
		}
	}
	return points
}

// detachMounts removes whatever is still mounted in the box: dead mounts, and the test's own disks.
func (b *Box) detachMounts() {
	b.t.Helper()
	for _, point := range slices.Backward(mountPoints()) {
		if !strings.HasPrefix(point, b.Dir+"/") {
			continue
		}
		if unix.Unmount(point, unix.MNT_FORCE|unix.MNT_DETACH) != nil && Mounted(point) {
			output, err := exec.Command("fusermount3", "-u", "-z", point).CombinedOutput()
			assert.NoError(b.t, err, "%s", output)
		}
	}
}
