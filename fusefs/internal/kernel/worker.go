package kernel

import (
	"errors"
	"os"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// maxSleepers bounds the idle workers. It is low, since a goroutine in epoll_wait holds one of
// Go's processors until the runtime takes it back.
const maxSleepers = 3

// worker reads a request, answers it, and reads the next. There is one for each
// request that is being answered, and a few more asleep.
type worker struct {
	*Conn
	// Most requests are copied here, so that one that blocks keeps no large buffer.
	small  [1024]byte
	large  *requestBuffer
	header fuse.OutHeader
	in     [1][]byte
	out    [2][]byte
}

func (c *Conn) addWorker() {
	c.sleepers.Add(1)
	c.workers.Go((&worker{Conn: c}).run)
}

func (w *worker) run() {
	for {
		w.waker.wait()
		w.sleepers.Add(-1)
		request, err := w.read(time.Time{})
		w.warn(w.waker.arm())
		for err == nil {
			// The kernel sends forgets without waiting, so they must not call up workers without end.
			if op := headerOf(request).Opcode; w.sleepers.Load() == 0 && op != opForget && op != opBatchForget {
				w.addWorker()
			}
			w.answer(request)
			if len(request) > maxPolledBytes {
				break
			}
			request, err = w.poll()
		}
		switch {
		case errors.Is(err, unix.ENODEV), errors.Is(err, unix.ECONNABORTED):
			w.noteGone()
			return
		case err != nil && !isNoRequest(err):
			w.warn(os.NewSyscallError("read", err))
		}
		if !w.joinSleepers() {
			return
		}
	}
}

// joinSleepers reports whether there was a place among them.
func (w *worker) joinSleepers() bool {
	for {
		sleepers := w.sleepers.Load()
		if sleepers >= maxSleepers {
			return false
		}
		if w.sleepers.CompareAndSwap(sleepers, sleepers+1) {
			return true
		}
	}
}

// isNoRequest takes ENOENT for a request that was withdrawn.
func isNoRequest(err error) bool {
	return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT)
}

// poll looks for a request for a moment, while the other workers sleep on. Beside
// other callers it would only take a processor from them.
func (w *worker) poll() (request []byte, err error) {
	if w.busy.Load() > 0 || !w.poller.begin() {
		return nil, unix.EAGAIN
	}
	w.warn(w.waker.disarm())
	until := time.Now().Add(pollTime)
	request, err = w.read(until)
	w.warn(w.waker.arm())
	// A request that is found late was sent only once this thread had lost its processor.
	w.poller.end(err == nil && time.Now().Before(until))
	return request, err
}

// read tries until a time, and at least once. The request lasts until it is answered.
func (w *worker) read(until time.Time) ([]byte, error) {
	w.beginReading()
	defer w.reading.Add(-1)
	buffer := takeRequestBuffer()
	n, err := w.receive(buffer[:])
	for isNoRequest(err) && time.Now().Before(until) {
		n, err = w.receive(buffer[:])
	}
	if err == nil {
		w.inflight.add(headerOf(buffer[:]))
	}
	if n > len(w.small) {
		w.large = buffer
		return buffer[:n], nil
	}
	defer returnRequestBuffer(buffer)
	return w.small[:copy(w.small[:], buffer[:max(n, 0)])], err
}

func (w *worker) answer(request []byte) {
	header := headerOf(request)
	switch {
	case header.Opcode == opRead:
		w.answerRead(request)
	case header.Opcode == opInterrupt && w.inflight.interrupt(interruptOf(request).Unique, true):
	default:
		w.busy.Add(1)
		w.dispatch(request)
		w.busy.Add(-1)
	}
	w.inflight.remove(header.Unique)
	if w.large != nil {
		returnRequestBuffer(w.large)
		w.large = nil
	}
}

func (w *worker) answerRead(request []byte) {
	in := readOf(request)
	if wait := w.fs.Waiter(in); wait != nil {
		cancel := make(chan struct{})
		w.inflight.setWaiting(in.Unique, cancel)
		answer, status := wait(cancel)
		w.inflight.setWaiting(in.Unique, nil)
		if w.leaveToSuccessor(request, status) {
			return
		}
		if len(answer) > 0 || !status.Ok() {
			w.reply(&in.InHeader, status, [][]byte{answer})
			return
		}
	}
	pieces, done := w.fs.Lease(in)
	if done == nil {
		w.dispatch(request)
		return
	}
	defer done()
	w.reply(&in.InHeader, fuse.OK, pieces)
}

func (w *worker) dispatch(request []byte) {
	room := takeReplyBuffer(maxReplyBytes(request))
	defer returnReplyBuffer(room)
	w.in[0], w.out[0], w.out[1] = request, w.headerBytes(), *room
	n, status := w.protocol.HandleRequest(w.in[:], w.out[:])
	switch {
	case !status.Ok():
		w.reply(headerOf(request), status, nil)
	case n > 0 && !w.leaveToSuccessor(request, fuse.Status(-w.header.Status)):
		w.out[1] = w.out[1][:n-replyHeaderBytes]
		w.send(w.out[:])
	}
	w.in[0], w.out[1] = nil, nil // or a sleeper would keep the buffers from the collector
}

func (w *worker) headerBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&w.header)), replyHeaderBytes)
}

func (w *worker) reply(to *fuse.InHeader, status fuse.Status, pieces [][]byte) {
	w.header = fuse.OutHeader{Length: uint32(replyHeaderBytes), Status: -int32(status), Unique: to.Unique}
	for _, piece := range pieces {
		w.header.Length += uint32(len(piece))
	}
	w.send(append([][]byte{w.headerBytes()}, pieces...))
}

func (c *Conn) send(message [][]byte) {
	_, err := unix.Writev(c.device, message)
	c.checkSent(err)
}

// checkSent passes over ENOENT, which says that nobody waits for the message any more.
func (c *Conn) checkSent(err error) {
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
		c.warn(os.NewSyscallError("writev", err))
	}
}
