package fusefs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// staleOpens knows the threads whose open was answered ESTALE. The kernel then looks the path up afresh
// and opens it again, which is how an open gets a new node. It does so only once, so a second ESTALE would reach the program.
type staleOpens struct {
	mu      sync.Mutex
	threads map[uint32]bool
	// Until then any thread may have had its ESTALE from an earlier server, so each open counts as a last try.
	unknownUntil time.Time
}

// begin reports whether this open is a first try.
func (s *staleOpens) begin(thread uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	again := s.threads[thread]
	delete(s.threads, thread)
	// Threads outside our pid namespace all come as 0.
	return !again && thread != 0 && s.known()
}

// isLast reports whether the thread's next open will be its last try.
func (s *staleOpens) isLast(thread uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.threads[thread] || thread == 0 || !s.known()
}

// assumeLastFor makes every open count as a last try for a while. It is for a server that has just taken over.
func (s *staleOpens) assumeLastFor(span time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unknownUntil = time.Now().Add(span)
}

func (s *staleOpens) known() bool { return s.unknownUntil.IsZero() || time.Now().After(s.unknownUntil) }

// ask returns ESTALE, and notes that the thread has used its retry.
func (s *staleOpens) ask(thread uint32) fuse.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A thread whose second lookup failed never opens, and so would stay here for good.
	if s.threads == nil || len(s.threads) > maxHandles {
		s.threads = map[uint32]bool{}
	}
	s.threads[thread] = true
	return staleNode
}

// note passes on the answer to a step of a path walk. An ESTALE there uses up the one retry too.
func (s *staleOpens) note(thread uint32, status fuse.Status) fuse.Status {
	if status == staleNode {
		return s.ask(thread)
	}
	return status
}
