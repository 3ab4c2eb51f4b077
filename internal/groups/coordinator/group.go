package coordinator

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

type state string

// A rebalance passes through the last three: the members all join, the leader assigns, and the group is stable.
const (
	empty               state = source.GroupEmpty
	preparingRebalance  state = "PreparingRebalance"
	completingRebalance state = "CompletingRebalance"
	stable              state = "Stable"
)

// classicGroup is one group. It is used only between Coordinator.lock and unlock.
type classicGroup struct {
	coordinator *Coordinator
	name        string
	mu          sync.Mutex
	forgotten   bool

	state                  state
	generation             int32
	protocolType, protocol string
	leader                 string
	members                map[string]*member
	pending                map[string]time.Time // ids that were given out, and until when they may join

	joinNotBefore time.Time // the end of the initial delay
	phaseEnd      time.Time // when those who have not joined, or later synced, are removed
	keepUntil     time.Time // while it is empty
	timer         *time.Timer

	changed, unsaved             bool // since it was locked
	countedMembers, chargedBytes int  // its share of the coordinator's totals
}

func (g *classicGroup) isListed() bool { return len(g.members) > 0 || time.Now().Before(g.keepUntil) }

func (g *classicGroup) sortedMembers() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return strings.Compare(a.ID, b.ID) })
}

func (g *classicGroup) static(instanceID string) *member {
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

func (g *classicGroup) topics() (topics []string) {
	for _, m := range g.members {
		topics = append(topics, m.subscribed...)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// find returns the member that a request names.
func (g *classicGroup) find(id, instanceID string) (*member, *kerr.Error) {
	if m := g.members[id]; m != nil && (instanceID == "" || instanceID == m.InstanceID) {
		return m, nil
	}
	if g.static(instanceID) != nil {
		return nil, kerr.FencedInstanceID
	}
	return nil, kerr.UnknownMemberID
}

// own is find for a request that only the member itself may send. It checks the user, since DescribeGroups tells others the id.
func (g *classicGroup) own(peer Peer, id, instanceID string) (*member, *kerr.Error) {
	m, refusal := g.find(id, instanceID)
	if refusal == nil && m.UID != peer.UID {
		return nil, kerr.GroupAuthorizationFailed
	}
	return m, refusal
}

// current is own for a request that must also be of this generation.
func (g *classicGroup) current(peer Peer, id string, instanceID *string, generation int32) (*member, *kerr.Error) {
	if g.name == "" {
		return nil, kerr.InvalidGroupID
	}
	m, refusal := g.own(peer, id, textOf(instanceID))
	if refusal == nil && generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, refusal
}

func (g *classicGroup) remove(m *member) {
	m.refuseWaiting(kerr.UnknownMemberID)
	delete(g.members, m.ID)
	g.unsaved = true
	g.prepareRebalance()
}

// finishChange takes whatever steps a request or a timeout has made possible.
func (g *classicGroup) finishChange() {
	g.completeJoin()
	members, size := len(g.members)+len(g.pending), len(g.name)+len(g.protocolType)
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

func (g *classicGroup) charge(bytes int) {
	budget.Members.Force(bytes - g.chargedBytes)
	g.chargedBytes = bytes
}

// hasRoom reports whether the group may hold so many more members and bytes.
func (g *classicGroup) hasRoom(members, bytes int) bool {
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
func (g *classicGroup) release() {
	g.charge(0)
	g.timer.Stop()
}

// setTimer keeps the group's one timer at its earliest deadline.
func (g *classicGroup) setTimer() {
	g.timer.Stop()
	now, deadlines := time.Now(), slices.Collect(maps.Values(g.pending))
	for _, m := range g.members {
		if !m.isWaiting() {
			deadlines = append(deadlines, m.sessionEnd)
		}
		if g.state == preparingRebalance || m.owesSync {
			deadlines = append(deadlines, g.phaseEnd)
		}
	}
	for _, later := range []time.Time{g.joinNotBefore, g.keepUntil} {
		if later.After(now) {
			deadlines = append(deadlines, later)
		}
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
	// All are found before any is removed, since a removal starts a new phase and so moves phaseEnd.
	late := slices.DeleteFunc(g.sortedMembers(), func(m *member) bool {
		return (m.isWaiting() || now.Before(m.sessionEnd)) && (!m.owesSync || now.Before(g.phaseEnd))
	})
	for _, m := range late {
		g.remove(m)
	}
}
