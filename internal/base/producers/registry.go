// Package producers remembers what idempotent producers have appended, so that a
// batch that is sent again is stored once. The rules are Kafka's.
package producers

import (
	"maps"
	"sync"
	"time"

	"topicfs/internal/base/fault"
)

const (
	// Max bounds the producers of a data folder. One counts once for each partition that it writes to.
	Max = 250_000
	// minIdle is how long a producer is kept even at the limit. Clients give up on a
	// batch well before: Java's after two minutes, and librdkafka after five.
	minIdle = 15 * time.Minute
	// sweepInterval spaces the searches for producers to forget, since each visits all.
	sweepInterval = 10 * time.Second
)

// Registry holds the tables of all partitions to one limit and one expiry.
// It and its tables are safe for concurrent use.
type Registry struct {
	limit        int
	expirationMs int64
	now          func() time.Time

	mu      sync.Mutex // also guards the tables
	tables  map[*Table]bool
	count   int
	sweptAt int64
}

// NewRegistry returns a registry that forgets a producer once it has been idle for expirationMs.
func NewRegistry(limit int, expirationMs int64, now func() time.Time) *Registry {
	return &Registry{limit: limit, expirationMs: expirationMs, now: now, tables: map[*Table]bool{}}
}

// NewTable returns an empty table, which counts against the limit until it is closed.
func (r *Registry) NewTable() *Table {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &Table{registry: r, producers: map[int64]*producer{}}
	r.tables[t] = true
	return t
}

// makeRoom is for a new producer. At the limit it refuses the new one, since to forget
// one that may still retry would store that one's records twice.
func (r *Registry) makeRoom(now int64) error {
	if now-r.sweptAt >= sweepInterval.Milliseconds() || now < r.sweptAt {
		r.sweptAt = now
		r.forgetIdle(now, r.expirationMs)
		if r.count >= r.limit {
			r.forgetIdle(now, minIdle.Milliseconds())
		}
	}
	if r.count >= r.limit {
		return fault.OverLimit.Errorf("%d idempotent producers, counted once for each partition, have written in the last %v",
			r.limit, minIdle).
			Remedy("keep producers open instead of making one for each record, or set enable.idempotence=false in them")
	}
	return nil
}

func (r *Registry) forgetIdle(now, idleMs int64) {
	for t := range r.tables {
		t.forgetIdle(now, idleMs)
	}
}

func (t *Table) forgetIdle(now, idleMs int64) {
	t.forget(func(p *producer) bool { return now-p.LastWriteMs >= idleMs })
}

func (t *Table) forget(chosen func(*producer) bool) {
	before := len(t.producers)
	maps.DeleteFunc(t.producers, func(_ int64, p *producer) bool { return chosen(p) })
	t.registry.count -= before - len(t.producers)
	if len(t.producers) < before/2 {
		t.producers = maps.Collect(maps.All(t.producers)) // a map never gives memory back
	}
}
