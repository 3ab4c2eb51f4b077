package coordinator

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A rebalance passes through these: the members all join, the leader assigns, and the group is then stable.
const (
	preparingRebalance  state = "PreparingRebalance"
	completingRebalance state = "CompletingRebalance"
)

// classicGroup is the rebalancer of the classic protocol. Eager and cooperative rebalances differ only in the clients.
type classicGroup struct {
	*group
	state            state
	generation       int32
	protocol, leader string

	joinNotBefore time.Time // the end of the initial delay
	phaseEnd      time.Time // when those who have not joined, or later synced, are removed
}

func (g *classicGroup) groupType() string          { return "classic" }
func (g *classicGroup) currentState() state        { return g.state }
func (g *classicGroup) generationOf(*member) int32 { return g.generation }
func (g *classicGroup) mustRejoin(*member) bool    { return g.state == preparingRebalance }
func (g *classicGroup) removed(*member)            { g.prepareRebalance() }
func (g *classicGroup) size() int                  { return 0 }

func (g *classicGroup) deadlines() (deadlines []time.Time) {
	if g.state == preparingRebalance {
		deadlines = append(deadlines, g.phaseEnd)
	}
	if g.joinNotBefore.After(time.Now()) {
		deadlines = append(deadlines, g.joinNotBefore)
	}
	return deadlines
}

func (g *classicGroup) checkCommit(m *member, asked commit) *kerr.Error {
	switch {
	case asked.generation != g.generation:
		return kerr.IllegalGeneration
	case asked.inTransaction:
	case g.state == completingRebalance: // the member has the new generation, but does not know its partitions yet
		return kerr.RebalanceInProgress
	default:
		m.renewSession()
	}
	return nil
}

// prepareRebalance has every member join again. They learn of it from their next heartbeat.
func (g *classicGroup) prepareRebalance() {
	g.changed = true
	if g.state == preparingRebalance {
		return
	}
	g.state = preparingRebalance
	g.startPhase()
	for _, m := range g.members {
		m.dueBy = time.Time{}
		m.answerSync(&kmsg.SyncGroupResponse{ErrorCode: kerr.RebalanceInProgress.Code})
	}
}

// startPhase gives all members the longest of their rebalance timeouts.
func (g *classicGroup) startPhase() {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	g.phaseEnd = time.Now().Add(longest)
}

// advance starts the next generation, once all have joined or their time has run out.
func (g *classicGroup) advance() {
	if g.state != preparingRebalance {
		return
	}
	if now := time.Now(); len(g.members) > 0 && now.Before(g.phaseEnd) && (now.Before(g.joinNotBefore) || !g.allHaveJoined()) {
		return
	}
	for _, m := range g.members {
		// A static member keeps its place until its session ends.
		if m.joining == nil && m.InstanceID == "" {
			g.remove(m)
		}
	}
	g.joinNotBefore = time.Time{}
	if len(g.members) == 0 {
		g.generation++
		g.state, g.protocol, g.leader, g.keepUntil = empty, "", "", time.Now().Add(emptyRetention)
		return
	}
	g.startPhase()
	candidates := slices.DeleteFunc(g.sortedMembers(), func(m *member) bool { return m.joining == nil })
	if len(candidates) == 0 {
		return
	}
	if !slices.Contains(candidates, g.members[g.leader]) { // the last leader stays if it has joined
		g.leader = candidates[0].ID
	}
	g.generation++
	g.state, g.protocol = completingRebalance, g.chooseProtocol()
	for _, m := range g.members {
		m.dueBy = g.phaseEnd
		m.answerJoin(g.joined(m))
	}
}

func (g *classicGroup) allHaveJoined() bool {
	for _, m := range g.members {
		if m.joining == nil {
			return false
		}
	}
	return len(g.pending) == 0
}

// chooseProtocol lets each member vote for the first of its protocols that all offer.
// A tie goes to the one that the leader prefers.
func (g *classicGroup) chooseProtocol() (chosen string) {
	common := slices.DeleteFunc(slices.Clone(g.members[g.leader].Protocols), func(p protocol) bool { return !g.allOffer(p.Name, nil) })
	votes := map[string]int{}
	for _, m := range g.members {
		for _, p := range m.Protocols {
			if slices.ContainsFunc(common, func(c protocol) bool { return c.Name == p.Name }) {
				votes[p.Name]++
				break
			}
		}
	}
	for _, p := range common {
		if votes[p.Name] > votes[chosen] {
			chosen = p.Name
		}
	}
	return chosen
}

// joined tells a member of the generation, and its leader of all the subscriptions.
func (g *classicGroup) joined(m *member) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol), LeaderID: g.leader, MemberID: m.ID,
	}
	if m.ID == g.leader {
		for _, each := range g.sortedMembers() {
			metadata, _ := each.metadata(g.protocol)
			response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
				MemberID: each.ID, InstanceID: nilIfEmpty(each.InstanceID), ProtocolMetadata: metadata,
			})
		}
	}
	return response
}
