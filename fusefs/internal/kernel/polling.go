package kernel

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pollTime is the longest that a caller in a tight loop takes to wake up and send its next request.
	pollTime = 100 * time.Microsecond
	// maxSkipped bounds both the time that is wasted on slow callers, and how many
	// requests it takes to notice a fast one.
	maxSkipped = 255
	// maxPolledBytes is the largest request that a poll follows. A writer with a buffer needs
	// time to fill it again, and polling through that would add a third to its cost.
	maxPolledBytes = 4096
)

// poller decides when a worker looks for the next request without sleeping first. That
// pays for a caller in a tight loop, and harms a busy machine, where the caller needs
// the processor. So each poll that finds nothing doubles the number of polls that are then skipped.
type poller struct {
	disabled bool

	mu            sync.Mutex // held while polling, which one worker does at a time
	penalty, skip int
}

// begin reports whether to poll. If so, end must follow.
func (p *poller) begin() bool {
	if p.disabled || !p.mu.TryLock() {
		return false
	}
	if p.skip == 0 {
		return true
	}
	p.skip--
	p.mu.Unlock()
	return false
}

func (p *poller) end(found bool) {
	defer p.mu.Unlock()
	if found {
		p.penalty /= 2
		return
	}
	p.skip, p.penalty = p.penalty, min(2*p.penalty+1, maxSkipped)
}

// waker wakes one sleeping worker when the device has a request, and is then disarmed
// (EPOLLONESHOT). Whoever is woken, or disarms it, must arm it again before doing anything
// slow, or the next request would wait behind that work.
type waker struct{ epoll, device int }

func newWaker(device int) (waker, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return waker{}, os.NewSyscallError("epoll_create1", err)
	}
	w := waker{epoll: epoll, device: device}
	if err := w.control(unix.EPOLL_CTL_ADD, unix.EPOLLIN); err != nil {
		return waker{}, errors.Join(err, w.close())
	}
	return w, nil
}

func (w waker) arm() error    { return w.control(unix.EPOLL_CTL_MOD, unix.EPOLLIN) }
func (w waker) disarm() error { return w.control(unix.EPOLL_CTL_MOD, 0) }

func (w waker) control(op int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(w.epoll, op, w.device, &unix.EpollEvent{Events: events | unix.EPOLLONESHOT}))
}

// wait also returns when the mount is gone, and for a signal.
func (w waker) wait() {
	var event [1]unix.EpollEvent
	_, _ = unix.EpollWait(w.epoll, event[:], -1) // the read that follows tells which it was
}

func (w waker) close() error { return unix.Close(w.epoll) }
