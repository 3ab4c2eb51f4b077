package kernel

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/savestate"
	"topicfs/internal/keeper"
)

// The kernel sends a request that has crashed a server to the next one too, and so on until the keeper gives up.
// So the crashes that happen during each request are counted, and at keeper.MaxCrashes it is refused.
//
// An ordinary request saves nothing for this: if it is sent again, its count is 1. Only a request that
// waits, or that has been sent again, saves the count that a successor is to take instead.

const (
	// turnTimeout bounds the wait for suspects, since one of them may be waiting for the request that waits.
	turnTimeout = 500 * time.Millisecond
	// resendTimeout is how long it takes at most to read all requests that were sent again.
	resendTimeout = time.Minute
)

// suspicion is one request's count of crashes. A request with a count above 0 is a suspect.
type suspicion struct {
	crashes int
	record  *savestate.Record // may be nil
	// isOpen says that it is counted in suspects.open, and hasTurn that it holds suspects.turn.
	isOpen, hasTurn bool
}

// suspects is the requests that were being worked on when a server crashed.
type suspects struct {
	// turn lets them work one at a time, so that the next crash is counted only against the one that causes it.
	turn chan struct{}
	// open counts those that are unanswered. Other requests wait for them, until turnTimeout after the start.
	open  atomic.Int32
	began time.Time

	mu        sync.Mutex
	inherited map[uint64]suspicion // the counts that predecessors saved, by request
}

// load reports whether any request has just reached the limit.
func (s *suspects) load(state *savestate.State) (reached bool) {
	s.turn, s.inherited, s.began = make(chan struct{}, 1), map[uint64]suspicion{}, time.Now()
	for id, record := range state.Records(savestate.Request) {
		found := suspicion{record: record}
		record.Decode(func(c savestate.Codec) { savestate.Int(c, &found.crashes) })
		s.inherited[id] = found
		if found.crashes == keeper.MaxCrashes {
			reached = true
			found.save(keeper.MaxCrashes + 1) // so that the next server does not report it again
		}
	}
	// A request whose reply came just before the crash is not sent again, so nobody takes its record.
	time.AfterFunc(resendTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, left := range s.inherited {
			left.record.Remove()
		}
		s.inherited = nil
	})
	return reached
}

// take returns the count of a request that has been sent again.
func (s *suspects) take(state *savestate.State, id uint64) suspicion {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, known := s.inherited[id]
	if !known {
		found = suspicion{crashes: 1, record: state.Record(savestate.Request, id)}
	}
	if found.crashes > 0 {
		found.isOpen = true
		s.open.Add(1)
	}
	delete(s.inherited, id)
	return found
}

func (s *suspicion) save(crashes int) {
	s.record.Encode(func(c savestate.Codec) { savestate.Int(c, &crashes) })
}

// saveIdle is for a request that is about to wait. A crash during the wait will not be counted against it.
func (c *Conn) saveIdle(p *progress) {
	if p.record == nil {
		p.record = c.session.State().Record(savestate.Request, RequestID(&p.header))
	}
	p.save(p.crashes)
}

// awaitTurn comes before any work on a request. It lets the suspects go first, one at a time.
func (c *Conn) awaitTurn(p *progress) {
	s := &c.suspects
	othersFirst := func() bool { return s.open.Load() > 0 && time.Since(s.began) < turnTimeout }
	switch {
	case p.isOpen:
		select {
		case s.turn <- struct{}{}:
			p.hasTurn = true
		case <-time.After(turnTimeout):
		}
	case othersFirst():
		c.saveIdle(p)
		for othersFirst() {
			time.Sleep(checkEvery)
		}
	}
	p.save(p.crashes + 1)
}

func (c *Conn) endTurn(p *progress) {
	if p.hasTurn {
		<-c.suspects.turn
	}
	if p.isOpen {
		c.suspects.open.Add(-1)
	}
	p.isOpen, p.hasTurn = false, false
}

// Crashes is how many servers in a row have crashed during a request. It is for the goroutine that answers it.
func (c *Conn) Crashes(in *fuse.InHeader) (crashes int) {
	if IsResent(in) {
		c.inflight.update(in.Unique, func(p *progress) { crashes = p.crashes })
	}
	return crashes
}

// settlesItself reports whether a request must reach the filesystem after any number of crashes,
// since it may have stored records or must give up a lock. The filesystem then asks for Crashes.
func settlesItself(in *fuse.InHeader) bool {
	switch in.Opcode {
	case opWrite, opFlush, opFsync, opSetLk, opSetLkW:
		return true
	}
	return isRelease(in)
}
