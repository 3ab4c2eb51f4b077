// Package inotify raises inotify events on a mount. The kernel raises them only for calls that go through
// the mount, and a server that uses its own mount can become unkillable. So a helper process makes those
// calls, and the server recognizes its requests and lets them change nothing.
package inotify

import (
	"bufio"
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
	"topicfs/internal/base/ipc"
)

// Helper is the server's end of the helper process: an action goes out, and an empty line comes back.
// The process starts when it is first needed, so a mount without events or cached reads has none.
type Helper struct {
	// Keeper is the process that will start another server if this one dies, or 0.
	Keeper int
	// OnStart is told the helper's thread, and Former holds the threads of earlier servers' helpers.
	OnStart func(thread uint32)
	Former  []uint32

	mountpoint string
	log        *slog.Logger
	thread     atomic.Uint32 // the helper's, as the kernel names it in requests
	done       atomic.Pointer[func()]
	stopped    chan struct{}

	start   sync.Once
	actions io.Writer // nil unless the process runs
	replies *bufio.Reader
}

func NewHelper(mountpoint string, log *slog.Logger) *Helper {
	return &Helper{mountpoint: mountpoint, log: log, OnStart: func(uint32) {}, stopped: make(chan struct{})}
}

func (h *Helper) startProcess() error {
	helper := exec.Command("/proc/self/exe", helperFlag, h.mountpoint)
	helper.Args[0], helper.Dir = programName, "/"
	helper.Env = append(os.Environ(), fmt.Sprint(keeperVariable, "=", h.Keeper))
	actions, err := helper.StdinPipe()
	if err != nil {
		return err
	}
	replies, err := helper.StdoutPipe()
	if err != nil {
		return err
	}
	helper.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: serverDied}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // the kernel sends Pdeathsig when the thread that started the child ends
		defer runtime.UnlockOSThread()
		err := helper.Start()
		started <- err
		if err == nil {
			<-h.stopped
			_ = actions.Close() // which ends it
			_ = helper.Wait()   // only to reap it
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	h.replies = bufio.NewReader(replies)
	var thread uint32
	if _, err := fmt.Fscanln(h.replies, &thread); err != nil {
		return err
	}
	h.OnStart(thread)
	h.thread.Store(thread)
	h.actions = actions
	return nil
}

// Is reports whether a request's thread is the helper.
func (h *Helper) Is(thread uint32) bool {
	return thread != 0 && thread == h.thread.Load()
}

// Start starts the helper, if that has not been tried.
func (h *Helper) Start() {
	h.start.Do(func() {
		// Its pipes are closed if the mount ends before it has answered.
		if err := h.startProcess(); err != nil && !errors.Is(err, os.ErrClosed) {
			fault.Report(h.log, h.mountpoint, fmt.Errorf("appends will raise no inotify events, since the helper process did not start: %w", err))
		}
	})
}

// Do has the helper act on a path in the mount, and returns when it has. Only one goroutine may call it
// at a time. If the helper does not run, there are simply no events.
func (h *Helper) Do(act Action, path string) {
	h.Start()
	if h.actions == nil {
		return
	}
	if _, err := fmt.Fprintf(h.actions, "%s %q\n", act, path); err == nil {
		_, _ = h.replies.ReadSlice('\n')
	}
	if done := h.done.Swap(nil); done != nil {
		(*done)()
	}
}

// WhenDone has done called once the system call returns that the helper is making now.
func (h *Helper) WhenDone(done func()) {
	if earlier := h.done.Swap(&done); earlier != nil {
		(*earlier)()
	}
}

// Stop ends the helper, and closes the channel that Stopped returns.
func (h *Helper) Stop()                    { close(h.stopped) }
func (h *Helper) Stopped() <-chan struct{} { return h.stopped }

// IsFormer reports whether a thread is an earlier server's helper, which ends once its last request is answered.
func (h *Helper) IsFormer(thread uint32) bool {
	return slices.Contains(h.Former, thread) && Runs(thread)
}

// Runs reports whether a thread is a helper, and not a later process that has got its id.
func Runs(thread uint32) bool { return ipc.FirstArgument(int(thread)) == helperFlag }
