package inotify

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/ipc"
)

// The helper is this same program, started again with these arguments and the mount point.
const programName, helperFlag = "topicfs", "--inotify-helper"

// Only its own server answers the helper's lookup of GreetingName, in the root, with the error Greeting.
const (
	GreetingName = ".topicfs helper"
	Greeting     = syscall.EALREADY
)

// Action is what the helper does to a path.
type Action string

const (
	Touch  Action = "touch" // raises IN_MODIFY
	Create Action = "create"
	Mknod  Action = "mknod" // makes a file that is not finished, and so raises no IN_CLOSE_WRITE
	Write  Action = "write"
	Remove Action = "remove"
)

// The helper is caught before main, so that a program which knows nothing of it does not run a second time.
func init() { //nolint:gochecknoinits // nothing else runs before another module's main
	if len(os.Args) == 3 && os.Args[0] == programName && os.Args[1] == helperFlag {
		run(os.Args[2])
		os.Exit(0)
	}
}

func run(mountpoint string) {
	// It ends with its input, so that it lasts exactly as long as the server.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	abortIfStuck(mountpoint)
	runtime.LockOSThread()
	fmt.Println(unix.Gettid())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var act Action
		var path string
		if _, err := fmt.Sscanf(lines.Text(), "%s %q", &act, &path); err == nil {
			_ = act.do(mountpoint, path) // the path may be gone
		}
		fmt.Println()
	}
}

// onlyModified makes utimensat raise IN_MODIFY, and not IN_ATTRIB.
func onlyModified() []unix.Timespec {
	return []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}
}

func (a Action) do(mountpoint, path string) error {
	if a == Touch {
		return unix.UtimesNanoAt(unix.AT_FDCWD, filepath.Join(mountpoint, path), onlyModified(), 0)
	}
	folder, err := openOwnFolder(mountpoint, filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unix.Close(folder)
	name, flags := filepath.Base(path), unix.O_WRONLY
	switch a {
	case Remove:
		return unix.Unlinkat(folder, name, 0)
	case Mknod:
		return unix.Mknodat(folder, name, unix.S_IFREG, 0)
	case Create:
		flags |= unix.O_CREAT | unix.O_EXCL
	}
	file, err := unix.Openat(folder, name, flags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	return unix.UtimesNanoAt(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", file), onlyModified(), 0)
}

// openOwnFolder opens a folder only if this helper's server serves it. Anywhere else, as
// under a mount point that has been unmounted or reused, files would really be changed.
func openOwnFolder(mountpoint, path string) (int, error) {
	root, err := unix.Open(mountpoint, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	if err := unix.Fstatat(root, GreetingName, new(unix.Stat_t), 0); !errors.Is(err, Greeting) {
		return -1, unix.EXDEV
	}
	return unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_XDEV})
}

// serverDied is the signal that the kernel sends the helper when the server is killed.
const serverDied = syscall.SIGUSR1

// keeperVariable gives the helper process Helper.Keeper.
const keeperVariable = "_TOPICFS_KEEPER"

// abortIfStuck frees a server that was killed while a notification of its own waited for a
// page. Nobody is left to answer the read that holds the page, so the thread never ends, the
// device stays open, and all who use the mount hang. Any other death closes the helper's
// input, which ends it before it acts.
func abortIfStuck(mountpoint string) {
	const timeout = 500 * time.Millisecond
	died := make(chan os.Signal, 1)
	signal.Notify(died, serverDied)
	ours, _ := kernel.FindMount(mountpoint)
	if ours == "" {
		return
	}
	keeper, _ := strconv.Atoi(os.Getenv(keeperVariable))
	keeperEnded, noKeeper := unix.PidfdOpen(keeper, 0)
	go func() {
		<-died
		// While there is a keeper, the next server will answer that read.
		if noKeeper == nil {
			_ = ipc.AwaitExit(keeperEnded)
		}
		time.Sleep(timeout)
		if now, _ := kernel.FindMount(mountpoint); now != ours {
			return
		}
		_, connection, _ := strings.Cut(ours, ":")
		if os.WriteFile(filepath.Join("/sys/fs/fuse/connections", connection, "abort"), []byte("1"), 0) != nil {
			_ = unix.Unmount(mountpoint, unix.MNT_FORCE) // it aborts even where it fails as busy
		}
	}()
}
