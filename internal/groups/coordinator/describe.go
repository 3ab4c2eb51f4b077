package coordinator

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/source"
)

// Description is a group as DescribeGroups gives it, with what decides who may see it.
type Description struct {
	kmsg.DescribeGroupsResponseGroup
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
	d.Group, d.State, d.ProtocolType = name, string(g.state), g.protocolType
	for _, m := range g.sortedMembers() {
		// Brokers give a host as Java prints an address.
		described := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.ID, InstanceID: nilIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: "/" + m.Host,
		}
		if g.state == stable {
			d.Protocol, described.MemberAssignment = g.protocol, m.Assignment
			described.ProtocolMetadata, _ = m.metadata(g.protocol)
		}
		d.Members, d.Users = append(d.Members, described), append(d.Users, m.UID)
	}
	return d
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
	membership := source.Membership{State: string(g.state)}
	for _, m := range g.members {
		membership.Members = append(membership.Members, source.Member{
			ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.Host,
			Assignment: assignedTopics(g.protocolType, m.Assignment),
		})
	}
	return membership
}
