package daemon

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
	"topicfs/internal/keeper"
)

// Reload has the daemon on a mount point replace its server, and returns when the new one serves.
// A daemon's --pid-file may stand for the mount point, since one that only listens has none.
func Reload(ctx context.Context, mountpoint string) error {
	find := findDaemon
	if info, err := os.Stat(mountpoint); err == nil && info.Mode().IsRegular() {
		find = findDaemonBy
	}
	pid, pidfd, err := find(mountpoint)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fault.NotFound.Errorf("topicfs is not mounted on %s", mountpoint)
	case isDying(err):
		return fault.NotFound.Errorf("the daemon on %s has died", mountpoint).Remedy("run the same mount command again")
	case err != nil:
		return fault.NotFound.Errorf("cannot reach the daemon on %s: %w", mountpoint, err).
			Remedy("run topicfs reload as the user who mounted, in the same container")
	}
	defer unix.Close(pidfd)
	file, err := openMemoryFile(pid, keeper.ReloadFileName, os.O_RDWR)
	if errors.Is(err, fault.NotFound) {
		return fault.NotPermitted.Errorf("the daemon on %s is of a release that cannot be reloaded", mountpoint).
			Remedy("unmount and mount again, this once")
	} else if err != nil {
		return fault.Denied.Errorf("cannot reach the daemon on %s: %w", mountpoint, err).
			Remedy("run topicfs reload with the user, group and privileges that it has")
	}
	defer file.Close()
	return keeper.RequestReload(ctx, pidfd, file)
}
