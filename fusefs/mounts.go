package fusefs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/mountdir"
)

const withoutIt = "topicfs cat, ls and append work without FUSE"

// ClearDead detaches a topicfs mount whose daemon has gone, and reports whether
// there was one. A live one is fault.Busy.
func ClearDead(mountpoint string) (cleared bool, err error) {
	mountpoint, err = canonical(mountpoint)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	for err == nil {
		var device string
		if device, err = kernel.FindMount(mountpoint); device == "" {
			break
		}
		// stat could succeed from the kernel's cache.
		switch probe := unix.Statfs(mountpoint, new(unix.Statfs_t)); {
		case errors.Is(probe, unix.EINTR):
		case mountdir.IsDead(probe):
			cleared, err = true, kernel.Detach(mountpoint)
		default:
			err = fault.Busy.Errorf("topicfs is already mounted on %s", mountpoint).Remedy("run topicfs umount %s first", mountpoint)
		}
	}
	return cleared, err
}

// Unmount removes the topicfs mount at a mount point, at once and even if it is busy.
// Its daemon ends when the last open file is closed.
func Unmount(mountpoint string) error {
	mountpoint, err := canonical(mountpoint)
	if err != nil {
		return err
	}
	device, err := kernel.FindMount(mountpoint)
	if err != nil {
		return err
	}
	if device == "" {
		return fault.NotFound.Errorf("topicfs is not mounted on %s", mountpoint)
	}
	return kernel.Detach(mountpoint)
}

// canonical resolves a path as the kernel lists it, even where a dead mount cannot be entered.
func canonical(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	const maxLinks = 40 // as in the kernel
	for range maxLinks {
		parent, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			return "", err
		}
		path = filepath.Join(parent, filepath.Base(path))
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(parent, target)
		}
		path = filepath.Clean(target)
	}
	return path, nil
}

var selinuxOption = regexp.MustCompile(`^((?:fs|def|root)?context)="?([^"]+)"?$`)

// mountFlags returns the flags for mount(2), and the options that go beside them or to fusermount3.
func mountFlags(opts Options) (flags uintptr, options []string, err error) {
	known := map[string]uintptr{
		"ro": unix.MS_RDONLY, "noexec": unix.MS_NOEXEC, "noatime": unix.MS_NOATIME, "nodiratime": unix.MS_NODIRATIME,
		// These change nothing in a tree without devices, links, programs or access times.
		"nosymfollow": 0, "symfollow": 0,
		"rw": 0, "nosuid": 0, "nodev": 0, "suid": 0, "dev": 0, "exec": 0, "atime": 0, "diratime": 0, "relatime": 0,
		"norelatime": 0, "strictatime": 0, "lazytime": 0, "nolazytime": 0, "async": 0,
		"sync": unix.MS_SYNCHRONOUS, "dirsync": unix.MS_DIRSYNC,
	}
	flags, options = unix.MS_NOSUID|unix.MS_NODEV, []string{"default_permissions"}
	if opts.AllowOther {
		options = append(options, "allow_other")
	}
	wanted := opts.Extra
	if opts.ReadOnly {
		wanted = append([]string{"ro"}, wanted...)
	}
	for _, option := range wanted {
		flag, ok := known[option]
		switch label := selinuxOption.FindStringSubmatch(option); {
		case label != nil:
			// Without SELinux the kernel would refuse it, and mount(8) leaves it out too.
			if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil {
				options = append(options, label[1]+`="`+label[2]+`"`)
			}
		case !ok:
			return 0, nil, fault.Invalid.Errorf("%q is not a mount option of topicfs", option)
		// fusermount3 does not know nodiratime, and no access times are kept anyway.
		case flag != 0 && flag != unix.MS_NODIRATIME && os.Geteuid() != 0:
			options = append(options, option)
		}
		flags |= flag
	}
	return flags, options, nil
}

func checkFUSE() error {
	if _, err := os.Stat(kernel.Device); err != nil {
		return fault.NotFound.Errorf("FUSE is missing: %w", err).Remedy(
			"run modprobe fuse, or start a container with --device /dev/fuse --cap-add SYS_ADMIN; %s", withoutIt)
	}
	if os.Geteuid() != 0 && !kernel.HasFusermount() {
		return fault.NotFound.Errorf("only root can mount without fusermount3").
			Remedy("install the package fuse3; %s", withoutIt)
	}
	return nil
}

func explainMountError(mountpoint string, opts Options, err error) error {
	failure := fault.Denied.Errorf("cannot mount FUSE on %s: %s", mountpoint, strings.TrimSpace(err.Error()))
	switch {
	case errors.Is(err, syscall.ENOTDIR):
		return failure.Remedy("name a folder")
	case errors.Is(err, syscall.ENODEV):
		return failure.Remedy("run modprobe fuse; %s", withoutIt)
	case os.Geteuid() == 0:
		return failure.Remedy("start a container with --device /dev/fuse --cap-add SYS_ADMIN, "+
			"and under AppArmor --security-opt apparmor=unconfined; %s", withoutIt)
	case unix.Access(kernel.Device, unix.R_OK|unix.W_OK) != nil:
		return failure.Remedy("you may not open %s, whose usual mode is 666: ask root; %s", kernel.Device, withoutIt)
	case opts.AllowOther:
		return failure.Remedy("--allow-other needs the line user_allow_other in /etc/fuse.conf")
	}
	return failure.Remedy("you need write access to the mount point; %s", withoutIt)
}
