package listener

import (
	"context"
	"fmt"

	"topicfs/internal/base/budget"
)

// charge is the memory that a connection's request and its answer take. Other requests queue
// for budget.Requests, so only one that is being read or worked on may hold any of that.
type charge struct {
	bytes int
	// pool is nil for up to budget.Small bytes, which connectionBytes already covers.
	pool *budget.Pool
	// refusal is why an answer could not grow. It closes the connection.
	refusal error
}

// raiseTo waits for room only if it holds none yet. Two requests that each held some could wait for each other for ever.
func (c *charge) raiseTo(ctx context.Context, bytes int) (err error) {
	switch {
	case bytes <= c.bytes:
		return nil
	case c.pool != nil:
		err = c.pool.TryTake(bytes - c.bytes)
	case bytes > budget.Small:
		if err = budget.Requests.Take(ctx, bytes); err == nil {
			c.pool = budget.Requests
		}
	}
	if err != nil {
		return fmt.Errorf("a request was turned away: %w", err)
	}
	c.bytes = bytes
	return nil
}

// add is for an answer that is larger than its request, such as one that lists every topic. If it
// reports false, the handler gives up, and what it returns is not sent.
func (c *charge) add(ctx context.Context, entries, bytes int) bool {
	if c.refusal == nil {
		c.refusal = c.raiseTo(ctx, c.bytes+entries*entryBytes+bytes)
	}
	return c.refusal == nil
}

// park moves the charge to budget.Waiting, as so many bytes, before a wait that a client
// may draw out. If there is no room it reports false, and the wait must be short.
func (c *charge) park(bytes int) bool {
	if c.pool == budget.Waiting && bytes <= c.bytes {
		return true
	}
	parked := charge{bytes: bytes}
	if bytes > budget.Small {
		parked.pool = budget.Waiting
		if parked.pool.TryTake(bytes) != nil {
			return false
		}
	}
	c.release()
	*c = parked
	return true
}

func (c *charge) release() {
	if c.pool != nil {
		c.pool.Give(c.bytes)
	}
	*c = charge{}
}
