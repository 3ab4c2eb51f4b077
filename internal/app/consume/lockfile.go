package consume

import (
	"errors"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// LockFile stands in for a mount's flock among the commands that need no mount. It is an empty
// file, of which they lock single bytes: byte 0 for the turn to open a data folder for writing,
// and a byte found by hashing for each group and partition.
type LockFile struct {
	Path string
	// Namespace keeps apart sources that share the file.
	Namespace string
}

// LockFileOf returns a data folder's.
func LockFileOf(folder string) LockFile {
	return LockFile{Path: filepath.Join(folder, "topicfs.consume.lock")}
}

// HoldTurn waits until no worker has the data folder, and keeps workers out until release is called. The folder's
// own lock has no queue, so a busy worker could keep others out for as long as it has work.
func (l LockFile) HoldTurn() (release func()) {
	turn, err := l.lockByte(os.O_RDONLY, unix.F_RDLCK, 0, true)
	if err != nil { // no worker has ever run here
		return func() {}
	}
	return func() { _ = turn.Close() }
}

// takeTurn makes no file, since the folder is not yet known to be a data folder.
func (l LockFile) takeTurn() (io.Closer, error) {
	turn, err := l.lockByte(os.O_RDWR, unix.F_WRLCK, 0, true)
	if errors.Is(err, fs.ErrNotExist) {
		return io.NopCloser(nil), nil
	}
	return turn, err
}

func (l LockFile) lockName(name string, wait bool) (*os.File, error) {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(l.Namespace + "/" + name))
	return l.lockByte(os.O_RDWR|os.O_CREATE, unix.F_WRLCK, 1+int64(hash.Sum64()>>2), wait)
}

// lockByte takes a lock that belongs to the open file, so that the kernel frees it however the holder ends.
func (l LockFile) lockByte(flags int, kind int16, at int64, wait bool) (*os.File, error) {
	command := unix.F_OFD_SETLK
	if wait {
		command = unix.F_OFD_SETLKW
	}
	return openLocked(l.Path, flags, func(fd uintptr) error {
		return unix.FcntlFlock(fd, command, &unix.Flock_t{Type: kind, Start: at, Len: 1})
	})
}
