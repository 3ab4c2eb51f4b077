package coordinator

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/groups/coordinator/assignor"
)

// What a heartbeat has in place of the member's epoch.
const joinEpoch, leaveEpoch, awayEpoch = 0, -1, -2

// matchInterval is how long a pattern's topics are kept, since finding them takes a look at every topic.
const matchInterval = 2 * time.Second

// Matcher returns the sorted topics that a pattern matches, of those that the sender may consume.
type Matcher func(pattern string) []string

// refusal is an error with a message, which KIP-848's answers have room for.
type refusal struct {
	code *kerr.Error
	why  string
}

func checkHeartbeat(request *kmsg.ConsumerGroupHeartbeatRequest) *refusal {
	isEmpty := func(text *string) bool { return text != nil && *text == "" }
	invalid := func(why string) *refusal { return &refusal{kerr.InvalidRequest, why} }
	switch epoch := request.MemberEpoch; {
	case groups.CheckName(request.Group) != nil:
		return invalid("the group's name must be UTF-8, and not empty")
	case request.MemberID == "" && (request.Version > 0 || epoch != joinEpoch):
		return invalid("the member's id is empty")
	case isEmpty(request.InstanceID) || isEmpty(request.RackID):
		return invalid("an instance id or a rack cannot be empty")
	case epoch < awayEpoch || epoch == awayEpoch && request.InstanceID == nil:
		return invalid("the epoch is below -1, which only a static member may send")
	case epoch == joinEpoch && (request.RebalanceTimeoutMillis < 0 || request.Topics == nil || len(request.Topics) > 0):
		return invalid("a member that joins must give its rebalance timeout, and own no partitions")
	case epoch == joinEpoch && request.SubscribedTopicNames == nil && request.SubscribedTopicRegex == nil:
		return invalid("a member that joins must give topics or a pattern")
	case request.ServerAssignor != nil && assignor.ByName[*request.ServerAssignor] == nil:
		return &refusal{kerr.UnsupportedAssignor, "the assignors are uniform and range"}
	}
	return nil
}

// ConsumerHeartbeat is how a member of KIP-848 joins, leaves, and learns of its partitions. Each change is saved before it returns.
func (c *Coordinator) ConsumerHeartbeat(peer Peer, request *kmsg.ConsumerGroupHeartbeatRequest, match Matcher) *kmsg.ConsumerGroupHeartbeatResponse {
	response := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	refused := checkHeartbeat(request)
	if refused == nil {
		g := c.lock(request.Group)
		defer g.unlock()
		refused = g.consumerHeartbeat(&heartbeat{request, peer, match}, response)
	}
	if refused != nil {
		response.ErrorCode, response.ErrorMessage = refused.code.Code, new(cmp.Or(refused.why, refused.code.Description))
	}
	return response
}

type heartbeat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	peer  Peer
	match Matcher
}

// owned is nil if they have not changed since the last heartbeat.
func (h *heartbeat) owned() partitions {
	if h.Topics == nil {
		return nil
	}
	owned := partitions{}
	for _, t := range h.Topics {
		for _, number := range t.Partitions {
			owned.add(partition{t.TopicID, number}, 0)
		}
	}
	return owned
}

func (g *group) consumerHeartbeat(h *heartbeat, response *kmsg.ConsumerGroupHeartbeatResponse) *refusal {
	if h.MemberEpoch == joinEpoch {
		if err := g.upgrade(); err != nil {
			g.coordinator.opts.Report(g.name, err)
			return &refusal{kerr.GroupIDNotFound, fault.Explain(err)}
		}
	}
	consumers, ok := g.rebalancer.(*consumerGroup)
	if !ok { // Kafka would say GROUP_ID_NOT_FOUND, on which a client gives up. On this, it joins again.
		return &refusal{code: kerr.UnknownMemberID}
	}
	return consumers.heartbeat(h, response)
}

func (g *consumerGroup) heartbeat(h *heartbeat, response *kmsg.ConsumerGroupHeartbeatResponse) *refusal {
	owned := h.owned()
	old, code := g.sender(h, owned)
	if code != nil {
		return &refusal{code: code}
	}
	if h.MemberEpoch < 0 {
		g.leave(old, h.MemberEpoch)
		response.MemberID, response.MemberEpoch = &h.MemberID, h.MemberEpoch
		return nil
	}
	m := g.update(old, h)
	if m == nil {
		return &refusal{kerr.GroupMaxSizeReached, "the group has no room for the member or its topics; see topicfs's log"}
	}
	c := m.Consumer
	g.retarget()
	if owned == nil {
		g.reconcile(m, nil)
	} else {
		g.reconcile(m, owned.has)
		c.informed = owned.count() == c.Assigned.count() && !owned.any(func(p partition) bool { return !c.Assigned.has(p) })
	}
	m.renewSession()
	response.MemberID, response.MemberEpoch = new(m.ID), c.Epoch
	response.HeartbeatIntervalMillis = int32(g.coordinator.opts.ConsumerHeartbeat.Milliseconds())
	// A member that has lost its state sends all its fields. One that has only missed an answer may not know that.
	isFull := h.RebalanceTimeoutMillis >= 0 && owned != nil
	if isFull || !c.informed {
		response.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, id := range slices.SortedFunc(maps.Keys(c.Assigned), func(a, b TopicID) int { return slices.Compare(a[:], b[:]) }) {
			response.Assignment.Topics = append(response.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: id, Partitions: c.Assigned.numbersIn(id)})
		}
	}
	return nil
}

