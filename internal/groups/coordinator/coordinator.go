// Package coordinator keeps the members of groups. By Kafka's classic protocol it chooses a leader and passes
// on the leader's assignment, and by the consumer protocol of KIP-848 it assigns partitions itself.
// Offsets are the engine's; this package says who may commit them.
package coordinator

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/base/fault"
)

// What clients can make a coordinator hold. docs/groups.md states each.
const (
	// maxMembers also counts those who have been given an id and have yet to join with it.
	maxMembers      = 10_000
	maxGroupMembers = 2_000
	// maxGroupBytes bounds the names, subscriptions and assignments of one group, which are saved and sent
	// whole. Kafka itself stores a group in one record, of 1 MiB by default. budget.Members bounds all groups.
	maxGroupBytes = 16 << 20
	maxProtocols  = 32
	// An empty group stays listed for emptyRetention, as in Kafka, unless there are over maxGroups.
	emptyRetention = 10 * time.Minute
	maxGroups      = 2_000
)

// Store keeps each group's members for the next coordinator.
type Store interface {
	SaveMembers(name string, record []byte) error
	SavedMembers() ([][]byte, error)
}

// Options is what a Coordinator needs. No field may be nil.
type Options struct {
	Store     Store
	FindTopic func(name string) (Topic, bool)
	// Report logs the cause of a failure, since the protocol gives clients only a code.
	Report func(group string, err error)
	// These are Kafka's group.initial.rebalance.delay.ms, and group.min. and group.max.session.timeout.ms.
	InitialDelay, MinSession, MaxSession time.Duration
	// These are group.consumer.session.timeout.ms and group.consumer.heartbeat.interval.ms.
	ConsumerSession, ConsumerHeartbeat time.Duration
}

// Peer is who has sent a request.
type Peer struct {
	UID uint32
	// Principal is empty for a Unix user.
	Principal, ClientID, Host string
}

func (p Peer) isUser(other Peer) bool { return p.UID == other.UID && p.Principal == other.Principal }

// Coordinator implements source.MemberLister. It is safe for concurrent use.
type Coordinator struct {
	opts   Options
	closed atomic.Bool
	// members counts those of all groups. Each group updates its share when it is unlocked.
	members atomic.Int64

	mu     sync.Mutex // never held while a group's lock is taken
	groups map[string]*group
}

// New returns a coordinator with the members that the last one saved. Their sessions start again from now.
func New(opts Options) *Coordinator {
	c := &Coordinator{opts: opts, groups: map[string]*group{}}
	c.restore()
	return c
}

// Close stops the timers. The members stay as they are, for Members and IfNoMembers.
func (c *Coordinator) Close() {
	c.closed.Store(true)
	for _, name := range c.Known() {
		g := c.lock(name)
		g.release()
		g.unlock()
	}
}

// Known returns the sorted names of the groups that have members, await one, or lately had one.
func (c *Coordinator) Known() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.groups))
}

// lock returns a group, which the caller must unlock. An unknown one is made empty.
func (c *Coordinator) lock(name string) *group {
	for {
		c.mu.Lock()
		g := c.groups[name]
		if g == nil {
			g = &group{coordinator: c, name: name, members: map[string]*member{}, pending: map[string]time.Time{}}
			g.rebalancer = &classicGroup{group: g, state: empty}
			g.timer = time.AfterFunc(math.MaxInt64, func() { c.expire(name) }) // until setTimer gives it a time
			c.groups[name] = g
		}
		c.mu.Unlock()
		g.mu.Lock()
		if !g.forgotten {
			return g
		}
		g.mu.Unlock()
	}
}

// unlock first finishes any change, and forgets an empty group that need not stay listed.
func (g *group) unlock() {
	defer g.mu.Unlock()
	if g.changed {
		g.finishChange()
	}
	if len(g.members)+len(g.pending) > 0 {
		return
	}
	c := g.coordinator
	c.mu.Lock()
	defer c.mu.Unlock()
	if !g.isListed() || len(c.groups) > maxGroups {
		g.release()
		g.forgotten = true
		delete(c.groups, g.name)
	}
}

// IfNoMembers implements source.MemberLister.
func (c *Coordinator) IfNoMembers(name string, change func() error) error {
	g := c.lock(name)
	defer g.unlock()
	if len(g.members) > 0 {
		return fault.Busy.Errorf("the group %s has live members", name).Remedy("stop its consumers first")
	}
	return change()
}

// DeleteOffsets runs remove, and tells it which topics the members subscribe to. It refuses
// a group with members that are not consumers, since their topics are not known.
func (c *Coordinator) DeleteOffsets(name string, remove func(subscribed []string)) *kerr.Error {
	g := c.lock(name)
	defer g.unlock()
	if len(g.members) > 0 && g.protocolType != consumerType {
		return kerr.NonEmptyGroup
	}
	remove(g.topics())
	return nil
}

// Forget stops listing a group, unless it has members.
func (c *Coordinator) Forget(name string) *kerr.Error {
	g := c.lock(name)
	defer g.unlock()
	if len(g.members) > 0 {
		return kerr.NonEmptyGroup
	}
	g.keepUntil = time.Time{}
	return nil
}
