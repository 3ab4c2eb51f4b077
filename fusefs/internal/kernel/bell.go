package kernel

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// bell wakes one sleeping worker when the device has a request, and is then off until
// someone turns it on. Whoever is woken, or turns it off, must turn it on before doing
// anything slow: so a request never waits behind another.
type bell struct{ epoll, device int }

func newBell(device int) (bell, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return bell{}, os.NewSyscallError("epoll_create1", err)
	}
	b := bell{epoll: epoll, device: device}
	if err := b.control(unix.EPOLL_CTL_ADD, unix.EPOLLIN); err != nil {
		return bell{}, errors.Join(err, b.close())
	}
	return b, nil
}

func (b bell) on() error  { return b.control(unix.EPOLL_CTL_MOD, unix.EPOLLIN) }
func (b bell) off() error { return b.control(unix.EPOLL_CTL_MOD, 0) }

func (b bell) control(op int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(b.epoll, op, b.device, &unix.EpollEvent{Events: events | unix.EPOLLONESHOT}))
}

// wait also returns when the mount is gone, and for a signal.
func (b bell) wait() {
	var event [1]unix.EpollEvent
	_, _ = unix.EpollWait(b.epoll, event[:], -1) // the read that follows tells which it was
}

func (b bell) close() error { return unix.Close(b.epoll) }
