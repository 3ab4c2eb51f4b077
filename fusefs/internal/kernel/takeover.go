package kernel

import (
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/keeper"
)

const (
	deviceName = "device"
	// resentBit is set in the number of a request that the kernel sends a second time.
	resentBit = 1 << 63

	// suspendDeadline is how long Suspend looks for a moment without a slow request.
	suspendDeadline = 30 * time.Second
	// firstPause is how long its first try stops reading requests. A slow cluster needs longer, so each try doubles it.
	firstPause = 50 * time.Millisecond
	checkEvery = 100 * time.Microsecond
)

// handover is how a connection passes from one server to the next. After a reload the
// successor gets the requests that were waiting, and answers them. After a crash the
// kernel sends all that are unanswered again, which takes Linux 6.9.
type handover struct {
	session *keeper.Session
	record  *savestate.Record
	saved   savedConn

	reading atomic.Int32                  // workers that are reading the device
	paused  atomic.Pointer[chan struct{}] // is closed when they may read again
}

// savedConn is what a successor needs of the connection.
type savedConn struct {
	handshake []byte // the INIT request
	// suspended says that requests holds all that were read and not answered. Otherwise the server crashed.
	suspended bool
	requests  [][]byte
}

func (s *savedConn) fields(c savestate.Codec) {
	c.Bytes(&s.handshake)
	c.Bool(&s.suspended)
	for i := range savestate.Len(c, &s.requests) {
		c.Bytes(&s.requests[i])
	}
}

// RequestID returns a request's number, which stays the same if it is sent again.
func RequestID(header *fuse.InHeader) uint64 { return header.Unique &^ resentBit }

// IsResent reports whether a server that crashed may have acted on a request already.
func IsResent(header *fuse.InHeader) bool { return header.Unique&resentBit != 0 }

// Resume takes over the mount that an earlier server has served. Requests wait until Serve is called.
func Resume(fs Filesystem, mountpoint string, opts Options) (*Conn, error) {
	c := newConn(opts.Session.Inherited[deviceName], fs, mountpoint, opts)
	if _, found := c.record.Decode(c.saved.fields); !found {
		return nil, fault.NotPermitted.Errorf("the state of the open files lacks the handshake with the kernel")
	}
	if !c.saved.suspended && !c.CanResend() {
		return nil, fault.NotPermitted.Errorf("open files outlive a crash only on Linux 6.9 and later")
	}
	// go-fuse learns from the INIT what was agreed. Its reply is thrown away, since the kernel has had one.
	c.protocol.HandleRequest([][]byte{c.saved.handshake}, [][]byte{make([]byte, maxReplyBytes(c.saved.handshake))})
	var err error
	c.waker, err = newWaker(c.device)
	return c, err
}

// CanResend reports whether the mount can outlive a crash of its server.
func (c *Conn) CanResend() bool {
	var in fuse.InitIn
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&in)), unsafe.Sizeof(in)), c.saved.handshake)
	return c.session != nil && in.Flags64()&fuse.CAP_HAS_RESEND != 0
}

// resumeRequests starts on what the predecessor left unanswered.
func (c *Conn) resumeRequests() {
	if c.session == nil {
		return
	}
	left := c.saved
	c.saved.suspended, c.saved.requests = false, nil
	c.record.Encode(c.saved.fields)
	if c.suspects.load(c.session.State()) {
		c.session.GaveUp()
	}
	if c.session.Succeeds() && !left.suspended {
		c.notify(notifyResend, nil, nil, 0)
	}
	for _, request := range left.requests {
		request = cloneRequest(request)
		w := c.newWorker()
		c.inflight.add(w.progress, headerOf(request))
		c.workers.Go(func() { w.answer(request) })
	}
	go func() {
		time.Sleep(5 * time.Millisecond) // enough to read the resent requests, which are at the front of the kernel's queue
		for c.inflight.has(func(p *progress) bool { return IsResent(&p.header) && !p.waits }) {
			time.Sleep(time.Millisecond)
		}
		c.session.Settled()
	}()
}

// awaitRestored holds a request back until its node has been taken over.
func (w *worker) awaitRestored(request []byte) fuse.Status {
	in, cancel := headerOf(request), make(chan struct{})
	w.inflight.update(in.Unique, func(p *progress) { p.waits, p.cancel = true, cancel })
	w.saveIdle(w.progress)
	// A RELEASE must not fail, since nobody would send it again. Nor may a resent write: only its
	// handle can tell how much of it was stored.
	status := w.fs.AwaitRestored(cancel, in, childOf(request), !isRelease(in) && !IsResent(in))
	w.inflight.update(in.Unique, func(p *progress) { p.waits, p.cancel = false, nil })
	return status
}

