package kernel

import (
	"errors"
	"os"
	"runtime"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/bufpool"
	"topicfs/internal/keeper"
)

// maxSleepers bounds the idle workers. It is low, since a goroutine in epoll_wait holds one of
// Go's processors until the runtime takes it back.
const maxSleepers = 3

// worker reads a request, answers it, and reads the next. There is one for each
// request that is being worked on, and a few more asleep.
type worker struct {
	*Conn
	// Most requests are copied here, so that one that blocks keeps no large buffer.
	small    [1024]byte
	large    *requestBuffer
	header   fuse.OutHeader
	progress *progress
	yielded  time.Time
	in       [1][]byte
	out      [2][]byte
}

func (c *Conn) newWorker() *worker {
	return &worker{Conn: c, progress: new(progress), yielded: time.Now()}
}

func (c *Conn) addWorker() {
	c.sleepers.Add(1)
	c.workers.Go(c.newWorker().run)
}

// keepSleeper sees that there is a worker to take the next request.
func (c *Conn) keepSleeper() {
	if c.sleepers.Load() == 0 {
		c.addWorker()
	}
}

func (w *worker) run() {
	for {
		w.waker.wait()
		w.sleepers.Add(-1)
		switch err := w.serve(); {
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

// serve answers requests until there are none, or another worker has become the reader.
//
// Only the reader looks for a further request after a reply, since two would just contend for the same
// locks. A worker that has been woken always takes that role over, so a reader that is stuck holds up nobody.
func (w *worker) serve() error {
	w.reader.Store(w)
	request, err := w.readOrRunTask()
	for first := true; err == nil; first = false {
		// The kernel sends forgets without waiting, so a flood of them must not start a worker for each.
		if !isForget(headerOf(request)) {
			w.keepSleeper()
		}
		topic, brief := w.briefTopic(request)
		var more bool
		if brief {
			more = w.serveBrief(request, topic, first)
		} else {
			w.stepDown()
			idle := w.answer(request)
			more = !idle && len(request) <= maxPolledBytes
		}
		if !more || !w.claimReader() {
			return nil
		}
		w.yieldIfDue()
		request, err = w.next(brief)
	}
	if errors.Is(err, errNotReader) {
		return nil
	}
	w.stepDown()
	return err
}

// stepDown comes before sleep or slow work, and leaves nothing waiting for this worker.
func (w *worker) stepDown() {
	w.reader.CompareAndSwap(w, nil)
	w.warn(w.waker.arm())
	if w.reader.Load() == nil {
		w.startTask()
	}
}

// claimReader makes the worker the reader if there is none, and reports whether it is the reader now.
func (w *worker) claimReader() bool {
	return w.reader.Load() == w || w.reader.CompareAndSwap(nil, w)
}

// yieldIfDue keeps Go from taking the worker for a goroutine that hogs its processor, which it does after
// 10 ms. The runtime's monitor thread would then wake some 60 times in a row, each at the cost of a small write.
func (w *worker) yieldIfDue() {
	if time.Since(w.yielded) > 8*time.Millisecond {
		runtime.Gosched()
		w.yielded = time.Now()
	}
}

// next finds the request that follows a reply, or fails with EAGAIN if the worker should sleep.
func (w *worker) next(afterBrief bool) ([]byte, error) {
	if afterBrief {
		if request, err := w.readOrRunTask(); !isNoRequest(err) {
			return request, err
		}
	}
	return w.poll()
}

// joinSleepers counts the worker among the idle ones, or reports false if there are enough.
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

// isNoRequest reports whether a read simply found no request. ENOENT means that one was withdrawn.
func isNoRequest(err error) bool {
	return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT)
}

// poll looks for a request for a moment, while the other workers sleep on. It does not
// while other requests are being answered, since it would only take a processor from them.
func (w *worker) poll() (request []byte, err error) {
	if w.busy.Load() > 0 || !w.poller.begin() {
		return nil, unix.EAGAIN
	}
	w.warn(w.waker.disarm())
	until := time.Now().Add(pollTime)
	request, err = w.read(until)
	// A request that is found late does not count: its caller could run only once this thread had lost its processor.
	w.poller.end(err == nil && time.Now().Before(until))
	return request, err
}

// read tries until a time, and at least once. The request's bytes stay valid until it is answered.
func (w *worker) read(until time.Time) ([]byte, error) {
	w.beginReading()
	defer w.reading.Add(-1)
	buffer := takeRequestBuffer()
	n, err := w.receive(buffer[:])
	for isNoRequest(err) && time.Now().Before(until) {
		n, err = w.receive(buffer[:])
	}
	if err == nil {
		header := headerOf(buffer[:])
		w.inflight.add(w.progress, header)
		if IsResent(header) && header.Opcode != opInterrupt {
			w.progress.suspicion = w.suspects.take(w.session.State(), RequestID(header))
		}
	}
	if n > len(w.small) {
		w.large = buffer
		return buffer[:n], nil
	}
	defer returnRequestBuffer(buffer)
	return w.small[:copy(w.small[:], buffer[:max(n, 0)])], err
}

// answer reports whether the request is a read that has been left idle instead.
func (w *worker) answer(request []byte) (idle bool) {
	header := headerOf(request)
	switch {
	case header.Opcode == opInterrupt:
		if !w.signal(interruptOf(request).Unique) {
			w.reply(header, fuse.EAGAIN, nil) // the kernel asks again if another worker has only just read that request
		}
	case isForget(header):
		w.dispatch(request)
	default:
		for !w.try(request) {
			w.park(request)
		}
	}
	idle = w.progress.idle != nil
	if idle {
		w.leaveIdle(request)
	} else {
		w.retire(w.progress)
	}
	if w.large != nil {
		returnRequestBuffer(w.large)
		w.large = nil
	}
	return idle
}

// retire follows a request's reply.
func (c *Conn) retire(p *progress) {
	p.record.Remove()
	c.endTurn(p)
	c.inflight.remove(p.header.Unique)
}

// try reports whether it has answered a request, or left it idle. If not, the request was recalled and has changed nothing.
func (w *worker) try(request []byte) bool {
	header, p := headerOf(request), w.progress
	if p.interrupted {
		p.interrupted = false
		return w.fail(header, fuse.EINTR)
	}
	if w.fs.Restoring() {
		if status := w.awaitRestored(request); !status.Ok() {
			return w.fail(header, status)
		}
	}
	w.awaitTurn(p)
	switch {
	case p.crashes >= keeper.MaxCrashes && !settlesItself(header):
		return w.fail(header, w.fs.Refuse(header, childOf(request)))
	case header.Opcode == opRead:
		return w.answerRead(request)
	}
	w.busy.Add(1)
	defer w.busy.Add(-1)
	return w.dispatch(request)
}

func (w *worker) fail(in *fuse.InHeader, status fuse.Status) (answered bool) {
	if w.isRecall(in, status) {
		return false
	}
	w.reply(in, status, nil)
	return true
}

func (w *worker) answerRead(request []byte) (answered bool) {
	in := readOf(request)
	if wait := w.fs.Waiter(in); wait != nil {
		cancel := make(chan struct{})
		w.inflight.update(in.Unique, func(p *progress) { p.blocking, p.cancel = true, cancel })
		answer, status := wait(cancel)
		if w.progress.idle != nil {
			return true
		}
		w.inflight.update(in.Unique, func(p *progress) { p.cancel = nil })
		if !status.Ok() {
			return w.fail(&in.InHeader, status)
		}
		if len(answer) > 0 {
			w.reply(&in.InHeader, status, [][]byte{answer})
			return true
		}
	}
	pieces, done := w.fs.Lease(in)
	if done == nil {
		return w.dispatch(request)
	}
	defer done()
	w.reply(&in.InHeader, fuse.OK, pieces)
	return true
}

func (w *worker) dispatch(request []byte) (answered bool) {
	room := bufpool.Get(maxReplyBytes(request))
	defer bufpool.Put(room)
	w.in[0], w.out[0], w.out[1] = request, w.headerBytes(), *room
	n, status := w.protocol.HandleRequest(w.in[:], w.out[:])
	answered = true
	switch {
	case !status.Ok():
		w.reply(headerOf(request), status, nil)
	case n == 0:
	case w.isRecall(headerOf(request), fuse.Status(-w.header.Status)):
		answered = false
	default:
		w.out[1] = w.out[1][:n-replyHeaderBytes]
		w.send(w.out[:])
	}
	w.in[0], w.out[1] = nil, nil // or a sleeper would keep the buffers from the collector
	return answered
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

// receive reads a request. If it is a RELEASE, the filesystem hears of it before AwaitReleases can return.
func (c *Conn) receive(buffer []byte) (int, error) {
	c.receiving.RLock()
	defer c.receiving.RUnlock()
	n, err := unix.Read(c.device, buffer)
	if err == nil && headerOf(buffer).Opcode == opRelease {
		c.fs.Releasing((*fuse.ReleaseIn)(unsafe.Pointer(&buffer[0])).Fh)
	}
	return n, err
}

// AwaitReleases returns once Releasing has been called for each RELEASE that the kernel queued
// before the request which is being answered. The queue is read in order, so some worker has them.
func (c *Conn) AwaitReleases() {
	c.receiving.Lock()
	defer c.receiving.Unlock()
}
