package coordinator

import (
	"bytes"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (g *classicGroup) admit(old, m *member, request *kmsg.JoinGroupRequest) *kerr.Error {
	switch {
	case old == nil:
		g.add(m)
	case old.ID == m.ID:
		g.rejoin(old, m)
	default:
		g.replaceStatic(old, m, request.Version)
	}
	return nil
}

func (g *classicGroup) add(m *member) {
	// The initial delay lets the consumers that start together share one rebalance.
	if now := time.Now(); g.state == empty || now.Before(g.joinNotBefore) {
		g.joinNotBefore = now.Add(g.coordinator.opts.InitialDelay)
	}
	g.members[m.ID] = m
	g.prepareRebalance()
}

// rejoin starts no rebalance for a member that has only missed its answer. It does start one
// for a stable group's leader, which joins again when it sees that the topics have changed.
func (g *classicGroup) rejoin(old, m *member) {
	old.refuseWaiting(kerr.RebalanceInProgress)
	g.members[m.ID], m.dueBy = m, old.dueBy
	if reflect.DeepEqual(m.Protocols, old.Protocols) && (g.state == completingRebalance || g.state == stable && m.ID != g.leader) {
		m.answerJoin(g.joined(m))
		return
	}
	g.prepareRebalance()
}

// replaceStatic gives a static member that has restarted its partitions back without a rebalance.
func (g *classicGroup) replaceStatic(old, m *member, version int16) {
	old.refuseWaiting(kerr.FencedInstanceID)
	delete(g.members, old.ID)
	g.members[m.ID], g.unsaved = m, true
	if g.leader == old.ID {
		g.leader = m.ID
	}
	// While a rebalance completes, the leader is assigning to the old id.
	if g.state != stable || g.chooseProtocol() != g.protocol || !slices.Equal(old.subscribed, m.subscribed) {
		g.prepareRebalance()
		return
	}
	response := g.joined(m)
	// A leader must not assign now, since the others would never learn of it. An older client does not
	// know SkipAssignment, so it is told that its old id leads, which makes it act as a follower.
	response.SkipAssignment = m.ID == g.leader
	if response.SkipAssignment && version < skipAssignmentVersion {
		response.SkipAssignment, response.LeaderID, response.Members = false, old.ID, nil
	}
	g.saveIfChanged() // or a crash would bring back the old id, and fence this one
	m.answerJoin(response)
}

func (g *classicGroup) sync(m *member, request *kmsg.SyncGroupRequest, answer chan *kmsg.SyncGroupResponse) *kerr.Error {
	switch {
	case request.Protocol != nil && *request.Protocol != g.protocol:
		return kerr.InconsistentGroupProtocol
	case g.state == preparingRebalance:
		return kerr.RebalanceInProgress
	}
	if g.state == completingRebalance && m.ID == g.leader {
		if refusal := g.assign(request.GroupAssignment); refusal != nil {
			return refusal
		}
	}
	m.refuseWaiting(kerr.RebalanceInProgress) // an earlier try, which the client has given up
	m.syncing, m.dueBy, g.changed = answer, time.Time{}, true
	if g.state != stable {
		return nil
	}
	for _, each := range g.members {
		if each.syncing != nil {
			each.answerSync(&kmsg.SyncGroupResponse{
				ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: each.Assignment,
			})
		}
	}
	return nil
}

// assign takes the leader's assignments, and saves them before any member acts on them.
func (g *classicGroup) assign(assignments []kmsg.SyncGroupRequestGroupAssignment) *kerr.Error {
	byMember, growth := map[string][]byte{}, 0
	for _, a := range assignments {
		byMember[a.MemberID] = a.MemberAssignment
	}
	for id, m := range g.members {
		growth += len(byMember[id]) - len(m.Assignment)
	}
	if !g.hasRoom(0, growth) {
		return kerr.GroupMaxSizeReached
	}
	for id, m := range g.members {
		m.Assignment = bytes.Clone(byMember[id])
	}
	g.state, g.unsaved = stable, true
	g.saveIfChanged()
	return nil
}
