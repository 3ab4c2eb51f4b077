package kernel

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/ipc"
	"topicfs/internal/keeper"
)

const (
	// Device is the file that every FUSE mount starts with.
	Device = "/dev/fuse"
	// Subtype follows "fuse." in the mount table.
	Subtype = "topicfs"
)

// Options says how to mount.
type Options struct {
	// Source is what the mount table shows as the device.
	Source string
	// Root mounts with Flags and Options. Others give Options to fusermount3.
	Flags   uintptr
	Options []string
	Log     *slog.Logger
	// Session is nil unless a keeper holds the device.
	Session *keeper.Session
}

// Mount mounts a filesystem on a folder. Requests wait until Serve is called.
func Mount(fs Filesystem, mountpoint string, opts Options) (*Conn, error) {
	opts.Options = append(slices.Clone(opts.Options), fmt.Sprint("max_read=", MaxBytes))
	mount := mountAsRoot
	if os.Geteuid() != 0 {
		mount = mountThroughFusermount
	}
	device, err := mount(mountpoint, opts)
	if err != nil {
		return nil, err
	}
	c := newConn(device, fs, mountpoint, opts)
	if err := c.shakeHands(); err != nil {
		return nil, errors.Join(err, unix.Close(device), Detach(mountpoint))
	}
	return c, nil
}

// No child may inherit the device. If the daemon died, the mount would then hang rather than fail.
func mountAsRoot(mountpoint string, opts Options) (device int, err error) {
	if device, err = unix.Open(Device, unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return -1, err
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=%d,%s", device, unix.S_IFDIR, os.Getegid(), strings.Join(opts.Options, ","))
	if err := unix.Mount(opts.Source, mountpoint, "fuse."+Subtype, opts.Flags, data); err != nil {
		return -1, errors.Join(err, unix.Close(device))
	}
	return device, nil
}

// mountThroughFusermount has the set-uid program open the device, mount it, and send it over a socket.
func mountThroughFusermount(mountpoint string, opts Options) (device int, err error) {
	ours, theirs, err := ipc.NewLink()
	if err != nil {
		return -1, err
	}
	defer ours.Close()
	source := strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(opts.Source)
	options := strings.Join(append(opts.Options, "subtype="+Subtype, "fsname="+source), ",")
	err = runFusermount(theirs, "-o", options, "--", mountpoint)
	_ = theirs.Close() // so that Receive cannot wait
	if err != nil {
		return -1, err
	}
	_, devices, err := ours.Receive(make([]byte, 1))
	if len(devices) != 1 {
		return -1, errors.Join(fmt.Errorf("fusermount3 sent no device: %w", cmp.Or[error](err, unix.EBADMSG)), Detach(mountpoint))
	}
	return devices[0], nil
}

// FindMount returns the device number of the topmost mount at a canonical path, as "major:minor", or ""
// unless that mount is topicfs. The number tells a mount from a later one in the same place.
func FindMount(mountpoint string) (number string, err error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	escaped := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(mountpoint)
	for line := range strings.Lines(string(table)) {
		before, after, _ := strings.Cut(line, " - ")
		if fields := strings.Split(before, " "); len(fields) > 4 && fields[4] == escaped {
			number = ""
			if strings.HasPrefix(after, "fuse."+Subtype+" ") {
				number = fields[2]
			}
		}
	}
	return number, err
}

// Detach unmounts at once, even if the mount is busy.
func Detach(mountpoint string) error {
	err := unix.Unmount(mountpoint, unix.MNT_DETACH)
	if errors.Is(err, unix.EPERM) && HasFusermount() {
		err = runFusermount(nil, "-u", "-z", "--", mountpoint)
	}
	if err != nil {
		return fmt.Errorf("cannot unmount %s: %w", mountpoint, err)
	}
	return nil
}

// HasFusermount reports whether others than root can mount.
func HasFusermount() bool {
	_, err := findFusermount()
	return err == nil
}

func findFusermount() (path string, err error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err = exec.LookPath(name); err == nil {
			break
		}
	}
	return path, err
}

func runFusermount(socket *os.File, args ...string) error {
	program, err := findFusermount()
	if err != nil {
		return err
	}
	command := exec.Command(program, args...)
	if socket != nil {
		command.ExtraFiles, command.Env = []*os.File{socket}, append(os.Environ(), "_FUSE_COMMFD=3")
	}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}
