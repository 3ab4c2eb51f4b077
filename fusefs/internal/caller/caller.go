// Package caller finds out from /proc what a FUSE request does not say about the thread that made it.
// A thread of another pid namespace comes as 0, and nothing is known of it.
package caller

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// status is the text of a thread's /proc/PID/status, or "" if it cannot be read.
type status string

func readStatus(thread uint32) status { return status(read(thread, "status")) }

func read(thread uint32, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", thread, name))
	return string(text)
}

func (s status) field(name string) string {
	_, rest, _ := strings.Cut(string(s), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// Process returns the process of a thread, and the thread's name, which is usually that of its program.
func Process(thread uint32) (pid int, name string) {
	s := "\n" + readStatus(thread) // the name is on the first line
	pid, _ = strconv.Atoi(s.field("Tgid"))
	return pid, s.field("Name")
}

// Groups returns a thread's supplementary groups.
func Groups(thread uint32) (groups []uint32, known bool) {
	s := readStatus(thread)
	for field := range strings.FieldsSeq(s.field("Groups")) {
		if id, err := strconv.ParseUint(field, 10, 32); err == nil {
			groups = append(groups, uint32(id))
		}
	}
	return groups, s != ""
}

// PendingSignals returns the signals that are pending for a thread and not blocked. Signal N is bit N-1.
func PendingSignals(thread uint32) (set uint64, known bool) {
	s := readStatus(thread)
	signals := func(name string) uint64 {
		set, _ := strconv.ParseUint(s.field(name), 16, 64)
		return set
	}
	return (signals("SigPnd") | signals("ShdPnd")) &^ signals("SigBlk"), s != ""
}

// Closing returns the process of a thread that is closing a file, and the signal that it is dying of, if any.
func Closing(thread uint32) (pid int, signal syscall.Signal) {
	s := readStatus(thread)
	pid, _ = strconv.Atoi(s.field("Tgid"))
	// An exiting process gives up its memory just before its files, so one that has any is not exiting. Its
	// stat must not be read: it may be in execve, and hold the lock that the read needs while it waits for us.
	if pid == 0 || s.field("VmSize") != "" {
		return pid, 0
	}
	// proc_pid_stat(5) numbers the fields. The second is the command's name, which may hold anything.
	const firstAfterName, exitCode = 3, 52
	stat := read(thread, "stat")
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= exitCode-firstAfterName {
		return pid, 0
	}
	code, _ := strconv.Atoi(fields[exitCode-firstAfterName])
	if exit := syscall.WaitStatus(code); exit.Signaled() {
		return pid, exit.Signal()
	}
	return pid, 0
}

// IsWriting reports whether a thread is in a write(2) or pwrite(2) of exactly so many bytes.
func IsWriting(thread, size uint32) bool {
	call, count, known := systemCall(thread)
	return known && (call == unix.SYS_WRITE || call == unix.SYS_PWRITE64) && count == uint64(size)
}

// IsSeeking reports whether a thread is in an lseek(2).
func IsSeeking(thread uint32) bool {
	call, _, known := systemCall(thread)
	return known && call == unix.SYS_LSEEK
}

// systemCall returns the call that a thread is in, and its third argument.
// /proc does not tell if the server may not trace the thread.
func systemCall(thread uint32) (call int, third uint64, known bool) {
	// The kernel shows a thread's call only once it sleeps, which it does just after it has sent the request.
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Microsecond) {
		line := read(thread, "syscall")
		if strings.HasPrefix(line, "running") {
			continue
		}
		var first, second uint64
		_, err := fmt.Sscanf(line, "%d %v %v %v", &call, &first, &second, &third)
		return call, third, err == nil
	}
	return 0, 0, false
}

// AwaitRun waits until a thread is asleep or has run for a span, or until a deadline. It reports whether the thread exists.
func AwaitRun(id uint32, span time.Duration, deadline time.Time) bool {
	thread, err := procfs.NewProc(int(id))
	if err != nil {
		return false
	}
	var enough uint64
	for pause := 20 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, time.Millisecond) {
		if stat, err := thread.Stat(); err != nil || stat.State != "R" {
			break
		}
		sched, err := thread.Schedstat()
		enough = cmp.Or(enough, sched.RunningNanoseconds+uint64(span))
		if err != nil || sched.RunningNanoseconds >= enough {
			break
		}
		time.Sleep(pause)
	}
	return true
}
