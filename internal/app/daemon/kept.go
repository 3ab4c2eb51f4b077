package daemon

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/disk"
	"topicfs/internal/keeper"
)

// The names of the descriptors that a keeper holds for the daemon.
const (
	setupName   = "setup"
	logName     = "log"
	consoleName = "console" // the pipe to the caller of --daemon, for the first server alone
	metricsName = "metrics"
	clientsName = "clients"
	lockPrefix  = "lock "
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

// keptSocket gives each server the same listening socket, so that no connection is refused between two servers.
// Only the first one calls resolve.
func (s *server) keptSocket(name string, resolve func() (*net.TCPAddr, error)) (net.Listener, error) {
	if fd, inherited := s.session.Inherited[name]; inherited {
		file := os.NewFile(uintptr(fd), name)
		defer file.Close()
		return net.FileListener(file)
	}
	address, err := resolve()
	if err != nil {
		return nil, err
	}
	socket, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, err
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		var keepErr error
		err = raw.Control(func(fd uintptr) { keepErr = s.session.Keep(name, int(fd)) })
		err = errors.Join(err, keepErr)
	}
	return socket, err
}
