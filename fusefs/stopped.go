package fusefs

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
)

// ShouldCancel reports whether a signal tells a request's caller to stop. Any other, such as SIGCHLD or Go's SIGURG,
// waits as it would for a file on a disk: otherwise a program that gets them often would start the work over for ever.
func (f *filesystem) ShouldCancel(in *fuse.InHeader, since time.Duration) bool {
	// The kernel makes SIGKILL pending for any signal that is fatal.
	const fatal = 1 << (syscall.SIGKILL - 1)
	const stopping = fatal | 1<<(syscall.SIGHUP-1) | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGQUIT-1) | 1<<(syscall.SIGTERM-1)
	pending, known := pendingSignals(in.Pid)
	// No program expects EINTR from stat or open in a folder on a disk.
	if kernel.IsQuery(in) && !f.slowSource {
		return pending&fatal != 0
	}
	return pending&stopping != 0 || !known && since > kernel.SignalGrace
}

// pendingSignals returns those that a thread has not blocked. /proc does not show them across pid namespaces.
func pendingSignals(thread uint32) (set uint64, known bool) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	signals := func(field string) uint64 {
		_, rest, _ := bytes.Cut(status, []byte("\n"+field+":\t"))
		digits, _, _ := bytes.Cut(rest, []byte("\n"))
		set, _ := strconv.ParseUint(string(digits), 16, 64)
		return set
	}
	return (signals("SigPnd") | signals("ShdPnd")) &^ signals("SigBlk"), err == nil
}
