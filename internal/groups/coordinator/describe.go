package coordinator

import "github.com/twmb/franz-go/pkg/kmsg"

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
func (c *Coordinator) Describe(name string) (d Description) {
	d.DescribeGroupsResponseGroup = kmsg.NewDescribeGroupsResponseGroup()
	c.with(name, func(g *classicGroup) {
		d.Group, d.State, d.ProtocolType, d.Listed, d.Topics = name, string(g.state), g.protocolType, g.isListed(), g.topics()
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
	})
	return d
}

// List describes the groups that have members or lately had, sorted by name.
func (c *Coordinator) List() (all []Description) {
	for _, name := range c.known() {
		if d := c.Describe(name); d.Listed {
			all = append(all, d)
		}
	}
	return all
}
