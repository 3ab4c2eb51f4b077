package coordinator

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

type state string

// Both protocols have these.
const (
	empty  state = source.GroupEmpty
	stable state = "Stable"
)

// group is used only between Coordinator.lock and unlock.
type group struct {
	coordinator *Coordinator
	name        string
	mu          sync.Mutex
	forgotten   bool

	rebalancer   rebalancer
	protocolType string
	members      map[string]*member
	pending      map[string]time.Time // ids that were given out, and until when they may join

	keepUntil time.Time // while it is empty
	timer     *time.Timer

	changed, unsaved             bool // since it was locked
	countedMembers, chargedBytes int  // its share of the coordinator's totals
}

// rebalancer is how a group's members come by their partitions: a *classicGroup or a *consumerGroup.
type rebalancer interface {
	// These four serve the members that speak the classic protocol, which either kind of group may have.
	// admit puts m in the place of old, which is nil for a new member.
	admit(old, m *member, request *kmsg.JoinGroupRequest) *kerr.Error
	sync(m *member, request *kmsg.SyncGroupRequest, answer chan *kmsg.SyncGroupResponse) *kerr.Error
	mustRejoin(m *member) bool
	generationOf(m *member) int32

	checkCommit(m *member, asked commit) *kerr.Error
	removed(m *member)
	// advance takes whatever steps a request or a timeout has made possible. deadlines says when it must be called by itself.
	advance()
	deadlines() []time.Time
	// size is the memory that it takes beside the members'.
	size() int
	saveTo(*savedGroup)

	groupType() string
	currentState() state
	assignmentOf(m *member) map[string][]int32
	// describe gives a member as a classic group would.
	describe(m *member) (protocol string, subscription, assignment []byte)
}

func (g *group) isListed() bool { return len(g.members) > 0 || time.Now().Before(g.keepUntil) }

func (g *group) sortedMembers() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return strings.Compare(a.ID, b.ID) })
}

func (g *group) static(instanceID string) *member {
	if instanceID == "" {
		return nil
	}
	for _, m := range g.members {
		if m.InstanceID == instanceID {
			return m
		}
	}
	return nil
}

func (g *group) topics() (topics []string) {
	for _, m := range g.members {
		topics = append(topics, m.subscribed...)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// find returns the member that a request names.
func (g *group) find(id, instanceID string) (*member, *kerr.Error) {
	if m := g.members[id]; m != nil && (instanceID == "" || instanceID == m.InstanceID) {
		return m, nil
	}
	if g.static(instanceID) != nil {
		return nil, kerr.FencedInstanceID
	}
	return nil, kerr.UnknownMemberID
}

// own is find for a request that only the member itself may send. It checks the user, since DescribeGroups tells others the id.
func (g *group) own(peer Peer, id, instanceID string) (*member, *kerr.Error) {
	m, refusal := g.find(id, instanceID)
	if refusal == nil && !peer.isUser(m.peer()) {
		return nil, kerr.GroupAuthorizationFailed
	}
	return m, refusal
}

// current is own for a classic member's request, which must also be of its generation.
func (g *group) current(peer Peer, id string, instanceID *string, generation int32) (*member, *kerr.Error) {
	if g.name == "" {
		return nil, kerr.InvalidGroupID
	}
	m, refusal := g.own(peer, id, textOf(instanceID))
	switch {
	case refusal != nil:
		return nil, refusal
	case !m.isClassic():
		return nil, kerr.UnknownMemberID
	case generation != g.rebalancer.generationOf(m):
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

func (g *group) remove(m *member) {
	m.refuseWaiting(kerr.UnknownMemberID)
	delete(g.members, m.ID)
	g.unsaved = true
	g.rebalancer.removed(m)
}

func (g *group) finishChange() {
	g.rebalancer.advance()
	members, size := len(g.members)+len(g.pending), len(g.name)+len(g.protocolType)+g.rebalancer.size()
	for _, m := range g.members {
		size += m.size()
	}
	for id := range g.pending {
		size += len(id)
	}
	g.coordinator.members.Add(int64(members - g.countedMembers))
	g.countedMembers = members
	g.charge(size)
	g.saveIfChanged()
	g.setTimer()
	g.changed = false
}

func (g *group) charge(bytes int) {
	budget.Members.Force(bytes - g.chargedBytes)
	g.chargedBytes = bytes
}

// hasRoom reports whether the group may hold so many more members and bytes.
func (g *group) hasRoom(members, bytes int) bool {
	c := g.coordinator
	fitsGroup := g.countedMembers+members <= maxGroupMembers && g.chargedBytes+bytes <= maxGroupBytes
	fitsAll := int(c.members.Load())+members <= maxMembers && bytes <= budget.Members.Room()
	if fitsGroup && fitsAll || members <= 0 && bytes <= 0 {
		return true
	}
	c.opts.Report(g.name, fault.OverLimit.Errorf("a member was turned away: a group may have %d, with %d MiB of subscriptions "+
		"and assignments, and all groups %d, with what memory is left", maxGroupMembers, maxGroupBytes>>20, maxMembers).
		Remedy("look for a program that does not close its consumers"))
	return false
}

// release gives back the group's memory and stops its timer.
func (g *group) release() {
	g.charge(0)
	g.timer.Stop()
}

// setTimer keeps the group's one timer at its earliest deadline.
func (g *group) setTimer() {
	g.timer.Stop()
	now, deadlines := time.Now(), slices.AppendSeq(g.rebalancer.deadlines(), maps.Values(g.pending))
	for _, m := range g.members {
		if !m.isWaiting() {
			deadlines = append(deadlines, m.sessionEnd)
		}
		if !m.dueBy.IsZero() {
			deadlines = append(deadlines, m.dueBy)
		}
	}
	if g.keepUntil.After(now) {
		deadlines = append(deadlines, g.keepUntil)
	}
	if len(deadlines) > 0 && !g.coordinator.closed.Load() {
		g.timer.Reset(slices.MinFunc(deadlines, time.Time.Compare).Sub(now))
	}
}

// expire removes the members whose time has run out.
func (c *Coordinator) expire(name string) {
	g := c.lock(name)
	defer g.unlock()
	if c.closed.Load() {
		return
	}
	now := time.Now()
	g.changed = true
	maps.DeleteFunc(g.pending, func(_ string, until time.Time) bool { return !now.Before(until) })
	// All are found before any is removed, since a removal starts a new rebalance, which clears what the others owe.
	late := slices.DeleteFunc(g.sortedMembers(), func(m *member) bool {
		return (m.isWaiting() || now.Before(m.sessionEnd)) && (m.dueBy.IsZero() || now.Before(m.dueBy))
	})
	for _, m := range late {
		g.remove(m)
	}
}
