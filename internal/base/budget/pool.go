package budget

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/fault"
)

const (
	// Total is the most that callers can make the process hold.
	Total = 540 << 20

	// Patience is how long takers wait in a queue that does not move.
	Patience = 10 * time.Second

	// A taker of up to usualBytes does not queue behind larger ones, which leave usualRoom for it.
	usualBytes = 2 << 20
	usualRoom  = 8 << 20
)

// Memory belongs to the process, so these are global. A holder of one pool may wait only for a
// pool that is later in this list, or waits could form a circle.
var (
	process = &ledger{common: Total}

	// Writers is for what writers of files have begun and not yet stored.
	Writers = process.pool("writers", 32<<20, 256<<20)
	// Readers is for what open files keep between reads and cannot read again.
	Readers = process.pool("readers", 24<<20, 256<<20)
	// Buffers is for what readers keep only to save reading it again.
	Buffers = process.pool("buffers", 8<<20, 128<<20)
	// Requests is for Kafka's requests, as sent and as decoded.
	Requests = process.pool("requests", 32<<20, 256<<20)
	// Waiting is for fetches that wait for records, and answers that wait for their client. Nobody waits for it.
	Waiting = process.pool("waiting", 8<<20, 128<<20)
	// Members is for the subscriptions and assignments of groups' members.
	Members = process.pool("members", 8<<20, 64<<20)
	// Connections is for the buffers of Kafka's clients.
	Connections = process.pool("connections", 0, 192<<20)
	// Encoding is for writes of many short lines, until they are stored. It has room for the largest, whatever other pools hold.
	Encoding = process.pool("encoding", 18<<20+usualRoom, 96<<20)
	// Stored is for large batches as they are read from a file.
	Stored = process.pool("stored batches", 16<<20, 248<<20)
	// Inflated is for large batches' records. It has room for the largest, whatever other pools hold, but not for
	// two: each leaves a gap in the heap that the next may not fit, and a cap on the process counts those too.
	Inflated = process.pool("inflated batches", 128<<20+usualRoom, 200<<20)
	// Schemas is for compiled schemas.
	Schemas = process.pool("schemas", 16<<20, 192<<20)
)

// Pools lists the pools of the process.
func Pools() []*Pool { return process.pools }

// ledger divides a total among pools.
type ledger struct {
	pools []*Pool

	mu     sync.Mutex
	common int // what is neither reserved nor taken
}

func (l *ledger) pool(name string, reserved, limit int) *Pool {
	p := &Pool{ledger: l, name: name, reserved: reserved, limit: limit}
	l.pools, l.common = append(l.pools, p), l.common-reserved
	return p
}

// Pool is one kind of holder's part of the Total. It has a reserve that no other kind can take,
// and beyond that draws on what is common, up to its limit. It is safe for concurrent use.
type Pool struct {
	ledger          *ledger
	name            string
	reserved, limit int
	waiting         atomic.Int32

	held         int
	usual, large queue
}

type queue struct {
	waiters []*waiter
	movedAt time.Time
}

type waiter struct {
	bytes   int
	granted chan struct{}
}

// Name says what the pool is for.
func (p *Pool) Name() string { return p.name }

// Usage returns the bytes that are held, and how many takers wait.
func (p *Pool) Usage() (held, waiting int) {
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	return p.held, int(p.waiting.Load())
}

// Room is how many more bytes the pool has now.
func (p *Pool) Room() int {
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	return p.room()
}

// maxGrant is the largest amount that Take and TryTake can ever grant.
func (p *Pool) maxGrant() int { return p.limit - usualRoom }

// TryTake claims n bytes, or fails at once with fault.OverLimit.
func (p *Pool) TryTake(n int) error {
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	if !p.fits(n) {
		return p.refusal(n)
	}
	p.add(n)
	return nil
}

