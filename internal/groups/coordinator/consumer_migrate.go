package coordinator

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

// A group changes its protocol while it runs, as its consumers are restarted one by one. While any of them
// speaks KIP-848's, the coordinator assigns for all, and each classic one is told that it follows some leader.

// upgrade makes the group a consumerGroup, in which each member holds what it has been assigned.
func (g *group) upgrade() error {
	classic, isClassic := g.rebalancer.(*classicGroup)
	if !isClassic {
		return nil
	}
	members := g.sortedMembers()
	for _, m := range members {
		if _, userData := readAssignment(m.Assignment); g.protocolType != consumerType || len(userData) > 0 {
			return fault.Busy.Errorf("the group's members use the classic protocol with an assignor of their own").
				Remedy("stop them first, or set group.protocol=classic")
		}
	}
	consumers := &consumerGroup{group: g, epoch: max(classic.generation, 1), known: map[string]Topic{}}
	if !consumers.refresh(g.topics(), 0, 0) {
		return fault.OverLimit.Errorf("the group's topics have too many partitions for the consumer protocol")
	}
	g.rebalancer, g.protocolType = consumers, consumerType
	for _, m := range members {
		m.refuseWaiting(kerr.RebalanceInProgress)
		assigned, _ := readAssignment(m.Assignment)
		m.Consumer, m.Assignment, m.dueBy = &consumer{Epoch: classic.generation, Names: m.subscribed}, nil, time.Time{}
		consumers.claim(&m.Consumer.Assigned, assigned)
		for p := range m.Consumer.Assigned.all() {
			m.Consumer.Target.add(p, 0)
		}
		consumers.outdate()
	}
	// In a cooperative rebalance, a member may still be giving up what it had when it last joined.
	for _, m := range members {
		consumers.claim(&m.Consumer.Revoking, ownedPartitions(m.Protocols[0].Metadata))
	}
	return nil
}

// claim adds to a member's set those of the partitions that exist, and that nobody holds.
func (g *consumerGroup) claim(set *partitions, byTopic map[string][]int32) {
	for name, numbers := range byTopic {
		for _, number := range numbers {
			if p := (partition{g.known[name].ID, number}); 0 <= number && number < g.known[name].Partitions && !g.held.has(p) {
				g.held.add(p, 0)
				set.add(p, g.epoch)
			}
		}
	}
}

// downgradeIfAllClassic waits until the members are at one epoch, which becomes their generation. They then rebalance by their own assignor.
func (g *consumerGroup) downgradeIfAllClassic() {
	for _, m := range g.members {
		if !m.isClassic() || !g.isReconciled(m.Consumer) || !m.dueBy.IsZero() {
			return
		}
	}
	if len(g.members) == 0 {
		return
	}
	classic := &classicGroup{group: g.group, state: stable, generation: g.epoch, leader: g.sortedMembers()[0].ID}
	for _, m := range g.members {
		m.Assignment, m.Consumer = g.encodeAssignment(m), nil
	}
	g.rebalancer, classic.protocol, g.unsaved = classic, classic.chooseProtocol(), true
	classic.prepareRebalance()
}

// named joins some sets, and leaves out the partitions of a topic that has been deleted.
func (g *consumerGroup) named(sets ...partitions) map[string][]int32 {
	byTopic := map[string][]int32{}
	for name, t := range g.known {
		for _, set := range sets {
			if set[t.ID] != nil {
				byTopic[name] = slices.Sorted(slices.Values(append(byTopic[name], set.numbersIn(t.ID)...)))
			}
		}
	}
	return byTopic
}

func (g *consumerGroup) assignmentOf(m *member) map[string][]int32 {
	return g.named(m.Consumer.Assigned, m.Consumer.Revoking)
}

// encodeAssignment gives version 0, which every client reads. The later ones add nothing.
func (g *consumerGroup) encodeAssignment(m *member) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	byTopic := g.named(m.Consumer.Assigned)
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: name, Partitions: byTopic[name]})
	}
	return assignment.AppendTo(nil)
}

// admit answers at once, since nobody else need join again.
func (g *consumerGroup) admit(old, m *member, _ *kmsg.JoinGroupRequest) *kerr.Error {
	m.Consumer = &consumer{}
	if old != nil {
		m.Consumer.Epoch, m.Consumer.Target = old.Consumer.Epoch, old.Consumer.Target
		m.Consumer.Assigned, m.Consumer.Revoking = old.Consumer.Assigned, old.Consumer.Revoking
	}
	if m.Consumer.Names = m.subscribed; !g.replace(old, m) {
		return kerr.GroupMaxSizeReached
	}
	var owned partitions
	for name, numbers := range ownedPartitions(m.Protocols[0].Metadata) {
		for _, number := range numbers {
			if p := (partition{g.known[name].ID, number}); m.Consumer.holds(p) {
				owned.add(p, 0)
			}
		}
	}
	g.retarget()
	g.reconcile(m, owned.has)
	g.touch()
	m.dueBy = time.Now().Add(m.RebalanceTimeout)
	m.answerJoin(&kmsg.JoinGroupResponse{
		Generation: m.Consumer.Epoch, ProtocolType: new(consumerType), Protocol: new(m.Protocols[0].Name), MemberID: m.ID,
	})
	return nil
}

func (g *consumerGroup) sync(m *member, request *kmsg.SyncGroupRequest, answer chan *kmsg.SyncGroupResponse) *kerr.Error {
	protocol := m.Protocols[0].Name
	if request.Protocol != nil && *request.Protocol != protocol {
		return kerr.InconsistentGroupProtocol
	}
	if len(m.Consumer.Revoking) == 0 {
		m.dueBy = time.Time{}
	}
	m.renewSession()
	g.changed = true
	answer <- &kmsg.SyncGroupResponse{ProtocolType: new(consumerType), Protocol: &protocol, MemberAssignment: g.encodeAssignment(m)}
	return nil
}

// mustRejoin is true whenever a join would take the member nearer to its target.
func (g *consumerGroup) mustRejoin(m *member) bool {
	g.refresh(m.subscribed, 0, 0)
	g.retarget()
	c := m.Consumer
	if g.isReconciled(c) || c.Epoch == g.epoch && len(c.Revoking) == 0 && !c.Target.any(func(p partition) bool { return !g.held.has(p) }) {
		return false
	}
	if m.dueBy.IsZero() {
		m.dueBy, g.changed = time.Now().Add(m.RebalanceTimeout), true
	}
	return true
}
