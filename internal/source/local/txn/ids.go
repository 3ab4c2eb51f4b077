package txn

import (
	"slices"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
)

const (
	// maxBytes bounds the transactional ids with their open transactions: about 250,000 ids of a usual length.
	maxBytes = 64 << 20
	// minIdle is how long an id is kept even at that limit.
	minIdle = 15 * time.Minute
	// sweepInterval spaces the searches for ids to forget, since each visits all.
	sweepInterval = 10 * time.Second
)

// lock returns a known id, which the caller must unlock, or else nil.
func (c *Coordinator) lock(id string) *entry {
	c.mu.Lock()
	e := c.byID[id]
	c.mu.Unlock()
	if e == nil {
		return nil
	}
	if e.mu.Lock(); e.gone || e.State == "" {
		e.mu.Unlock()
		return nil
	}
	return e
}

// lockOrMake gives a new id an entry without a state.
func (c *Coordinator) lockOrMake(id string) (*entry, error) {
	for {
		if e := c.lock(id); e != nil {
			return e, nil
		}
		c.sweep()
		if err := c.checkRoom((&state.Transaction{ID: id}).Bytes()); err != nil {
			return nil, err
		}
		e := &entry{Transaction: state.Transaction{ID: id}}
		e.mu.Lock()
		c.mu.Lock()
		isNew := c.byID[id] == nil
		if isNew {
			c.byID[id] = e
		}
		c.mu.Unlock()
		if isNew {
			return e, nil
		}
	}
}

// unlock forgets a new id that could not be stored.
func (c *Coordinator) unlock(e *entry) {
	if e.State == "" {
		c.drop(e)
	}
	e.mu.Unlock()
}

func (c *Coordinator) drop(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.State != "" {
		c.bytes -= e.Bytes()
	}
	e.gone = true
	delete(c.byID, e.ID)
}

func (c *Coordinator) checkRoom(bytes int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if bytes > 0 && c.bytes+bytes > maxBytes {
		return fault.OverLimit.Errorf("the transactional ids of the last %v and their partitions take %d MiB", minIdle, maxBytes>>20).
			Remedy("have each producer keep its transactional.id")
	}
	return nil
}

// sweep forgets the ids that have expired. Only new ids make the coordinator grow, so it runs when one comes.
// Near the limit, ids expire after minIdle.
func (c *Coordinator) sweep() {
	now, idle := c.opts.Now(), c.opts.IDExpiration
	hasExpired := func(e *entry) bool {
		return e.State != "" && e.State != source.TxnOngoing && now.Sub(time.UnixMilli(e.SinceMs)) >= idle
	}
	var expired []*entry
	c.mu.Lock()
	if c.bytes > maxBytes/4*3 {
		idle = min(idle, minIdle)
	}
	if now.Sub(c.sweptAt).Abs() >= sweepInterval {
		c.sweptAt = now
		for _, e := range c.byID {
			if hasExpired(e) && e.mu.TryLock() { // one that is in use is not idle
				expired = append(expired, e)
			}
		}
	}
	c.mu.Unlock()
	for some := range slices.Chunk(expired, maxPerChange) {
		err := c.opts.State.Update(func(_ *state.Tables, change *state.Change) error {
			for _, e := range some {
				change.DeleteTransaction(e.ID)
			}
			return nil
		})
		for _, e := range some {
			if err == nil { // otherwise the new id meets the same trouble
				c.drop(e)
			}
			e.mu.Unlock()
		}
	}
}
