package coordinator

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
)

// The first versions of JoinGroup whose clients understand these.
const (
	memberIDRequiredVersion = 4
	skipAssignmentVersion   = 9
)

// RefusedJoin is the answer to a JoinGroup that has failed.
func RefusedJoin(memberID string, refusal *kerr.Error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: refusal.Code, Generation: -1, MemberID: memberID}
}

func (c *Coordinator) checkJoin(request *kmsg.JoinGroupRequest) *kerr.Error {
	switch session := millis(request.SessionTimeoutMillis); {
	case groups.CheckName(request.Group) != nil:
		return kerr.InvalidGroupID
	case session < c.opts.MinSession || session > c.opts.MaxSession:
		c.opts.Report(request.Group, fault.Invalid.Errorf("a session.timeout.ms of %d is not between %d and %d",
			request.SessionTimeoutMillis, c.opts.MinSession.Milliseconds(), c.opts.MaxSession.Milliseconds()).
			Remedy("change it in the client, or set group.min.session.timeout.ms or group.max.session.timeout.ms"))
		return kerr.InvalidSessionTimeout
	case request.ProtocolType == "" || len(request.Protocols) == 0 || len(request.Protocols) > maxProtocols:
		return kerr.InconsistentGroupProtocol
	}
	return nil
}

// Join answers once the rebalance has all its members. It first asks mayConsume about the topics that the request subscribes to.
func (c *Coordinator) Join(peer Peer, request *kmsg.JoinGroupRequest, mayConsume func([]string) bool) <-chan *kmsg.JoinGroupResponse {
	answer := make(chan *kmsg.JoinGroupResponse, 1)
	if refusal := c.checkJoin(request); refusal != nil {
		answer <- RefusedJoin(request.MemberID, refusal)
		return answer
	}
	m := newMember(peer, request)
	m.joining = answer
	if !mayConsume(m.subscribed) {
		m.refuseWaiting(kerr.GroupAuthorizationFailed)
		return answer
	}
	g := c.lock(request.Group)
	defer g.unlock()
	if refusal := g.join(peer, m, request); refusal != nil {
		m.refuseWaiting(refusal)
	}
	return answer
}

// join puts m into the group. If the client was a member already, m replaces that one.
func (g *classicGroup) join(peer Peer, m *member, request *kmsg.JoinGroupRequest) (refusal *kerr.Error) {
	var old *member
	_, wasPending := g.pending[m.ID]
	if m.ID == "" {
		old = g.static(m.InstanceID)
	} else if !wasPending || m.InstanceID != "" {
		if old, refusal = g.own(peer, m.ID, m.InstanceID); refusal != nil {
			return refusal
		}
	}
	if !g.accepts(request.ProtocolType, m, old) {
		return kerr.InconsistentGroupProtocol
	}
	members, bytes := 1, m.size()+len(g.name)+len(request.ProtocolType)
	if old != nil {
		m.InstanceID, m.Assignment = old.InstanceID, old.Assignment
		members, bytes = 0, m.size()-old.size()
	} else if wasPending {
		members = 0
	}
	if !g.hasRoom(members, bytes) {
		return kerr.GroupMaxSizeReached
	}

	g.changed = true
	if m.ID == "" {
		m.ID = strings.ToValidUTF8(fmt.Sprintf("%.200s-%s", cmp.Or(m.InstanceID, m.ClientID), rand.Text()), "")
		// The client must join again with this id. If it gives up instead, no member is left behind to hold partitions.
		if m.InstanceID == "" && request.Version >= memberIDRequiredVersion {
			g.pending[m.ID] = time.Now().Add(m.SessionTimeout)
			return kerr.MemberIDRequired
		}
	}
	delete(g.pending, m.ID)
	m.renewSession()
	g.protocolType = request.ProtocolType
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

// accepts reports whether m offers a protocol that all the others do.
func (g *classicGroup) accepts(protocolType string, m, old *member) bool {
	return len(g.members) == 0 || protocolType == g.protocolType &&
		slices.ContainsFunc(m.Protocols, func(p protocol) bool { return g.allOffer(p.Name, old) })
}

func (g *classicGroup) allOffer(name string, except *member) bool {
	for _, m := range g.members {
		if _, offered := m.metadata(name); !offered && m != except {
			return false
		}
	}
	return true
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
	g.members[m.ID], m.owesSync = m, old.owesSync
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
