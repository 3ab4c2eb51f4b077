package listener

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"topicfs/internal/base/fault"
)

// pendingLogins is the connections that have yet to finish TLS or SASL, by where they come from.
// Anyone can open those, so they must not crowd out the others.
type pendingLogins struct {
	limit int

	mu      sync.Mutex
	count   int
	origins map[netip.Prefix]*origin
}

// origin is one IPv4 address, or one IPv6 network, since a single host may have all of that.
type origin struct {
	network netip.Prefix
	pending []*conn // oldest first
	// holders also counts the connections that were dropped and have yet to end, so that no failure's delay is forgotten.
	holders int
	turn    chan struct{}
}

// add makes room by dropping the oldest connection of the origin that has the most.
func (p *pendingLogins) add(c *conn) {
	const ipv6NetworkBits = 64
	address := c.remote.Addr()
	network, _ := address.Prefix(min(address.BitLen(), ipv6NetworkBits)) // the number of bits is in range
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.origin = p.origins[network]; c.origin == nil {
		c.origin = &origin{network: network, turn: make(chan struct{}, 1)}
		p.origins[network] = c.origin
	}
	c.origin.pending, c.origin.holders = append(c.origin.pending, c), c.origin.holders+1
	if p.count++; p.count <= p.limit {
		return
	}
	busiest := c.origin
	for _, o := range p.origins {
		if len(o.pending) > len(busiest.pending) || len(o.pending) == len(busiest.pending) && o.pending[0].number < busiest.pending[0].number {
			busiest = o
		}
	}
	busiest.pending[0].drop(fault.OverLimit.Errorf("a client was dropped, since over %d have yet to log in", p.limit).
		Remedy("look for a program that connects and then says nothing"))
	busiest.pending, p.count = slices.Delete(busiest.pending, 0, 1), p.count-1
}

func (p *pendingLogins) remove(c *conn) {
	if c.origin == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	o := c.origin
	if i := slices.Index(o.pending, c); i >= 0 {
		o.pending, p.count = slices.Delete(o.pending, i, i+1), p.count-1
	}
	if o.holders--; o.holders == 0 {
		delete(p.origins, o.network)
	}
	c.origin = nil
}

// try runs one origin's attempts in turn, and keeps the turn for failedLoginDelay after each that fails.
// Delaying only the answer would not slow a guesser who opens many connections, or does not wait for it.
func (o *origin) try(ctx context.Context, attempt func() (succeeded bool)) error {
	select {
	case o.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-o.turn }()
	if began := time.Now(); !attempt() {
		time.Sleep(failedLoginDelay - time.Since(began))
	}
	return nil
}
