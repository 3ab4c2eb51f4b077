package kernel

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/takeover"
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
	session   *takeover.Session
	record    *takeover.Record
	handshake []byte // the INIT request
	crashed   bool   // the predecessor did

	reading atomic.Int32                  // workers that are reading the device
	paused  atomic.Pointer[chan struct{}] // is closed when they may read again
	leaving atomic.Bool

	leftMu sync.Mutex
	left   [][]byte // the requests for the successor, or from the predecessor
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
	if c.crashed {
		c.notify(notifyResend, nil)
	}
	for _, request := range left {
		// go-fuse reads a request's struct in place, and may take it to be larger than this kernel's.
		request = slices.Grow(request, len(worker{}.small))
		c.inflight.add(headerOf(request))
		c.workers.Go(func() { (&worker{Conn: c}).answer(request) })
	}
	go func() {
		time.Sleep(5 * time.Millisecond) // they are at the front of the kernel's queue
		for c.anyBusy(func(unique uint64) bool { return unique&resentBit != 0 }) {
			time.Sleep(time.Millisecond)
		}
		c.session.Settled()
	}()
}

func (c *Conn) busyRequests(among func(unique uint64) bool) []uint64 {
	return c.inflight.where(func(unique uint64, request progress) bool { return !request.waits && among(unique) })
}

func (c *Conn) anyBusy(among func(unique uint64) bool) bool { return len(c.busyRequests(among)) > 0 }

func anyRequest(uint64) bool { return true }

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

// Suspend stops answering for good, at a moment when no request is half done, and leaves those
// that wait to the successor. If it finds no such moment, it fails and the connection serves on.
func (c *Conn) Suspend() error {
	deadline := time.Now().Add(suspendDeadline)
	for pause := firstPause; time.Now().Before(deadline); pause *= 2 {
		// A long request, such as a clean, is waited out before anyone else has to wait.
		busy := c.busyRequests(anyRequest)
		if !holdsBy(deadline, func() bool { return !c.anyBusy(func(unique uint64) bool { return slices.Contains(busy, unique) }) }) {
			break
		}
		paused := make(chan struct{})
		c.paused.Store(&paused)
		if holdsBy(time.Now().Add(pause), func() bool { return c.reading.Load() == 0 && !c.anyBusy(anyRequest) }) {
			c.leaving.Store(true)
			// One that a lock woke at the last moment may be stuck. The successor then treats this as a crash.
			if holdsBy(time.Now().Add(5*time.Second), func() bool { return !c.interruptAll() }) {
				c.save(true)
			}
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

// leaveToSuccessor keeps a request in place of answering it, if it is Suspend that has interrupted it.
func (c *Conn) leaveToSuccessor(request []byte, status fuse.Status) bool {
	if status != fuse.EINTR || !c.leaving.Load() || c.inflight.wasInterrupted(headerOf(request).Unique) {
		return false
	}
	c.leftMu.Lock()
	defer c.leftMu.Unlock()
	c.left = append(c.left, bytes.Clone(request))
	return true
}
