package kernel

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// waker wakes one sleeping worker when the device has a request, and is then disarmed
// (EPOLLONESHOT). Whoever is woken, or disarms it, must arm it again before doing anything
// slow, or the next request would wait behind that work.
type waker struct{ epoll, device int }

func newWaker(device int) (waker, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return waker{}, os.NewSyscallError("epoll_create1", err)
	}
	b := waker{epoll: epoll, device: device}
	if err := b.control(unix.EPOLL_CTL_ADD, unix.EPOLLIN); err != nil {
		return waker{}, errors.Join(err, b.close())
	}
	return b, nil
}

func (b waker) arm() error    { return b.control(unix.EPOLL_CTL_MOD, unix.EPOLLIN) }
func (b waker) disarm() error { return b.control(unix.EPOLL_CTL_MOD, 0) }

func (b waker) control(op int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(b.epoll, op, b.device, &unix.EpollEvent{Events: events | unix.EPOLLONESHOT}))
}

// wait also returns when the mount is gone, and for a signal.
func (b waker) wait() {
	var event [1]unix.EpollEvent
	_, _ = unix.EpollWait(b.epoll, event[:], -1) // the read that follows tells which it was
}

func (b waker) close() error { return unix.Close(b.epoll) }
