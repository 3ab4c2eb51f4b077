package fusefs

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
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

// notifier is the daemon's end of the helper: a path goes out, and an empty line comes back.
type notifier struct {
	thread  atomic.Uint32 // the helper's, as the kernel names it in requests
	alias   atomic.Uint64 // the node that aliasName means
	stopped chan struct{}

	mu      sync.Mutex
	paths   io.WriteCloser
	replies *bufio.Reader
}

func startNotifier(mountpoint string) (*notifier, error) {
	helper := exec.Command("/proc/self/exe", helperFlag, mountpoint)
	helper.Args[0], helper.Dir = subtype, "/"
	paths, err := helper.StdinPipe()
	var replies io.Reader
	if err == nil {
		replies, err = helper.StdoutPipe()
	}
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("appends will raise no inotify events, since the helper process did not start: %w", err)
	}
	n := &notifier{stopped: make(chan struct{}), paths: paths, replies: bufio.NewReader(replies)}
	go func() {
		<-n.stopped
		_ = helper.Wait() // only to reap it
	}()
	return n, nil
}

func (n *notifier) isHelper(thread uint32) bool {
	return n != nil && thread != 0 && thread == n.thread.Load()
}

// touch raises an event on a path, and needs mu. Without the helper there are simply no events.
func (n *notifier) touch(path string) {
	if n.thread.Load() == 0 {
		var thread uint32
		if _, err := fmt.Fscanln(n.replies, &thread); err != nil {
			return
		}
		n.thread.Store(thread)
	}
	if _, err := fmt.Fprintln(n.paths, path); err == nil {
		_, _ = n.replies.ReadSlice('\n')
	}
}

func (n *notifier) stop() {
	if n != nil {
		_ = n.paths.Close()
		close(n.stopped)
	}
}
