package fusefs

import (
	"slices"
	"sync"

	"topicfs/fusefs/internal/caller"
	"topicfs/internal/base/savestate"
)

// maxWalkers bounds the threads that a node remembers.
const maxWalkers = 64

// soleReader reserves a growing view's node for one handle that reads through the page cache. The kernel has one
// size for each node, and ends cached reads there, so anybody else's stat would move that handle's end.
type soleReader struct {
	mu sync.Mutex
	reservation
	// walkers have looked the node up, and may yet stat or open it. The kernel does not say whether a GETATTR is
	// for a path or for a descriptor, and this is how we tell.
	walkers []walker
	crowded bool // there were too many to remember
}

// reservation is the part of a soleReader that a successor gets. The zero one reserves nothing.
type reservation struct {
	handle  uint64
	process int // that opened it
	end     heldEnd
}

func (r *reservation) fields(c savestate.Codec) {
	savestate.Int(c, &r.handle)
	savestate.Int(c, &r.process)
	r.end.fields(c)
}

type walker struct {
	thread  uint32
	lastTry bool // its open could not be sent to another node by ESTALE
}

func (s *soleReader) get() reservation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reservation
}

// admit reports whether a lookup may have the node. If it is reserved, only its reader's own process may, and only
// before it reads, since it may be about to map the size that stat gives.
func (s *soleReader) admit(w walker) bool {
	s.mu.Lock()
	r := s.reservation
	if r.handle == 0 {
		s.forget(w.thread)
		if s.crowded = s.crowded || len(s.walkers) == maxWalkers; !s.crowded {
			s.walkers = append(s.walkers, w)
		}
	}
	s.mu.Unlock()
	if r.handle == 0 {
		return true
	}
	if w.lastTry || r.end.started {
		return false
	}
	process, _ := caller.Process(w.thread)
	return process == r.process
}

// forget needs mu.
func (s *soleReader) forget(thread uint32) {
	s.walkers = slices.DeleteFunc(s.walkers, func(w walker) bool { return w.thread == thread })
}

// endWalk follows a GETATTR, and reports whether that was for a path. A last try stays until its open.
func (s *soleReader) endWalk(thread uint32) (walked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.walkers, func(w walker) bool { return w.thread == thread })
	if i >= 0 && !s.walkers[i].lastTry {
		s.forget(thread)
	}
	return i >= 0
}

// noteOpen follows an OPEN that has been counted among the node's opens, and reports whether the node is reserved.
func (s *soleReader) noteOpen(thread uint32) (reserved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if thread != 0 { // which stands for any number of threads
		s.forget(thread)
	}
	return s.handle != 0
}

// reserve fails if anybody else has a node open, or may be about to open it with no retry left.
func (n *node) reserve(handle uint64, process int) bool {
	s := &n.sole
	s.mu.Lock()
	defer s.mu.Unlock()
	if n.opens.Load() > 1 || s.crowded || slices.ContainsFunc(s.walkers, func(w walker) bool { return w.lastTry }) {
		return false
	}
	s.reservation = reservation{handle: handle, process: process}
	return true
}

// changeReservation saves the node if the change makes a difference. The caller is a user of the node.
func (t *nodeTable) changeReservation(n *node, change func(*reservation)) reservation {
	n.sole.mu.Lock()
	before := n.sole.reservation
	change(&n.sole.reservation)
	after := n.sole.reservation
	n.sole.mu.Unlock()
	if after != before {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.save(n)
	}
	return after
}
