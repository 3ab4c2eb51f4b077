package fusefs

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/fault"
)

const helperFlag = "--inotify-helper"

// RunHelper reports whether args, the program's own, start the process that Mount uses
// to raise inotify events. If so it has done that work, and the program should exit.
//
// The kernel raises events only for what goes through the mount, and a daemon that
// touches its own mount can become unkillable.
func RunHelper(args []string) bool {
	if len(args) != 3 || args[1] != helperFlag {
		return false
	}
	// It ends with its input, so that it lasts exactly as long as the daemon.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	runtime.LockOSThread()
	fmt.Println(unix.Gettid())
	onlyModified := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}
	for paths := bufio.NewScanner(os.Stdin); paths.Scan(); {
		_ = unix.UtimesNanoAt(unix.AT_FDCWD, filepath.Join(args[2], paths.Text()), onlyModified, 0) // the path may be gone
		fmt.Println()
	}
	return true
}

// notifier is the daemon's end of the helper: a path goes out, and an empty line comes
// back. The helper starts with the first event, so a mount that has none is one process.
type notifier struct {
	mountpoint string
	log        *slog.Logger

	thread  atomic.Uint32 // the helper's, as the kernel names it in requests
	alias   atomic.Uint64 // the node that aliasName means
	done    atomic.Pointer[func()]
	stopped chan struct{}

	mu      sync.Mutex
	start   sync.Once
	paths   io.Writer // nil unless the helper runs
	replies *bufio.Reader
}

func newNotifier(mountpoint string, log *slog.Logger) *notifier {
	return &notifier{mountpoint: mountpoint, log: log, stopped: make(chan struct{})}
}

func (n *notifier) startHelper() error {
	helper := exec.Command("/proc/self/exe", helperFlag, n.mountpoint)
	helper.Args[0], helper.Dir = subtype, "/"
	paths, err := helper.StdinPipe()
	if err != nil {
		return err
	}
	replies, err := helper.StdoutPipe()
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return err
	}
	go func() {
		<-n.stopped
		_ = paths.Close() // which ends it
		_ = helper.Wait() // only to reap it
	}()
	n.replies = bufio.NewReader(replies)
	var thread uint32
	if _, err := fmt.Fscanln(n.replies, &thread); err != nil {
		return err
	}
	n.thread.Store(thread)
	n.paths = paths
	return nil
}

func (n *notifier) isHelper(thread uint32) bool {
	return n != nil && thread != 0 && thread == n.thread.Load()
}

// touch raises an event on a path, and needs mu. Without the helper there are simply no events.
func (n *notifier) touch(path string) {
	n.start.Do(func() {
		if err := n.startHelper(); err != nil {
			fault.Report(n.log, n.mountpoint, fmt.Errorf("appends will raise no inotify events, since the helper process did not start: %w", err))
		}
	})
	if n.paths == nil {
		return
	}
	if _, err := fmt.Fprintln(n.paths, path); err == nil {
		_, _ = n.replies.ReadSlice('\n')
	}
	if done := n.done.Swap(nil); done != nil {
		(*done)()
	}
}

// whenDone has done called once the helper is back from the request that is being answered.
func (n *notifier) whenDone(done func()) {
	if earlier := n.done.Swap(&done); earlier != nil {
		(*earlier)()
	}
}

func (n *notifier) stop() {
	if n != nil {
		close(n.stopped)
	}
}