// Take claims n bytes, and waits its turn for them. It fails with fault.OverLimit if they are more
// than maxGrant, or once its queue has stood still for Patience. The caller must hold none of this pool.
func (p *Pool) Take(ctx context.Context, n int) error {
	w, err := p.enqueue(n)
	if w == nil {
		return err
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	wakeCollector()
	for left := Patience; left > 0; {
		select {
		case <-w.granted:
			return nil
		case <-ctx.Done():
		case <-time.After(left):
		}
		left, err = p.giveUp(w, ctx.Err())
	}
	return err
}

// Make is Take for a new buffer of n bytes. Records that point into a buffer keep it in memory, so its
// maker cannot know when it is free. The bytes are given back when the garbage collector frees it.
func (p *Pool) Make(ctx context.Context, n int) ([]byte, error) {
	if err := p.Take(ctx, n); err != nil {
		return nil, err
	}
	return p.newBuffer(n), nil
}

// TryMake is Make that does not wait. It returns nil if there is no room.
func (p *Pool) TryMake(n int) []byte {
	if p.TryTake(n) != nil {
		return nil
	}
	return p.newBuffer(n)
}

func (p *Pool) newBuffer(n int) []byte {
	buffer := make([]byte, n)
	runtime.AddCleanup(&buffer[0], p.Give, n)
	wakeCollector()
	return buffer
}

// enqueue returns no waiter if the taker need not or may not wait.
func (p *Pool) enqueue(n int) (*waiter, error) {
	if n > p.maxGrant() {
		return nil, fault.OverLimit.Errorf("%d bytes of memory are needed, and the pool for %s grants at most %d", n, p.name, p.maxGrant())
	}
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	q := p.queueFor(n)
	if len(q.waiters) == 0 && p.fits(n) {
		p.add(n)
		return nil, nil
	}
	w := &waiter{n, make(chan struct{})}
	q.waiters = append(q.waiters, w)
	return w, nil
}

// giveUp ends a wait, unless it has time left. A waiter that was served meanwhile has no error.
func (p *Pool) giveUp(w *waiter, canceled error) (left time.Duration, err error) {
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	q := p.queueFor(w.bytes)
	at := slices.Index(q.waiters, w)
	if at < 0 {
		return 0, nil
	}
	if err = canceled; err == nil {
		if left = Patience - time.Since(q.movedAt); left > 0 {
			return left, nil
		}
		err = p.refusal(w.bytes)
	}
	q.waiters = slices.Delete(q.waiters, at, at+1)
	p.serve(q)
	return 0, err
}

// Force claims n bytes that it is too late to refuse.
func (p *Pool) Force(n int) {
	if n == 0 {
		return
	}
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	p.add(n)
	if n > 0 {
		return
	}
	for _, other := range p.ledger.pools {
		other.serve(&other.usual)
		other.serve(&other.large)
	}
}

// Give hands back n bytes that were claimed.
func (p *Pool) Give(n int) { p.Force(-n) }

// The methods below need the ledger's mu.

func (p *Pool) queueFor(n int) *queue {
	if n <= usualBytes {
		return &p.usual
	}
	return &p.large
}

func (p *Pool) serve(q *queue) {
	for len(q.waiters) > 0 && p.fits(q.waiters[0].bytes) {
		p.add(q.waiters[0].bytes)
		close(q.waiters[0].granted)
		q.waiters, q.movedAt = q.waiters[1:], time.Now()
	}
}

func (p *Pool) room() int {
	return min(p.limit-p.held, max(p.reserved-p.held, 0)+max(p.ledger.common, 0))
}

func (p *Pool) fits(n int) bool {
	if n > usualBytes {
		n += usualRoom
	}
	return n <= max(p.room(), 0)
}

func (p *Pool) add(n int) {
	p.ledger.common -= max(p.held+n-p.reserved, 0) - max(p.held-p.reserved, 0)
	p.held += n
}

func (p *Pool) refusal(n int) error {
	return fault.OverLimit.Errorf("there is no room for %d more bytes of memory: %d are held for %s, of the %d that all callers share",
		n, p.held, p.name, Total).Remedy("try again later; the metric topicfs_memory_held_bytes shows what holds it")
}
