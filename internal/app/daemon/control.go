package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fusefs"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
	"topicfs/internal/base/mountdir"
	"topicfs/internal/keeper"
)

// This file is how topicfs umount and topicfs reload reach a running daemon.

// Stop ends the daemon on a mount point, and returns once it has flushed all. It also clears a dead mount.
func Stop(mountpoint string) error {
	cleared, err := fusefs.ClearDead(mountpoint)
	if err == nil && !cleared {
		return fault.NotFound.Errorf("topicfs is not mounted on %s", mountpoint)
	} else if !errors.Is(err, fault.Busy) {
		return err
	}
	// The working folder may lie in the mount, and then a relative path means nothing after the unmount.
	if mountpoint, err = filepath.Abs(mountpoint); err != nil {
		return err
	}
	pid, pidfd, unreachable := findDaemon(filepath.Join(mountpoint, pidInMount))
	if unreachable != nil {
		if err := fusefs.Unmount(mountpoint); err != nil || mountdir.IsDead(unreachable) {
			return err
		}
		return fault.NotFound.Errorf("%s is unmounted, but its daemon may still be flushing: %w", mountpoint, unreachable).
			Remedy("to wait for it, run topicfs umount as the user who mounted, in the same container")
	}
	defer unix.Close(pidfd)
	outcome, unknown := ipc.OpenMemoryFile(pid, outcomeName, os.O_RDONLY)
	if unknown == nil {
		defer outcome.Close()
	}
	failure, unexplained := ipc.OpenMemoryFile(pid, failureName, os.O_RDONLY)
	if unexplained == nil {
		defer failure.Close()
	}
	if err := stopAndWait(pidfd); err != nil {
		return fmt.Errorf("stopping the daemon on %s: %w", mountpoint, err)
	}
	// An error here would be about the next daemon, if one has started already.
	cleared, _ = fusefs.ClearDead(mountpoint)
	var said []byte
	if unexplained == nil {
		said, _ = io.ReadAll(failure) // without it, the log has the error
	}
	switch {
	case len(said) > 0:
		return fault.Damaged.Errorf("the daemon on %s ended with an error: %s", mountpoint, said)
	case cleared || unknown == nil && !endedWell(outcome):
		return fault.Damaged.Errorf("the daemon on %s ended with an error, so not all may be flushed", mountpoint).Remedy("see its log")
	case unknown != nil:
		return fault.NotFound.Errorf("the daemon on %s has ended, but whether it flushed all is unknown: %w", mountpoint, unknown).
			Remedy("see its log; to be told, run topicfs umount with the user, group and privileges that it has")
	}
	return nil
}

// pidInMount is the file of a mount that gives its daemon's process id.
const pidInMount = ".topicfs/pid"

// findDaemon returns a pidfd, which can never come to mean another process.
func findDaemon(pidFile string) (pid, pidfd int, err error) {
	pid, err = readPID(pidFile)
	if err != nil {
		return 0, 0, err
	}
	if pidfd, err = unix.PidfdOpen(pid, 0); err != nil {
		return 0, 0, fmt.Errorf("process %d: %w", pid, err)
	}
	// The id may come from another pid namespace, and mean any process in this one.
	if command := ipc.FirstArgument(pid); command != "mount" && command != "serve" {
		return 0, 0, errors.Join(fmt.Errorf("process %d is not a topicfs daemon", pid), unix.Close(pidfd))
	}
	return pid, pidfd, nil
}

func stopAndWait(pidfd int) error {
	if err := unix.PidfdSendSignal(pidfd, unix.SIGTERM, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	if err := ipc.AwaitExit(pidfd); err != nil {
		return err
	}
	// Until its parent reaps it, scripts still see the process. In a container
	// there may be no parent that ever does.
	const patience = 100 * time.Millisecond
	for deadline := time.Now().Add(patience); unix.PidfdSendSignal(pidfd, 0, nil, 0) == nil && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return nil
}

// Before Linux 6.15 only its parent can count on learning a process's exit status. So a
// daemon keeps an empty file in memory, and gives it a size once it has ended well. umount
// opens the file through /proc beforehand, and so still has it when the daemon is gone.
// After a failure, a second file has the error.
const outcomeName, failureName = "topicfs-outcome", "topicfs-failure"

// offerOutcome returns what the daemon calls last. Where there can be no such
// files the mount works all the same, and umount says that it cannot tell.
func offerOutcome() (noteEnd func(error)) {
	outcome, _ := unix.MemfdCreate(outcomeName, unix.MFD_CLOEXEC)
	failure, _ := unix.MemfdCreate(failureName, unix.MFD_CLOEXEC)
	return func(err error) { // a failure here errs on the safe side
		if err == nil {
			_ = unix.Ftruncate(outcome, 1)
		} else {
			_, _ = unix.Write(failure, []byte(fault.Explain(err)))
		}
	}
}

func endedWell(outcome *os.File) bool {
	info, err := outcome.Stat()
	return err == nil && info.Size() > 0
}

// Reload has the daemon on a mount point replace its server, and returns when the new one serves.
// A daemon's --pid-file may stand for the mount point, since one that only listens has none.
func Reload(ctx context.Context, mountpoint string) error {
	pidFile := filepath.Join(mountpoint, pidInMount)
	if info, err := os.Stat(mountpoint); err == nil && info.Mode().IsRegular() {
		pidFile = mountpoint
	}
	pid, pidfd, err := findDaemon(pidFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fault.NotFound.Errorf("topicfs is not mounted on %s", mountpoint)
	case mountdir.IsDead(err):
		return fault.NotFound.Errorf("the daemon on %s has died", mountpoint).Remedy("run the same mount command again")
	case err != nil:
		return fault.NotFound.Errorf("cannot reach the daemon on %s: %w", mountpoint, err).
			Remedy("run topicfs reload as the user who mounted, in the same container")
	}
	defer unix.Close(pidfd)
	file, err := ipc.OpenMemoryFile(pid, keeper.ReloadFileName, os.O_RDWR)
	if err != nil {
		return fault.Denied.Errorf("cannot reach the daemon on %s: %w", mountpoint, err).
			Remedy("run topicfs reload with the user, group and privileges that it has")
	}
	defer file.Close()
	return keeper.RequestReload(ctx, pidfd, file)
}

func readPID(name string) (int, error) {
	text, err := os.ReadFile(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
