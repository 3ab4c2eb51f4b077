package fusefs

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/base/fault"
)

// notifier is the daemon's end of the helper: an action goes out, and an empty line comes
// back. The helper starts with the first event or the first use of the page cache, so a
// mount that has neither is one process.
type notifier struct {
	mountpoint string
	log        *slog.Logger
	// keeper is the process that will start another server if this one dies, or 0.
	keeper int
	// started is told the helper's thread, and former holds those of earlier servers' helpers.
	started func(thread uint32)
	former  []uint32

	thread  atomic.Uint32 // the helper's, as the kernel names it in requests
	alias   atomic.Uint64 // the node that aliasName means
	done    atomic.Pointer[func()]
	acting  atomic.Pointer[change] // what the helper is acting out, if anything
	stopped chan struct{}

	mu      sync.Mutex
	start   sync.Once
	paths   io.Writer // nil unless the helper runs
	replies *bufio.Reader
}

func newNotifier(mountpoint string, log *slog.Logger) *notifier {
	return &notifier{mountpoint: mountpoint, log: log, started: func(uint32) {}, stopped: make(chan struct{})}
}

func (n *notifier) startHelper() error {
	helper := exec.Command("/proc/self/exe", helperFlag, n.mountpoint)
	helper.Args[0], helper.Dir = subtype, "/"
	helper.Env = append(os.Environ(), fmt.Sprint(keeperVariable, "=", n.keeper))
	paths, err := helper.StdinPipe()
	if err != nil {
		return err
	}
	replies, err := helper.StdoutPipe()
	if err != nil {
		return err
	}
	helper.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: daemonDied}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // the signal goes by the thread that started the child
		defer runtime.UnlockOSThread()
		err := helper.Start()
		if started <- err; err == nil {
			<-n.stopped
			_ = paths.Close() // which ends it
			_ = helper.Wait() // only to reap it
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	n.replies = bufio.NewReader(replies)
	var thread uint32
	if _, err := fmt.Fscanln(n.replies, &thread); err != nil {
		return err
	}
	n.started(thread)
	n.thread.Store(thread)
	n.paths = paths
	return nil
}

func (n *notifier) isHelper(thread uint32) bool {
	return thread != 0 && thread == n.thread.Load()
}

// needHelper starts the helper, if that has not been tried.
func (n *notifier) needHelper() {
	n.start.Do(func() {
		// Its pipes are closed if the mount ends before it has answered.
		if err := n.startHelper(); err != nil && !errors.Is(err, os.ErrClosed) {
			fault.Report(n.log, n.mountpoint, fmt.Errorf("appends will raise no inotify events, since the helper process did not start: %w", err))
		}
	})
}

// touch raises IN_MODIFY on a path, and needs mu.
func (n *notifier) touch(path string) { n.ask(actTouch, path) }

// ask has the helper act on a path, and needs mu. Without the helper there are simply no events.
func (n *notifier) ask(act action, path string) {
	n.needHelper()
	if n.paths == nil {
		return
	}
	if _, err := fmt.Fprintf(n.paths, "%s %q\n", act, path); err == nil {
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

func (n *notifier) stop() { close(n.stopped) }

// isFormerHelper reports whether a thread is an earlier server's helper, which ends once its last request is answered.
func (n *notifier) isFormerHelper(thread uint32) bool {
	return slices.Contains(n.former, thread) && runsHelper(thread)
}

// runsHelper tells a helper from a later process that has got its id.
func runsHelper(thread uint32) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", thread))
	return bytes.HasPrefix(line, []byte(subtype+"\x00"+helperFlag+"\x00"))
}
