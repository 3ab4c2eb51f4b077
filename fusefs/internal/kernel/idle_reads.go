package kernel

import (
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// idleRead is a READ that waits for records without a goroutine. Once it is woken or cancelled, a worker starts on it anew.
// Waking a goroutine would make Go wake two more threads, which take the processor from the reader.
type idleRead struct {
	conn     *Conn
	topic    string
	stop     func() // ends the watch
	request  []byte
	progress *progress

	woken atomic.Bool
	// steps counts the wake, and the first worker's letting go. They come in either order, and the second resumes the read.
	steps atomic.Int32
}

// RetryOnWake comes after BeginWait in a Wait, and takes the place of both the waiting and EndWait. watch arranges
// for wake to be called when there may be records. If both report true the Wait must return, and its results are ignored.
func (c *Conn) RetryOnWake(in *fuse.InHeader, topic string, watch func(wake func() bool) (stop func(), ok bool)) (ok bool) {
	r := &idleRead{conn: c, topic: topic}
	if r.stop, ok = watch(r.wake); ok {
		r.progress = c.inflight.update(in.Unique, func(p *progress) { p.idle = r })
	}
	return ok
}

// leaveIdle parts a worker from the read that its Wait has left idle.
func (w *worker) leaveIdle(request []byte) {
	r := w.progress.idle
	r.request, w.progress = cloneRequest(request), new(progress)
	if w.isCancelled(r.progress) { // perhaps before it was idle, which woke nothing
		r.wake()
	}
	r.step()
}

// isCancelled is for a read that has begun to wait, until it has been resumed.
func (c *Conn) isCancelled(p *progress) (cancelled bool) {
	c.inflight.update(p.header.Unique, func(p *progress) { cancelled = p.cancel == nil })
	return cancelled
}

// wake does not block, and may be called more than once. It reports whether it has started a goroutine.
func (r *idleRead) wake() (started bool) {
	return !r.woken.Swap(true) && r.step()
}

func (r *idleRead) step() (started bool) {
	if r.steps.Add(1) < 2 || r.conn.host.offer(r) {
		return false
	}
	r.start()
	return true
}

func (r *idleRead) start() {
	r.conn.workers.Go(func() { (&worker{Conn: r.conn}).resume(r) })
}

// resume answers an idle read, or leaves it idle again.
func (w *worker) resume(r *idleRead) {
	r.stop()
	w.progress = r.progress
	w.inflight.update(r.progress.header.Unique, func(p *progress) { p.interrupted, p.cancel, p.idle = p.cancel == nil, nil, nil })
	w.EndWait(headerOf(r.request))
	w.answer(r.request)
}

// host is a worker that is answering a brief request, and will then resume one read that was woken meanwhile.
// It takes only a read of the same topic, so that a write which stalls holds up no other topic's readers.
type host struct {
	mu    sync.Mutex
	topic string // "" while no worker is the host
	guest *idleRead
}

// begin reports whether the caller has become the host. If so, end must follow.
func (h *host) begin(topic string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.topic != "" {
		return false
	}
	h.topic = topic
	return true
}

// offer reports whether the host has taken a read.
func (h *host) offer(r *idleRead) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.topic != r.topic || h.guest != nil {
		return false
	}
	h.guest = r
	return true
}

func (h *host) end() (guest *idleRead) {
	h.mu.Lock()
	defer h.mu.Unlock()
	guest, h.guest, h.topic = h.guest, nil, ""
	return guest
}
