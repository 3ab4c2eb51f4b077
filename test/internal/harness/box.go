// Package harness runs the real topicfs binary, real mounts and real shell tools for tests, and sees
// to it that none of them outlives its test.
package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Patience bounds every wait. It is there to turn a hang into a failure, not to measure speed.
const Patience = 2 * time.Minute

// A Box is one test's scratch folder and all that runs in it. Commands start in Dir with topicfs on
// their PATH. When the test ends, the box ends its processes and mounts, those of
// `topicfs mount --daemon` too, and fails the test if topicfs panicked or reported a data race.
type Box struct {
	// Dir is the working folder.
	Dir string
	// Env is the environment of commands; a test may append to it.
	Env []string
	// Timeout bounds each command. It starts as Patience.
	Timeout time.Duration

	t       testing.TB
	private string // holds the binary and the logs, out of the way of the test's own files

	mu        sync.Mutex
	processes []*Process
	mounts    []*Mount
	closed    bool
}

// New returns a box in a new folder.
func New(t testing.TB) *Box {
	t.Helper()
	return NewIn(t, tempDir(t))
}

// NewIn returns a box in a folder that the caller removes, after Close.
func NewIn(t testing.TB, dir string) *Box {
	t.Helper()
	built, err := binary()
	require.NoError(t, err)
	b := &Box{Dir: dir, Timeout: Patience, t: t, private: tempDir(t)}

	// Each box runs the binary under a path of its own, by which it knows its daemons.
	if os.Link(built, b.Binary()) != nil {
		require.NoError(t, exec.Command("cp", built, b.Binary()).Run())
	}
	b.Env = append(os.Environ(),
		"PATH="+b.private+":"+os.Getenv("PATH"),
		"GORACE=atexit_sleep_ms=0 log_path="+filepath.Join(b.private, "race"),
		"LC_ALL=C", "TZ=UTC",
		// No command may use the developer's AWS account, or look for the cloud's metadata address.
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
		"AWS_ACCESS_KEY_ID=none", "AWS_SECRET_ACCESS_KEY=none", "AWS_SESSION_TOKEN=", "AWS_PROFILE=", "AWS_ENDPOINT_URL=http://127.0.0.1:1",
	)
	t.Cleanup(b.Close)
	return b
}

// tempDir differs from t.TempDir in that other users can enter it, as tests of --allow-other need.
func tempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "topicfs-test-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	dir, err = filepath.EvalSymlinks(dir)
	require.NoError(t, err)
	return dir
}

// Binary returns the path of topicfs.
func (b *Box) Binary() string {
	return filepath.Join(b.private, "topicfs")
}

// Path makes a path that is relative to the box absolute.
func (b *Box) Path(elements ...string) string {
	path := filepath.Join(elements...)
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(b.Dir, path)
}

// WriteFile writes a file in the box.
func (b *Box) WriteFile(name, content string) {
	b.t.Helper()
	require.NoError(b.t, os.WriteFile(b.Path(name), []byte(content), 0o644))
}

// ReadFile returns the content of a file in the box.
func (b *Box) ReadFile(name string) string {
	b.t.Helper()
	content, err := os.ReadFile(b.Path(name))
	require.NoError(b.t, err)
	return string(content)
}

// Close ends all that runs in the box. The end of the test calls it too.
func (b *Box) Close() {
	b.t.Helper()
	b.mu.Lock()
	processes, mounts, closed := b.processes, b.mounts, b.closed
	b.closed = true
	b.mu.Unlock()
	if closed {
		return
	}

	// Users of a mount go first, but one that is stuck in the mount only dies with the daemon.
	for _, process := range processes {
		if !slices.ContainsFunc(mounts, func(m *Mount) bool { return m.daemon == process }) {
			process.killGroup()
		}
	}
	for _, mount := range slices.Backward(mounts) {
		mount.finish()
	}
	b.endDaemons()
	b.detachMounts()
	for _, process := range processes {
		process.killGroup()
		assert.True(b.t, process.endsWithin(Patience), "%s cannot be killed", process.name)
		process.checkForCrash()
	}

	reports, _ := filepath.Glob(filepath.Join(b.private, "race.*"))
	for _, report := range reports {
		b.t.Errorf("topicfs has a data race:\n%s", b.ReadFile(report))
	}
}

// endDaemons ends the processes that run this box's binary and have left their process group.
func (b *Box) endDaemons() {
	b.t.Helper()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, pid := range b.daemons() {
			_ = syscall.Kill(pid, signal) // It may have just ended.
		}
		if poll(Patience/4, func() bool { return len(b.daemons()) == 0 }) {
			return
		}
		b.t.Errorf("topicfs (process %v) outlived signal %d", b.daemons(), signal)
	}
}

func (b *Box) daemons() []int {
	var pids []int
	links, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, link := range links {
		if target, _ := os.Readlink(link); target == b.Binary() {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// Eventually waits until done returns true, and fails the test if that takes longer than Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(Patience, done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
