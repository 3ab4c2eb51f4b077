package coordinator

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/source"
)

// Description is a group as DescribeGroups gives it, with what decides who may see it.
type Description struct {
	kmsg.DescribeGroupsResponseGroup
	// Type is classic or consumer.
	Type string
	// Listed is false for a group that the coordinator does not know. It may have offsets all the same.
	Listed bool
	// Topics is all that the members subscribe to, and Users has the user of each.
	Topics []string
	Users  []uint32
}

// Describe gives an unknown group the state Empty.
func (c *Coordinator) Describe(name string) Description {
	g := c.lock(name)
	defer g.unlock()
	d := Description{DescribeGroupsResponseGroup: kmsg.NewDescribeGroupsResponseGroup(), Listed: g.isListed(), Topics: g.topics()}
	d.Group, d.Type, d.State, d.ProtocolType = name, g.rebalancer.groupType(), string(g.rebalancer.currentState()), g.protocolType
	for _, m := range g.sortedMembers() {
		described := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.ID, InstanceID: nilIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: m.clientHost(),
		}
		d.Protocol, described.ProtocolMetadata, described.MemberAssignment = g.rebalancer.describe(m)
		d.Members, d.Users = append(d.Members, described), append(d.Users, m.UID)
	}
	return d
}

// clientHost is as Java prints an address, which is what brokers give.
func (m *member) clientHost() string { return "/" + m.Host }

func (g *classicGroup) describe(m *member) (protocol string, subscription, assignment []byte) {
	if g.state != stable {
		return "", nil, nil
	}
	subscription, _ = m.metadata(g.protocol)
	return g.protocol, subscription, m.Assignment
}

func (g *classicGroup) assignmentOf(m *member) (byTopic map[string][]int32) {
	if g.protocolType == consumerType {
		byTopic, _ = readAssignment(m.Assignment)
	}
	return byTopic
}

// describe is for the tools that know only DescribeGroups, to which Kafka would say that the group is dead.
func (g *consumerGroup) describe(m *member) (protocol string, subscription, assignment []byte) {
	return g.assignor, (&kmsg.ConsumerMemberMetadata{Topics: m.subscribed}).AppendTo(nil), g.encodeAssignment(m)
}

// DescribeConsumerGroup reports false unless the group is listed, and uses the consumer protocol.
func (c *Coordinator) DescribeConsumerGroup(name string) (kmsg.ConsumerGroupDescribeResponseGroup, bool) {
	locked := c.lock(name)
	defer locked.unlock()
	d := kmsg.NewConsumerGroupDescribeResponseGroup()
	g, found := locked.rebalancer.(*consumerGroup)
	if !found || !g.isListed() {
		return d, false
	}
	d.Group, d.State, d.Epoch, d.AssignmentEpoch, d.AssignorName = name, string(g.currentState()), g.epoch, g.epoch, g.assignor
	for _, m := range g.sortedMembers() {
		described := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.ID, InstanceID: nilIfEmpty(m.InstanceID), RackID: nilIfEmpty(m.Consumer.Rack), MemberEpoch: m.Consumer.Epoch,
			ClientID: m.ClientID, ClientHost: m.clientHost(), SubscribedTopics: m.Consumer.Names, SubscribedTopicRegex: new(m.Consumer.Pattern),
			Assignment: g.withIDs(g.assignmentOf(m)), TargetAssignment: g.withIDs(g.named(m.Consumer.Target)),
		}
		if m.Consumer.Away {
			described.MemberEpoch = awayEpoch
		}
		if !m.isClassic() {
			described.MemberType = 1
		}
		d.Members = append(d.Members, described)
	}
	return d, true
}

func (g *consumerGroup) withIDs(byTopic map[string][]int32) (described kmsg.Assignment) {
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		described.TopicPartitions = append(described.TopicPartitions,
			kmsg.AssignmentTopicPartition{TopicID: g.known[name].ID, Topic: name, Partitions: byTopic[name]})
	}
	return described
}

// Names implements source.MemberLister.
func (c *Coordinator) Names() []string {
	return slices.DeleteFunc(c.Known(), func(name string) bool {
		g := c.lock(name)
		defer g.unlock()
		return len(g.members) == 0
	})
}

// Members implements source.MemberLister.
func (c *Coordinator) Members(name string) source.Membership {
	g := c.lock(name)
	defer g.unlock()
	membership := source.Membership{State: string(g.rebalancer.currentState())}
	for _, m := range g.members {
		membership.Members = append(membership.Members, source.Member{
			ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.Host,
			Assignment: g.rebalancer.assignmentOf(m),
		})
	}
	return membership
}
