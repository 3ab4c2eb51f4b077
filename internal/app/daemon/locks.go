package daemon

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/disk"
	"topicfs/internal/keeper"
)

// keptLocks is the real disk, with locks that the keeper holds from one server to the next.
// Otherwise another writer could get into the data folder between two of them.
type keptLocks struct {
	disk.OS
	session *keeper.Session
}

func (k keptLocks) Lock(path string) (io.Closer, error) {
	fd, inherited := k.session.Inherited[lockPrefix+path]
	var held, there unix.Stat_t
	if inherited && unix.Fstat(fd, &held) == nil && unix.Stat(path, &there) == nil && held.Dev == there.Dev && held.Ino == there.Ino {
		return io.NopCloser(nil), nil
	}
	lock, err := k.OS.Lock(path)
	if file, ok := lock.(*os.File); ok {
		if err := k.session.Keep(lockPrefix+path, int(file.Fd())); err != nil {
			return nil, errors.Join(err, lock.Close())
		}
	}
	return lock, err
}
