package fusefs

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// daemonDied is the signal that the kernel sends the helper when the daemon is killed.
const daemonDied = syscall.SIGUSR1

// keeperVariable gives the helper the notifier's keeper.
const keeperVariable = "_TOPICFS_KEEPER"

// abortIfStuck frees a daemon that was killed while a notification of its own waited for a
// page. Nobody is left to answer the read that holds the page, so the thread never ends, the
// device stays open, and all who use the mount hang. Any other death closes the helper's
// input, which ends it before it acts.
func abortIfStuck(mountpoint string) {
	const timeout = 500 * time.Millisecond
	died := make(chan os.Signal, 1)
	signal.Notify(died, daemonDied)
	ours, err := findMount(mountpoint)
	if err != nil || ours == nil {
		return
	}
	keeper, _ := strconv.Atoi(os.Getenv(keeperVariable))
	keeperEnded, noKeeper := unix.PidfdOpen(keeper, 0)
	go func() {
		<-died
		// While there is a keeper, the next server will answer that read.
		for noKeeper == nil {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(keeperEnded), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		time.Sleep(timeout)
		if now, err := findMount(mountpoint); err != nil || now == nil || now.device != ours.device {
			return
		}
		_, connection, _ := strings.Cut(ours.device, ":")
		if os.WriteFile(filepath.Join("/sys/fs/fuse/connections", connection, "abort"), []byte("1"), 0) != nil {
			_ = unix.Unmount(mountpoint, unix.MNT_FORCE) // it aborts even where it fails as busy
		}
	}()
}
