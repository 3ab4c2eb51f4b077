package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fusefs"
	"topicfs/internal/base/fault"
)

// Stop ends the daemon on a mount point, and returns once it has flushed all. It also clears a dead mount.
func Stop(mountpoint string) error {
	cleared, err := fusefs.ClearDead(mountpoint)
	if err == nil && !cleared {
		return fault.NotFound.Errorf("topicfs is not mounted on %s", mountpoint)
	} else if !errors.Is(err, fault.Busy) {
		return err
	}
	// We may stand in the mount, and a relative path is lost with it.
	if mountpoint, err = filepath.Abs(mountpoint); err != nil {
		return err
	}
	pid, pidfd, unreachable := findDaemon(mountpoint)
	if unreachable != nil {
		if err := fusefs.Unmount(mountpoint); err != nil || isDying(unreachable) {
			return err
		}
		return fault.NotFound.Errorf("%s is unmounted, but its daemon may still be flushing: %w", mountpoint, unreachable).
			Remedy("to wait for it, run topicfs umount as the user who mounted, in the same container")
	}
	defer unix.Close(pidfd)
	outcome, unknown := openMemoryFile(pid, outcomeName, os.O_RDONLY)
	if unknown == nil {
		defer outcome.Close()
	}
	if err := stopAndWait(pidfd); err != nil {
		return fmt.Errorf("stopping the daemon on %s: %w", mountpoint, err)
	}
	// An error here would be about the next daemon, if one has started already.
	cleared, _ = fusefs.ClearDead(mountpoint)
	switch {
	case cleared || unknown == nil && !endedWell(outcome):
		return fault.Damaged.Errorf("the daemon on %s ended with an error, so not all may be flushed", mountpoint).Remedy("see its log")
	case unknown != nil:
		return fault.NotFound.Errorf("the daemon on %s has ended, but whether it flushed all is unknown: %w", mountpoint, unknown).
			Remedy("see its log; to be told, run topicfs umount with the user, group and privileges that it has")
	}
	return nil
}

// findDaemon returns a pidfd, which can never come to mean another process.
func findDaemon(mountpoint string) (pid, pidfd int, err error) {
	return findDaemonBy(filepath.Join(mountpoint, ".topicfs", "pid"))
}

func findDaemonBy(pidFile string) (pid, pidfd int, err error) {
	pid, err = readPID(pidFile)
	if err != nil {
		return 0, 0, err
	}
	if pidfd, err = unix.PidfdOpen(pid, 0); err != nil {
		return 0, 0, fmt.Errorf("process %d: %w", pid, err)
	}
	if !isDaemon(pid) {
		return 0, 0, errors.Join(fmt.Errorf("process %d is not a topicfs daemon", pid), unix.Close(pidfd))
	}
	return pid, pidfd, nil
}

// isDaemon guards against a process id from another namespace, which here may be anyone's.
func isDaemon(pid int) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	args := strings.Split(string(line), "\x00")
	return len(args) > 1 && slices.Contains([]string{"mount", "serve"}, args[1])
}

func stopAndWait(pidfd int) error {
	if err := unix.PidfdSendSignal(pidfd, unix.SIGTERM, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1); err == nil {
			break
		} else if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	// Until its parent reaps it, scripts still see the process. In a container
	// there may be no parent that ever does.
	const patience = 100 * time.Millisecond
	for deadline := time.Now().Add(patience); unix.PidfdSendSignal(pidfd, 0, nil, 0) == nil && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return nil
}