// beginReading counts a worker among those that read, once that is not paused.
func (c *Conn) beginReading() {
	for {
		c.reading.Add(1)
		paused := c.paused.Load()
		if paused == nil {
			return
		}
		c.reading.Add(-1)
		c.startTask() // the pause waits for the requests that it answers
		<-*paused
	}
}

// Suspend stops answering for good, at a moment when no change is half done, and leaves the other
// requests to the successor. If it finds no such moment, it fails and the connection serves on.
func (c *Conn) Suspend() error {
	deadline := time.Now().Add(suspendDeadline)
	for pause := firstPause; time.Now().Before(deadline); pause *= 2 {
		// Slow requests, such as a clean, are waited for before reading stops, so that other callers need not wait for them too.
		slow := c.inflight.where((*progress).isSlow)
		if !waitUntil(deadline, func() bool {
			c.cancelRecalled()
			return !c.inflight.has(func(p *progress) bool { return p.isSlow() && slices.Contains(slow, p.header.Unique) })
		}) {
			break
		}
		paused, until := make(chan struct{}), time.Now().Add(pause)
		c.paused.Store(&paused)
		quiet := func() bool {
			return c.reading.Load() == 0 && !c.inflight.has(func(p *progress) bool { return !p.canRecall() })
		}
		if waitUntil(until, quiet) && waitUntil(until.Add(pause), c.recallAll) {
			c.saveParked()
			return nil
		}
		// A request may be waiting for another that has not been read, so reading goes on for a while.
		c.paused.Store(nil)
		close(paused)
		time.Sleep(pause)
	}
	return fault.Busy.Errorf("for %s there was always a slow request under way, so the old server goes on", suspendDeadline).
		Remedy("reload again when no clean or large download is running")
}

// waitUntil reports whether done became true by the deadline.
func waitUntil(deadline time.Time, done func() bool) bool {
	for ; !done(); time.Sleep(checkEvery) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// canRecall reports whether a request can be ended and started again. A reload recalls such a request
// and does not wait for it, since it may be waiting for a cluster or a schema registry.
func (p *progress) canRecall() bool {
	return p.waits || p.parked != nil || IsRestartable(&p.header)
}

// isSlow is true of a request that cannot be recalled, or that has not ended after an earlier recall.
func (p *progress) isSlow() bool { return !p.canRecall() || p.recalled }

// recallAll reports whether every request has been answered or parked.
func (c *Conn) recallAll() bool {
	for _, unique := range c.inflight.where((*progress).canRecall) {
		c.inflight.update(unique, func(p *progress) { p.recalled = true })
	}
	c.cancelRecalled()
	return !c.inflight.has(func(p *progress) bool { return p.parked == nil })
}

func (c *Conn) cancelRecalled() {
	for _, unique := range c.inflight.where(func(p *progress) bool { return p.recalled && p.parked == nil && p.canRecall() }) {
		c.cancel(unique)
	}
}

// isRecall reports whether a request has ended with EINTR only because Suspend recalled it.
func (c *Conn) isRecall(in *fuse.InHeader, status fuse.Status) (is bool) {
	if status == fuse.EINTR {
		c.inflight.update(in.Unique, func(p *progress) { is = p.recalled && !p.stopped })
	}
	return is
}

// park holds a request that was recalled. It returns only if the connection serves on.
func (w *worker) park(request []byte) {
	p := w.progress
	p.record.Remove()
	w.endTurn(p)
	for {
		// The pause is read under the lock that guards parked. Otherwise Suspend could begin a new
		// pause, and take this request to be parked just as it starts again.
		var paused *chan struct{}
		w.inflight.update(p.header.Unique, func(p *progress) {
			paused, p.parked = w.paused.Load(), request
			if paused == nil {
				p.parked, p.recalled = nil, false
			}
		})
		if paused == nil {
			return
		}
		<-*paused
	}
}

// saveParked saves the parked requests, each followed by the INTERRUPT that the kernel will not send twice.
func (c *Conn) saveParked() {
	c.inflight.mu.Lock()
	defer c.inflight.mu.Unlock()
	for unique, p := range c.inflight.requests {
		c.saved.requests = append(c.saved.requests, p.parked)
		if p.signalled {
			c.saved.requests = append(c.saved.requests, interruptFor(unique))
		}
	}
	c.saved.suspended = true
	c.record.Encode(c.saved.fields)
}
