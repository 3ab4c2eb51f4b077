package coordinator

import (
	"cmp"
	"crypto/rand"
	"fmt"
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
func (g *group) join(peer Peer, m *member, request *kmsg.JoinGroupRequest) (refusal *kerr.Error) {
	var old *member
	_, wasPending := g.pending[m.ID]
	if m.ID == "" {
		old = g.static(m.InstanceID)
	} else if !wasPending || m.InstanceID != "" {
		if old, refusal = g.own(peer, m.ID, m.InstanceID); refusal != nil {
			return refusal
		}
	}
	if old != nil && m.ID != "" && !old.isClassic() {
		return kerr.UnknownMemberID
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
		m.ID = newMemberID(cmp.Or(m.InstanceID, m.ClientID))
		// The client must join again with this id. If it gives up instead, no member is left behind to hold partitions.
		if m.InstanceID == "" && request.Version >= memberIDRequiredVersion {
			g.pending[m.ID] = time.Now().Add(m.SessionTimeout)
			return kerr.MemberIDRequired
		}
	}
	delete(g.pending, m.ID)
	m.renewSession()
	g.protocolType = request.ProtocolType
	if consumers, ok := g.rebalancer.(*consumerGroup); ok && len(g.members) == 0 {
		g.rebalancer = &classicGroup{group: g, state: empty, generation: consumers.epoch}
	}
	return g.rebalancer.admit(old, m, request)
}

func newMemberID(prefix string) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.200s-%s", prefix, rand.Text()), "")
}

// accepts reports whether m offers a protocol that all the other classic members do.
func (g *group) accepts(protocolType string, m, old *member) bool {
	return len(g.members) == 0 || protocolType == g.protocolType &&
		slices.ContainsFunc(m.Protocols, func(p protocol) bool { return g.allOffer(p.Name, old) })
}

func (g *group) allOffer(name string, except *member) bool {
	for _, m := range g.members {
		if _, offered := m.metadata(name); !offered && m != except && m.isClassic() {
			return false
		}
	}
	return true
}
