// Package coordinator keeps the members of groups by Kafka's classic protocol. It chooses a
// leader and passes on the leader's assignment, so eager and cooperative rebalances differ
// only in the clients. Offsets are the engine's; this package says who may commit them.
package coordinator

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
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

// Clock is the time, which tests replace.
type Clock interface {
	Now() time.Time
	// AfterFunc is time.AfterFunc. It returns the timer's Stop.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

// SystemClock is the real Clock.
type SystemClock struct{}

func (SystemClock) Now() time.Time                                  { return time.Now() }
func (SystemClock) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

// Store keeps each group's members for the next coordinator.
type Store interface {
	SaveMembers(name string, record []byte) error
	SavedMembers() ([][]byte, error)
}

// Options is what a Coordinator needs. No field may be nil.
type Options struct {
	Clock Clock
	Store Store
	// Report hears of trouble that no client is told the cause of.
	Report func(group string, err error)
	// These are Kafka's group.initial.rebalance.delay.ms, and group.min. and group.max.session.timeout.ms.
	InitialDelay, MinSession, MaxSession time.Duration
}

// Peer is who has sent a request.
type Peer struct {
	UID            uint32
	ClientID, Host string
}

// Coordinator implements source.MemberLister. It is safe for concurrent use.
type Coordinator struct {
	opts   Options
	closed atomic.Bool
	// members is those of all groups. Each adds its share when it is unlocked.
	members atomic.Int64

	mu     sync.Mutex // never held while a group's lock is taken
	groups map[string]*classicGroup
}

// New returns a coordinator with the members that the last one saved. Their sessions start anew.
func New(opts Options) *Coordinator {
	c := &Coordinator{opts: opts, groups: map[string]*classicGroup{}}
	c.restore()
	return c
}

// Close stops the timers. The members stay as they are, for Members and IfNoMembers.
func (c *Coordinator) Close() {
	c.closed.Store(true)
	for _, name := range c.known() {
		c.with(name, func(g *classicGroup) {
			g.stopTimer()
			g.charge(0)
		})
	}
}

func (c *Coordinator) known() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.groups))
}

// with runs use on a locked group. An unknown one is empty, and is forgotten again if it stays so.
func (c *Coordinator) with(name string, use func(*classicGroup)) {
	g := c.lock(name)
	defer g.mu.Unlock()
	use(g)
	if g.changed {
		g.finishChange()
	}
	if len(g.members)+len(g.pending) > 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !g.now().Before(g.keepUntil) || len(c.groups) > maxGroups {
		g.stopTimer()
		g.forgotten = true
		delete(c.groups, name)
	}
}

func (c *Coordinator) lock(name string) *classicGroup {
	for {
		c.mu.Lock()
		g := c.groups[name]
		if g == nil {
			g = &classicGroup{coordinator: c, name: name, state: empty, members: map[string]*member{}, pending: map[string]time.Time{}}
			c.groups[name] = g
		}
		c.mu.Unlock()
		if g.mu.Lock(); !g.forgotten {
			return g
		}
		g.mu.Unlock()
	}
}

// IfNoMembers implements source.MemberLister.
func (c *Coordinator) IfNoMembers(name string, change func() error) (err error) {
	c.with(name, func(g *classicGroup) {
		if len(g.members) > 0 {
			err = fault.Busy.Errorf("the group %s has live members", name).Remedy("stop its consumers first")
		} else {
			err = change()
		}
	})
	return err
}

// Commit runs store if the sender may commit for the group now, and otherwise says why not.
// A client that has not joined gives a negative generation, and may commit only while nobody has.
func (c *Coordinator) Commit(peer Peer, name, memberID string, instanceID *string, generation int32, store func()) (refusal *kerr.Error) {
	c.with(name, func(g *classicGroup) {
		if generation >= 0 || len(g.members) > 0 {
			var m *member
			if m, refusal = g.current(peer, memberID, instanceID, generation); refusal != nil {
				return
			}
			// The member has the new generation, but does not know its partitions yet.
			if g.state == completingRebalance {
				refusal = kerr.RebalanceInProgress
				return
			}
			g.renewSession(m)
		}
		store()
	})
	return refusal
}

// DeleteOffsets runs remove, and tells it which topics the members subscribe to. It refuses
// a group with members that are not consumers, since their topics are not known.
func (c *Coordinator) DeleteOffsets(name string, remove func(subscribed []string)) (refusal *kerr.Error) {
	c.with(name, func(g *classicGroup) {
		if len(g.members) > 0 && g.protocolType != consumerType {
			refusal = kerr.NonEmptyGroup
		} else {
			remove(g.topics())
		}
	})
	return refusal
}

// Forget drops an empty group, and reports whether it was listed.
func (c *Coordinator) Forget(name string) (listed bool, refusal *kerr.Error) {
	c.with(name, func(g *classicGroup) {
		if listed = g.isListed(); len(g.members) > 0 {
			refusal = kerr.NonEmptyGroup
		} else {
			g.keepUntil = time.Time{}
		}
	})
	return listed, refusal
}

// Names implements source.MemberLister.
func (c *Coordinator) Names() (names []string) {
	for _, d := range c.List() {
		if len(d.Members) > 0 {
			names = append(names, d.Group)
		}
	}
	return names
}

// Members implements source.MemberLister.
func (c *Coordinator) Members(name string) (membership source.Membership) {
	c.with(name, func(g *classicGroup) {
		membership.State = string(g.state)
		for _, m := range g.members {
			membership.Members = append(membership.Members, source.Member{
				ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.Host, Assignment: assignedTopics(g.protocolType, m.Assignment),
			})
		}
	})
	return membership
}
