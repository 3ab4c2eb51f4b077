package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"topicfs/internal/base/ipc"

	"golang.org/x/sys/unix"
)

// A notification to the kernel may wait, past SIGKILL, for a page that is being read. If the
// server dies just then, only its successor can answer that read and let the thread end. So
// the keeper must learn of a death without waiting for the exit: it watches one thread that
// does nothing, the sentinel.
const sentinelName = "sentinel"

// startSentinel returns a pidfd of that thread. It needs Linux 6.9, as surviving a crash does.
func startSentinel() (pidfd int, err error) {
	const pidfdThread = unix.O_EXCL // PIDFD_THREAD
	threads := make(chan int)
	var park func()
	park = func() {
		runtime.LockOSThread()
		// The first thread's pidfd would wait for all the others. While this goroutine holds it, the next gets another.
		if unix.Gettid() == os.Getpid() {
			go park()
		} else {
			threads <- unix.Gettid()
		}
		select {}
	}
	go park()
	return unix.PidfdOpen(<-threads, pidfdThread)
}

// watch ends listen if the process has died and all that is left of it waits in a write to the device.
func (s *process) watch(sentinel int) {
	defer unix.Close(sentinel)
	_ = ipc.AwaitExit(sentinel) // after a failure, the loop below does all the waiting
	// Any other thread might still be changing a file, so it is waited for.
	for range time.Tick(20 * time.Millisecond) {
		notifying, others := countThreads(s.Pid)
		if others > 0 {
			continue
		}
		if notifying > 0 {
			s.stuck.Store(true)
			_ = s.link.Close() // or listen has ended already
		}
		return
	}
}

// countThreads counts those that have not exited. The server uses writev for the device alone.
func countThreads(pid int) (notifying, others int) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		status, err := os.ReadFile(thread + "/status")
		if err != nil || strings.Contains(string(status), "\nState:\tZ") {
			continue
		}
		if call, _ := os.ReadFile(thread + "/syscall"); strings.HasPrefix(string(call), strconv.Itoa(unix.SYS_WRITEV)+" ") {
			notifying++
		} else {
			others++
		}
	}
	return notifying, others
}
