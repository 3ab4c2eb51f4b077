package coordinator

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Sync answers with the member's assignment, once the leader's request has brought it.
func (c *Coordinator) Sync(peer Peer, request *kmsg.SyncGroupRequest) <-chan *kmsg.SyncGroupResponse {
	answer := make(chan *kmsg.SyncGroupResponse, 1)
	g := c.lock(request.Group)
	defer g.unlock()
	if refusal := g.sync(peer, request, answer); refusal != nil {
		answer <- &kmsg.SyncGroupResponse{ErrorCode: refusal.Code}
	}
	return answer
}

func (g *classicGroup) sync(peer Peer, request *kmsg.SyncGroupRequest, answer chan *kmsg.SyncGroupResponse) *kerr.Error {
	m, refusal := g.current(peer, request.MemberID, request.InstanceID, request.Generation)
	switch {
	case refusal != nil:
		return refusal
	case request.ProtocolType != nil && *request.ProtocolType != g.protocolType, request.Protocol != nil && *request.Protocol != g.protocol:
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
	m.syncing, m.owesSync, g.changed = answer, false, true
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

// Heartbeat keeps a member's session alive, and tells it of a rebalance.
func (c *Coordinator) Heartbeat(peer Peer, request *kmsg.HeartbeatRequest) *kerr.Error {
	g := c.lock(request.Group)
	defer g.unlock()
	m, refusal := g.current(peer, request.MemberID, request.InstanceID, request.Generation)
	if refusal != nil {
		return refusal
	}
	m.renewSession()
	if g.state == preparingRebalance {
		return kerr.RebalanceInProgress
	}
	return nil
}

// Leave removes members, and returns an outcome for each. An administrator names a static one by
// its instance alone. Unless anyUser is set, only those of the peer's own user can be removed.
func (c *Coordinator) Leave(peer Peer, anyUser bool, name string, leaving []kmsg.LeaveGroupRequestMember) []*kerr.Error {
	g := c.lock(name)
	defer g.unlock()
	refusals := make([]*kerr.Error, len(leaving))
	for i, each := range leaving {
		id, instanceID := each.MemberID, textOf(each.InstanceID)
		if _, isPending := g.pending[id]; isPending {
			delete(g.pending, id)
			g.changed = true
			continue
		}
		if static := g.static(instanceID); id == "" && static != nil {
			id = static.ID
		}
		switch m, refusal := g.find(id, instanceID); {
		case refusal != nil:
			refusals[i] = refusal
		case !anyUser && m.UID != peer.UID:
			refusals[i] = kerr.GroupAuthorizationFailed
		default:
			g.remove(m)
		}
	}
	return refusals
}
