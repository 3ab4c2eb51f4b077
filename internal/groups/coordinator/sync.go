package coordinator

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Sync answers with the member's assignment, once the leader's request has brought it.
func (c *Coordinator) Sync(peer Peer, request *kmsg.SyncGroupRequest) <-chan *kmsg.SyncGroupResponse {
	answer := make(chan *kmsg.SyncGroupResponse, 1)
	g := c.lock(request.Group)
	defer g.unlock()
	m, refusal := g.current(peer, request.MemberID, request.InstanceID, request.Generation)
	switch {
	case refusal != nil:
	case request.ProtocolType != nil && *request.ProtocolType != g.protocolType:
		refusal = kerr.InconsistentGroupProtocol
	default:
		refusal = g.rebalancer.sync(m, request, answer)
	}
	if refusal != nil {
		answer <- &kmsg.SyncGroupResponse{ErrorCode: refusal.Code}
	}
	return answer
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
	if g.rebalancer.mustRejoin(m) {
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
		case !anyUser && !peer.isUser(m.peer()):
			refusals[i] = kerr.GroupAuthorizationFailed
		default:
			g.remove(m)
		}
	}
	return refusals
}
