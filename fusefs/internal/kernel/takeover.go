package kernel

import (
	"bytes"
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
	// firstPause is how long it holds callers up at first. A slow cluster needs longer, so each try doubles it.
	firstPause = 50 * time.Millisecond
	checkEvery = 100 * time.Microsecond
)

// handover is how a connection passes from one server to the next. After a reload the
// successor gets the requests that were waiting, and answers them. After a crash the
// kernel sends all that are unanswered again, which takes Linux 6.9.
type handover struct {
	session   *keeper.Session
	record    *savestate.Record
	handshake []byte // the INIT request
	crashed   bool   // the predecessor did

	reading atomic.Int32                  // workers that are reading the device
	paused  atomic.Pointer[chan struct{}] // is closed when they may read again
	left    [][]byte                      // the requests for the successor, or from the predecessor
}

// RequestID returns a request's number, which stays the same if it is sent again.
func RequestID(header *fuse.InHeader) uint64 { return header.Unique &^ resentBit }

// IsResent reports whether a server that crashed may have acted on a request already.
func IsResent(header *fuse.InHeader) bool { return header.Unique&resentBit != 0 }

// Resume takes over the mount that an earlier server has served. Requests wait until Serve is called.
func Resume(fs Filesystem, mountpoint string, opts Options) (*Conn, error) {
	c := newConn(opts.Takeover.Inherited[deviceName], fs, mountpoint, opts)
	fields, _ := c.record.Load()
	if fields == nil {
		return nil, fault.NotPermitted.Errorf("the state of the open files lacks the handshake with the kernel")
	}
	c.handshake, c.crashed = bytes.Clone(fields.Bytes()), !fields.Bool()
	for range fields.Count() {
		c.left = append(c.left, bytes.Clone(fields.Bytes()))
	}
	if c.crashed && !c.CanResend() {
		return nil, fault.NotPermitted.Errorf("open files outlive a crash only on Linux 6.9 and later")
	}
	// go-fuse must learn what was agreed. The kernel has had its answer.
	c.protocol.HandleRequest([][]byte{c.handshake}, [][]byte{make([]byte, maxReplyBytes(c.handshake))})
	var err error
	c.waker, err = newWaker(c.device)
	return c, err
}

// CanResend reports whether the mount can outlive a crash of its server.
func (c *Conn) CanResend() bool {
	var in fuse.InitIn
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&in)), unsafe.Sizeof(in)), c.handshake)
	return c.session != nil && in.Flags64()&fuse.CAP_HAS_RESEND != 0
}

// save says whether the record holds every request that has been read and not answered.
func (c *Conn) save(complete bool) {
	fields := c.record.Fields()
	fields.Bytes(c.handshake)
	fields.Bool(complete)
	fields.Int(int64(len(c.left)))
	for _, request := range c.left {
		fields.Bytes(request)
	}
	c.record.Save()
}

// takeUp starts on what the predecessor left unanswered.
func (c *Conn) takeUp() {
	if c.session == nil {
		return
	}
	left := c.left
	c.left = nil
	c.save(false)
	if c.suspects.load(c.session.State()) {
		c.session.GaveUp()
	}
	if c.crashed {
		c.notify(notifyResend, nil)
	}
	for _, request := range left {
		// go-fuse reads a request's struct in place, and may take it to be larger than this kernel's.
		request = slices.Grow(request, len(worker{}.small))
		w := &worker{Conn: c}
		c.inflight.add(&w.progress, headerOf(request))
		c.workers.Go(func() { w.answer(request) })
	}
	go func() {
		time.Sleep(5 * time.Millisecond) // they are at the front of the kernel's queue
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
	w.saveIdle(&w.progress)
	// Nobody would send a RELEASE again, and only its handle can tell what became of a resent write.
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
		<-*paused
	}
}

// Suspend stops answering for good, at a moment when no change is half done, and leaves the other
// requests to the successor. If it finds no such moment, it fails and the connection serves on.
func (c *Conn) Suspend() error {
	deadline := time.Now().Add(suspendDeadline)
	for pause := firstPause; time.Now().Before(deadline); pause *= 2 {
		// A long request, such as a clean or one that has ignored its recall, is waited out before anyone else has to wait.
		slow := c.inflight.where((*progress).isSlow)
		if !holdsBy(deadline, func() bool {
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
		if holdsBy(until, quiet) && holdsBy(until.Add(pause), c.recallAll) {
			c.leaveParked()
			return nil
		}
		// A request may be waiting for another that has not been read.
		c.paused.Store(nil)
		close(paused)
		time.Sleep(pause)
	}
	return fault.Busy.Errorf("for %s there was always a slow request under way, so the old server goes on", suspendDeadline).
		Remedy("reload again when no clean or large download is running")
}

func holdsBy(deadline time.Time, holds func() bool) bool {
	for ; !holds(); time.Sleep(checkEvery) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// canRecall reports whether a request can be ended and started again. A reload does not wait for such
// a one, which may in turn be waiting for a cluster or a schema registry.
func (p *progress) canRecall() bool {
	return p.waits || p.parked != nil || IsHarmless(&p.header)
}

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

func (c *Conn) isRecall(in *fuse.InHeader, status fuse.Status) (is bool) {
	if status == fuse.EINTR {
		c.inflight.update(in.Unique, func(p *progress) { is = p.recalled && !p.stopped })
	}
	return is
}

// park holds a request that was recalled. It returns only if the connection serves on.
func (w *worker) park(request []byte) {
	p := &w.progress
	p.record.Remove()
	w.endTurn(p)
	for {
		// Suspend goes by parked only while it has paused, so both are looked at under one lock.
		var paused *chan struct{}
		w.inflight.update(p.header.Unique, func(p *progress) {
			if paused, p.parked = w.paused.Load(), request; paused == nil {
				p.parked, p.recalled = nil, false
			}
		})
		if paused == nil {
			return
		}
		<-*paused
	}
}

// leaveParked saves the parked requests, each followed by the INTERRUPT that the kernel will not send twice.
func (c *Conn) leaveParked() {
	c.inflight.mu.Lock()
	defer c.inflight.mu.Unlock()
	for unique, p := range c.inflight.requests {
		if c.left = append(c.left, p.parked); p.signalled {
			c.left = append(c.left, interruptFor(unique))
		}
	}
	c.save(true)
}
