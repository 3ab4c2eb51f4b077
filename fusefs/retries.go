package fusefs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// retries is the threads whose open was answered ESTALE. The kernel then looks the
// path up afresh and opens it again, but only once.
type retries struct {
	mu      sync.Mutex
	threads map[uint32]bool
	// Until then any thread may have been asked by an earlier server, so each open counts as a last try.
	unknownUntil time.Time
}

// begin reports whether this open is a first try.
func (r *retries) begin(thread uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	again := r.threads[thread]
	delete(r.threads, thread)
	// Threads outside our pid namespace all come as 0.
	return !again && thread != 0 && r.known()
}

// isLast reports whether the thread's next open will be its last try.
func (r *retries) isLast(thread uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.threads[thread] || thread == 0 || !r.known()
}

// forgetFor is for a server that begins to answer where another has left off.
func (r *retries) forgetFor(span time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unknownUntil = time.Now().Add(span)
}

func (r *retries) known() bool { return r.unknownUntil.IsZero() || time.Now().After(r.unknownUntil) }

func (r *retries) ask(thread uint32) fuse.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A thread whose lookup failed never comes back.
	if r.threads == nil || len(r.threads) > maxHandles {
		r.threads = map[uint32]bool{}
	}
	r.threads[thread] = true
	return staleNode
}

// note passes on the answer to a step of a path walk. An ESTALE there uses up the one retry too.
func (r *retries) note(thread uint32, status fuse.Status) fuse.Status {
	if status == staleNode {
		return r.ask(thread)
	}
	return status
}
