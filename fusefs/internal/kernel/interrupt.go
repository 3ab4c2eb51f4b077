package kernel

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	// lookEvery is how often a caller's pending signals are checked once it has had one. The kernel sends
	// an INTERRUPT only for the first signal. A request that ends before the first check is not disturbed.
	lookEvery = 50 * time.Millisecond
	// SignalGrace is how long a request may go on after a signal that might be meant to end it.
	SignalGrace = time.Second
)

// inflight is the requests that have been read and not yet answered, by the kernel's number for each.
type inflight struct {
	mu       sync.Mutex
	requests map[uint64]*progress
}

// progress is where a request stands. Any goroutine but its worker needs the lock of inflight.
type progress struct {
	header fuse.InHeader
	// blocking says that it is a read which may wait for records.
	blocking bool
	// waits says that it does nothing but wait, and anySignal that a signal ends this wait.
	waits, anySignal bool
	// cancel is set while it waits outside go-fuse. Inside, go-fuse has the channel.
	cancel chan struct{}

	signalled bool // its caller has had a signal
	stopped   bool // it is to end with EINTR
	recalled  bool // it is to end without an answer, and be started again
	// parked is the request once it has been recalled and has ended.
	parked []byte

	// idle is set while it is a read that waits without a goroutine. interrupted says that it was cancelled meanwhile.
	idle        *idleRead
	interrupted bool

	// These are its worker's alone.
	suspicion
	brief bool
	then  func(Reply) // see Postpone
}

func (f *inflight) add(p *progress, header *fuse.InHeader) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*p = progress{header: *header}
	f.requests[header.Unique] = p
}

func (f *inflight) remove(unique uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.requests, unique)
}

// update changes a request, and returns nil if it has been answered.
func (f *inflight) update(unique uint64, change func(*progress)) *progress {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.requests[unique]
	if p != nil {
		change(p)
	}
	return p
}

// where lists the requests that meet a condition.
func (f *inflight) where(meets func(*progress) bool) (uniques []uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for unique, p := range f.requests {
		if meets(p) {
			uniques = append(uniques, unique)
		}
	}
	return uniques
}

func (f *inflight) has(meets func(*progress) bool) bool { return len(f.where(meets)) > 0 }

// cancel closes the channel that a request was given. A request that has no channel yet is not affected, so callers repeat this.
func (c *Conn) cancel(unique uint64) {
	var outside bool
	c.inflight.update(unique, func(p *progress) {
		if p.cancel != nil {
			close(p.cancel)
			p.cancel, outside = nil, true
		}
		if p.idle != nil {
			p.idle.wake()
		}
	})
	if !outside {
		c.protocol.HandleRequest([][]byte{interruptFor(unique)}, [][]byte{make([]byte, replyHeaderBytes)})
	}
}

func (c *Conn) stop(unique uint64) {
	c.inflight.update(unique, func(p *progress) { p.stopped = true })
	c.cancel(unique)
}

// IsStopped reports whether a request that was cancelled is to end, and not to be started again.
func (c *Conn) IsStopped(in *fuse.InHeader) (stopped bool) {
	c.inflight.update(in.Unique, func(p *progress) { stopped = p.stopped })
	return stopped
}

// signal takes an INTERRUPT, and reports whether its request is known. The kernel sends one for any signal
// that has a handler, be it SIGCHLD or Go's SIGURG. Programs expect that to end a wait for records or
// a lock, as on a pipe, but no other call on a file.
func (c *Conn) signal(unique uint64) bool {
	var ends bool
	if c.inflight.update(unique, func(p *progress) { p.signalled, ends = true, p.anySignal }) == nil {
		return false
	}
	if ends {
		c.stop(unique)
	}
	go c.watchCaller(unique)
	return true
}

// watchCaller cancels a request if its caller gets a signal that is meant to end it.
func (c *Conn) watchCaller(unique uint64) {
	for since := lookEvery; ; since += lookEvery {
		time.Sleep(lookEvery)
		var header fuse.InHeader
		var ends bool
		p := c.inflight.update(unique, func(p *progress) { header, ends = p.header, p.stopped || p.blocking && since > SignalGrace })
		if p == nil {
			return
		}
		if ends || c.fs.ShouldCancel(&header, since) {
			c.stop(unique)
		}
	}
}

// BeginWait says that a request does nothing but wait for records or a lock, until EndWait. Any signal
// ends such a wait, a reload hands it on, and a crash is not held against it.
func (c *Conn) BeginWait(in *fuse.InHeader) {
	var signalled bool
	p := c.inflight.update(in.Unique, func(p *progress) { p.waits, p.anySignal, signalled = true, true, p.signalled })
	p.crashes = 0 // it has got as far as its wait, so it caused none
	c.saveIdle(p)
	c.endTurn(p)
	if signalled {
		c.stop(in.Unique)
	}
}

// EndWait says that the request is at work again.
func (c *Conn) EndWait(in *fuse.InHeader) {
	c.inflight.update(in.Unique, func(p *progress) { p.waits, p.anySignal = false, false }).record.Remove()
}
