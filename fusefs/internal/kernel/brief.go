package kernel

import (
	"fmt"
	"runtime/debug"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A brief request is a small WRITE, or an FSYNC, that the filesystem expects to take only microseconds.
// Waking a thread costs more than such a request does. So one worker answers a run of them
// without waking another, and also answers a read that was waiting for the record.

// briefTopic reports whether a request is brief, and if so for which topic.
func (w *worker) briefTopic(request []byte) (topic string, brief bool) {
	in := headerOf(request)
	if in.Opcode != opWrite && in.Opcode != opFsync || w.large != nil {
		return "", false
	}
	if IsResent(in) || w.suspects.open.Load() > 0 || w.fs.Restoring() { // it may have to wait its turn
		return "", false
	}
	return w.fs.Brief(handleOf(request))
}

// serveBrief reports whether to look for another request. first says that this one woke the worker.
func (w *worker) serveBrief(request []byte, topic string, first bool) (more bool) {
	// Setting the timer costs more than arming does, so it pays only in a run of requests.
	if first && !w.waker.isTimerSet() {
		w.warn(w.waker.arm())
	} else {
		w.warn(w.waker.armSoon())
	}
	woken := w.answerBrief(request, topic)
	if woken == nil {
		return true
	}
	w.stepDown()
	w.resume(woken)
	return false // a poll might keep the processor from the program that has just got its record
}

// answerBrief returns a read that was woken meanwhile, which the caller must resume, or nil.
func (w *worker) answerBrief(request []byte, topic string) (woken *idleRead) {
	p := w.progress
	p.brief = true
	hosting := w.host.begin(topic)
	written, status := w.callBrief(request)
	if hosting {
		woken = w.host.end()
	}
	reply := Reply{status, p, written}
	if p.then == nil || !status.Ok() {
		w.sendBrief(reply)
		return woken
	}
	w.progress = new(progress)
	p.then(reply)
	return woken
}

// callBrief goes past go-fuse, which allocates for each request what it would need to cancel it.
// Collecting that took a tenth of a small write's time. A panic gives EIO, as it does there.
func (w *worker) callBrief(request []byte) (written uint32, status fuse.Status) {
	w.busy.Add(1)
	defer func() {
		w.busy.Add(-1)
		if cause := recover(); cause != nil {
			w.warn(fmt.Errorf("panic in a request: %v\n%s", cause, debug.Stack()))
			written, status = 0, fuse.EIO
		}
	}()
	if headerOf(request).Opcode == opFsync {
		return 0, w.fs.Fsync(nil, fsyncOf(request))
	}
	in, data := writeOf(request)
	return w.fs.Write(nil, in, data)
}

// Reply is the answer to a brief request. Until it is sent, a reload and an unmount wait for it.
type Reply struct {
	Status   fuse.Status
	progress *progress
	written  uint32
}

// Postpone has a brief request's answer handed to then, in place of being sent, so that it holds no goroutine while it waits.
// then runs once the filesystem's method has returned OK, and must leave the reply to a Task. For any other request Postpone reports false.
func (c *Conn) Postpone(in *fuse.InHeader, then func(Reply)) (brief bool) {
	c.inflight.update(in.Unique, func(p *progress) {
		if p.brief {
			p.then, brief = then, true
		}
	})
	return brief
}

func (c *Conn) sendBrief(r Reply) {
	var message struct {
		header fuse.OutHeader
		body   fuse.WriteOut
	}
	size := replyHeaderBytes
	if r.progress.header.Opcode == opWrite && r.Status.Ok() {
		size, message.body.Size = int(unsafe.Sizeof(message)), r.written
	}
	message.header = fuse.OutHeader{Length: uint32(size), Status: -int32(r.Status), Unique: r.progress.header.Unique}
	_, err := unix.Write(c.device, unsafe.Slice((*byte)(unsafe.Pointer(&message)), size))
	c.checkSent(err)
	c.retire(r.progress)
}
