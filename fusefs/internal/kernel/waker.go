package kernel

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxUnarmed is the longest that a request waits behind others that were expected to be brief.
const maxUnarmed = 2 * time.Millisecond

// waker wakes one sleeping worker when the device has a request, and is then disarmed (EPOLLONESHOT).
// Whoever is woken, or disarms it, must call arm before doing anything slow, or the next request
// would wait behind that work. Before brief work, armSoon will do.
type waker struct {
	epoll, device, timer int
	began                time.Time

	// armed may be true in error only while some worker has yet to arm: one that has just been woken, or is disarming.
	armed   atomic.Bool
	timerAt atomic.Int64 // the timer does not fire before this long after began
}

func newWaker(device int) (*waker, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("timerfd_create", err), unix.Close(epoll))
	}
	w := &waker{epoll: epoll, device: device, timer: timer, began: time.Now()}
	// The timer is edge-triggered, so that it wakes one worker each time and need not be read.
	if err := errors.Join(w.control(unix.EPOLL_CTL_ADD, timer, unix.EPOLLIN|unix.EPOLLET), w.arm()); err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

func (w *waker) arm() error {
	const events = unix.EPOLLIN | unix.EPOLLONESHOT
	if w.armed.Swap(true) {
		return nil
	}
	err := w.control(unix.EPOLL_CTL_MOD, w.device, events)
	if errors.Is(err, unix.ENOENT) {
		err = w.control(unix.EPOLL_CTL_ADD, w.device, events)
	}
	if err == nil || errors.Is(err, unix.EEXIST) { // another worker may have just added it
		return nil
	}
	w.armed.Store(false)
	return err
}

// armSoon has a sleeper woken within maxUnarmed, who then arms. It takes one system call in that time, however often it is called.
func (w *waker) armSoon() error {
	if w.isTimerSet() {
		return nil
	}
	w.timerAt.Store(int64(time.Since(w.began) + maxUnarmed))
	once := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(maxUnarmed))}
	return os.NewSyscallError("timerfd_settime", unix.TimerfdSettime(w.timer, 0, &once, nil))
}

func (w *waker) isTimerSet() bool { return int64(time.Since(w.began)) < w.timerAt.Load() }

// disarm removes the device from the set. With only its events cleared, epoll would go on
// watching it for errors, and each request would still wake a sleeper.
func (w *waker) disarm() error {
	if !w.armed.Load() {
		return nil
	}
	defer w.armed.Store(false)
	if err := w.control(unix.EPOLL_CTL_DEL, w.device, 0); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func (w *waker) control(op, file int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(w.epoll, op, file, &unix.EpollEvent{Events: events, Fd: int32(file)}))
}

// wait also returns when the mount is gone, for the timer, and for a signal. The read that follows tells which it was.
func (w *waker) wait() {
	var event [1]unix.EpollEvent
	if n, _ := unix.EpollWait(w.epoll, event[:], -1); n == 1 && int(event[0].Fd) == w.device {
		w.armed.Store(false)
	}
}

func (w *waker) close() error { return errors.Join(unix.Close(w.timer), unix.Close(w.epoll)) }
