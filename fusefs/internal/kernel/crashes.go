package kernel

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/savestate"
)

// The kernel sends a request that has killed a server to the next one too, and so on until the keeper
// gives up. So the crashes that find a request at work are counted. An ordinary request saves nothing
// for that: being sent again says that one crash did. Only a request that waits, or that has been
// sent again, has a record, with the count that a successor is to take instead.

const (
	// MaxCrashes is how many crashes in a row may find a request at work before it is refused.
	MaxCrashes = 2
	// turnTimeout is how long a request waits for those that were sent again, which may be waiting for it.
	turnTimeout = 500 * time.Millisecond
	// resendTimeout is how long it takes at most to read all requests that were sent again.
	resendTimeout = time.Minute
)

// suspicion is what is known of one request's part in crashes.
type suspicion struct {
	crashes int
	record  *savestate.Record // may be nil
	// onTrial says that it counts among the open suspects.
	onTrial, hasTurn bool
}

// suspects is the counts that a predecessor left.
type suspects struct {
	// turn lets them work one at a time, so that the next crash finds only the one that causes it.
	turn chan struct{}
	// open counts those that are unanswered. Other requests wait for them, until turnTimeout after the start.
	open  atomic.Int32
	began time.Time

	mu        sync.Mutex
	inherited map[uint64]suspicion
}

// load reports whether any request has just reached the limit.
func (s *suspects) load(state *savestate.State) (reached bool) {
	s.turn, s.inherited, s.began = make(chan struct{}, 1), map[uint64]suspicion{}, time.Now()
	for id, record := range state.Records(savestate.Request) {
		fields, _ := record.Load()
		found := suspicion{crashes: int(fields.Int()), record: record}
		if s.inherited[id] = found; found.crashes == MaxCrashes {
			reached = true
			found.save(MaxCrashes + 1) // so that it is news only once
		}
	}
	// A request whose reply came just before the crash is not sent again.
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

// take is for a request that has been sent again.
func (s *suspects) take(state *savestate.State, id uint64) suspicion {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, known := s.inherited[id]
	if !known {
		found = suspicion{crashes: 1, record: state.Record(savestate.Request, id)}
	}
	if found.onTrial = found.crashes > 0; found.onTrial {
		s.open.Add(1)
	}
	delete(s.inherited, id)
	return found
}

func (s *suspicion) save(crashes int) {
	if s.record != nil {
		s.record.Fields().Int(int64(crashes))
		s.record.Save()
	}
}

// saveIdle keeps the next crash from being counted against a request.
func (c *Conn) saveIdle(p *progress) {
	if p.record == nil {
		p.record = c.session.State().Record(savestate.Request, RequestID(&p.header))
	}
	p.save(p.crashes)
}

// awaitTurn comes before any work on a request.
func (c *Conn) awaitTurn(p *progress) {
	s := &c.suspects
	othersFirst := func() bool { return s.open.Load() > 0 && time.Since(s.began) < turnTimeout }
	switch {
	case p.onTrial:
		select {
		case s.turn <- struct{}{}:
			p.hasTurn = true
		case <-time.After(turnTimeout):
		}
	case othersFirst():
		for c.saveIdle(p); othersFirst(); {
			time.Sleep(checkEvery)
		}
	}
	p.save(p.crashes + 1)
}

func (c *Conn) endTurn(p *progress) {
	if p.hasTurn {
		<-c.suspects.turn
	}
	if p.onTrial {
		c.suspects.open.Add(-1)
	}
	p.onTrial, p.hasTurn = false, false
}

// acquit is for a request that has got as far as its wait, and so has caused no crash.
func (c *Conn) acquit(p *progress) {
	p.crashes = 0
	c.saveIdle(p)
	c.endTurn(p)
}

// Crashes is how many crashes in a row have found a request at work. It is for the goroutine that answers it.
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