// sender returns the member that has sent a heartbeat, or whose place it takes. That is nil for a new one.
func (g *consumerGroup) sender(h *heartbeat, owned partitions) (*member, *kerr.Error) {
	instanceID := textOf(h.InstanceID)
	if h.MemberEpoch == joinEpoch && g.members[h.MemberID] == nil {
		// Unlike a classic one, a static member is not pushed aside while it runs.
		old := g.static(instanceID)
		if old != nil && !old.Consumer.Away && !old.isClassic() {
			return nil, kerr.UnreleasedInstanceID
		}
		return old, nil
	}
	m, refusal := g.own(h.peer, h.MemberID, instanceID)
	switch {
	case refusal != nil:
		return nil, refusal
	case m.isClassic():
		return nil, kerr.UnknownMemberID
	case h.MemberEpoch <= joinEpoch:
		return m, nil
	}
	c := m.Consumer
	behind := h.MemberEpoch < c.Epoch && (h.MemberEpoch < c.SeenEpoch || owned.any(func(p partition) bool { return !c.holds(p) }))
	if c.Away || h.MemberEpoch > c.Epoch || behind {
		return nil, kerr.FencedMemberEpoch
	}
	c.SeenEpoch = h.MemberEpoch
	return m, nil
}

func (g *consumerGroup) leave(m *member, epoch int32) {
	if epoch == leaveEpoch || m.InstanceID == "" {
		g.remove(m)
		return
	}
	m.Consumer.Away, m.dueBy = true, time.Time{}
	g.releaseAll(&m.Consumer.Revoking)
	m.renewSession()
	g.touch()
}

// update puts the member that a heartbeat describes in the place of old, which may be nil. It returns nil if there is no room for it.
func (g *consumerGroup) update(old *member, h *heartbeat) *member {
	m, c := &member{InstanceID: textOf(h.InstanceID)}, &consumer{}
	if old != nil {
		*m, *c = *old, *old.Consumer
	}
	m.Consumer, m.SessionTimeout = c, g.coordinator.opts.ConsumerSession
	if h.MemberEpoch == joinEpoch {
		m.setPeer(h.peer)
		m.ID, m.Protocols, m.dueBy = cmp.Or(h.MemberID, newMemberID("member")), nil, time.Time{}
		c.Away, c.Rack, c.Assignor, c.Names, c.Pattern, c.Matched = false, "", "", nil, "", nil
	}
	if h.RebalanceTimeoutMillis >= 0 {
		m.RebalanceTimeout = millis(h.RebalanceTimeoutMillis)
	}
	c.Rack, c.Assignor = cmp.Or(textOf(h.RackID), c.Rack), cmp.Or(textOf(h.ServerAssignor), c.Assignor)
	if h.SubscribedTopicNames != nil {
		c.Names = slices.Compact(slices.Sorted(slices.Values(h.SubscribedTopicNames)))
	}
	if pattern := h.SubscribedTopicRegex; pattern != nil && *pattern != c.Pattern {
		c.Pattern, c.Matched, c.matchedAt = *pattern, nil, time.Time{}
	}
	if c.Pattern != "" && time.Since(c.matchedAt) >= matchInterval {
		c.Matched, c.matchedAt = h.match(c.Pattern), time.Now()
	}
	same := old != nil && slices.Equal(c.Names, old.Consumer.Names) && slices.Equal(c.Matched, old.Consumer.Matched)
	if !same {
		m.subscribed = c.topics()
	}
	if !g.replace(old, m) {
		if !same || h.MemberEpoch == joinEpoch {
			return nil
		}
		return old // its topics have grown, and it goes on with the partitions that it has
	}
	if h.MemberEpoch == joinEpoch || !same || c.Pattern != old.Consumer.Pattern || m.RebalanceTimeout != old.RebalanceTimeout {
		g.touch()
	}
	if !same && c.Pattern != "" {
		g.shareMatches(m)
	}
	return m
}

// replace puts m in the place of old, which may be nil, unless there is no room for it.
func (g *consumerGroup) replace(old, m *member) bool {
	members, bytes := 1, m.size()+len(g.name)
	if old != nil {
		members, bytes = 0, m.size()-old.size()
	}
	if !g.refresh(m.subscribed, members, bytes) {
		return false
	}
	if old != nil {
		delete(g.members, old.ID)
	}
	g.members[m.ID], g.changed = m, g.changed || bytes != 0
	if old == nil || !slices.Equal(m.subscribed, old.subscribed) || m.Consumer.Assignor != old.Consumer.Assignor {
		g.outdate()
	}
	return true
}

// shareMatches gives what a pattern matches to the others who have it, and the same rights.
// Otherwise the first to see a new topic would get all of it, only to give most of it up.
func (g *consumerGroup) shareMatches(m *member) {
	for _, other := range g.members {
		if c := other.Consumer; c.Pattern == m.Consumer.Pattern && other.peer().isUser(m.peer()) && other.Host == m.Host &&
			!slices.Equal(c.Matched, m.Consumer.Matched) {
			updated, shared := *other, *c
			shared.Matched, shared.matchedAt = m.Consumer.Matched, m.Consumer.matchedAt
			updated.Consumer, updated.subscribed = &shared, shared.topics()
			if !g.replace(other, &updated) {
				return
			}
			g.charge(g.chargedBytes + updated.size() - other.size()) // so that the next is judged by what is left
		}
	}
}
