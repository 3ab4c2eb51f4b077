package consume

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// files is how a worker reaches the tree: through a mount, or by opening the source itself.
// Only follow and lock may be called from a second goroutine.
type files interface {
	// resolve returns the one spelling of a path.
	resolve(path string) (string, error)
	identify(path string) (identity, error)
	// open takes O_RDONLY, O_WRONLY or O_RDWR.
	open(path string, access int) (file, error)
	// follow opens a blocking view, which stays open across pause.
	follow(path string) (io.ReadCloser, error)
	// lock takes the lock of a group's folder under a partition. Unless it may wait, it fails with EWOULDBLOCK.
	lock(dir string, wait bool) (*os.File, error)
	// pause lets other processes have the source until the next call. No file may be open.
	pause() error
}

type file interface {
	io.ReadWriteCloser
	Sync() error
}

// identity tells one mount from another, and a topic from a later one of the same name.
type identity struct{ device, inode uint64 }

// mounted is the files of any mount.
type mounted struct{}

func (mounted) resolve(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

func (mounted) identify(path string) (identity, error) {
	var stat syscall.Stat_t
	if err := ignoringEINTR(func() error { return syscall.Stat(path, &stat) }); err != nil {
		return identity{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return identity{device: stat.Dev, inode: stat.Ino}, nil
}

func (mounted) open(path string, access int) (file, error) { return os.OpenFile(path, access, 0) }
func (mounted) follow(path string) (io.ReadCloser, error)  { return os.Open(path) }
func (mounted) pause() error                               { return nil }

// lock is flock(2). The kernel frees it however the holder ends, and scripts can take it with flock(1).
func (mounted) lock(path string, wait bool) (*os.File, error) {
	how := unix.LOCK_EX
	if !wait {
		how |= unix.LOCK_NB
	}
	return openLocked(path, os.O_RDONLY, func(fd uintptr) error { return unix.Flock(int(fd), how) })
}

// openLocked leaves nothing open if lock fails.
func openLocked(path string, flags int, lock func(fd uintptr) error) (*os.File, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := ignoringEINTR(func() error { return lock(file.Fd()) }); err != nil {
		_ = file.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

func ignoringEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
