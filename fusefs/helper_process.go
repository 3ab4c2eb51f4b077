package fusefs

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const helperFlag = "--inotify-helper"

// action is what the helper does to a path.
type action string

const (
	actTouch  action = "touch"
	actCreate action = "create"
	actMknod  action = "mknod" // makes a file that is not finished, and so raises no IN_CLOSE_WRITE
	actWrite  action = "write"
	actRemove action = "remove"
)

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
	abortIfStuck(args[2])
	runtime.LockOSThread()
	fmt.Println(unix.Gettid())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var act action
		var path string
		if _, err := fmt.Sscanf(lines.Text(), "%s %q", &act, &path); err == nil {
			_ = act.do(args[2], path) // the path may be gone
		}
		fmt.Println()
	}
	return true
}

// onlyModified makes utimensat raise IN_MODIFY, and not IN_ATTRIB.
func onlyModified() []unix.Timespec {
	return []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}
}

func (a action) do(mountpoint, path string) error {
	if a == actTouch {
		return unix.UtimesNanoAt(unix.AT_FDCWD, filepath.Join(mountpoint, path), onlyModified(), 0)
	}
	folder, err := openOwnFolder(mountpoint, filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unix.Close(folder)
	name, flags := filepath.Base(path), unix.O_WRONLY
	switch a {
	case actRemove:
		return unix.Unlinkat(folder, name, 0)
	case actMknod:
		return unix.Mknodat(folder, name, unix.S_IFREG, 0)
	case actCreate:
		flags |= unix.O_CREAT | unix.O_EXCL
	}
	file, err := unix.Openat(folder, name, flags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	return unix.UtimesNanoAt(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", file), onlyModified(), 0)
}

// openOwnFolder opens a folder only if this helper's daemon serves it. Anywhere else, as
// under a mount point that has been unmounted or reused, files would really be changed.
func openOwnFolder(mountpoint, path string) (int, error) {
	root, err := unix.Open(mountpoint, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	if err := unix.Fstatat(root, greetingName, new(unix.Stat_t), 0); !errors.Is(err, greeting) {
		return -1, unix.EXDEV
	}
	return unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_XDEV})
}
