package listener

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/groups/coordinator"
)

// topicsOfGroups returns the topics of the named groups, or of all if names is nil. It leaves out
// offsets that cannot be read, and logs why.
func (c *conn) topicsOfGroups(ctx context.Context, names []string) map[string][]string {
	commits, err := groups.Of(c.server.engine.Source()).Commits(ctx, names)
	c.refuse(groupPath(""), err)
	return topicsByGroup(commits)
}

func (c *conn) listGroups(ctx context.Context, request *kmsg.ListGroupsRequest) kmsg.Response {
	const groupType = "classic"
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
	}
	topics := c.topicsOfGroups(ctx, nil)
	names := slices.AppendSeq(c.server.groups.Known(), maps.Keys(topics))
	slices.Sort(names)
	response := kmsg.NewPtrListGroupsResponse()
	for _, name := range slices.Compact(names) {
		d := c.server.groups.Describe(name)
		if (d.Listed || topics[name] != nil) && passes(request.TypesFilter, groupType) && passes(request.StatesFilter, d.State) && c.authorizeGroup(ctx, d, topics[name], mayRead) == nil {
			if !c.charge.add(ctx, 1, 2*(len(name)+len(d.ProtocolType))) {
				return nil
			}
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{
				Group: name, ProtocolType: d.ProtocolType, GroupState: d.State, GroupType: groupType,
			})
		}
	}
	return response
}

func (c *conn) describeGroups(ctx context.Context, request *kmsg.DescribeGroupsRequest) kmsg.Response {
	names := distinct(request.Groups)
	topics := c.topicsOfGroups(ctx, names)
	response := kmsg.NewPtrDescribeGroupsResponse()
	for _, name := range names {
		d := c.server.groups.Describe(name)
		described := d.DescribeGroupsResponseGroup
		if err := c.authorizeGroup(ctx, d, topics[name], mayRead); err != nil {
			described = kmsg.NewDescribeGroupsResponseGroup()
			described.Group = name
			described.ErrorCode, _ = c.refuse("", err)
		} else if !d.Listed && topics[name] == nil {
			described.State = "Dead" // as Kafka says of a group that does not exist
		}
		if request.IncludeAuthorizedOperations && described.ErrorCode == 0 {
			described.AuthorizedOperations = c.groupOperations(ctx, d, topics[name])
		}
		if !c.charge.add(ctx, 1+len(described.Members), 2*membersBytes(described.Members)) {
			return nil
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

func membersBytes(members []kmsg.DescribeGroupsResponseGroupMember) (bytes int) {
	for _, m := range members {
		bytes += len(m.MemberID) + len(m.ClientID) + len(m.ProtocolMetadata) + len(m.MemberAssignment)
	}
	return bytes
}

// groupOperations gives what a user who may describe a group may do with it, as a set of bits by
// Kafka's ACL operations. Kafka's Read is the right to join and commit.
func (c *conn) groupOperations(ctx context.Context, d coordinator.Description, topics []string) int32 {
	operations := int32(1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs)
	if c.authorizeGroup(ctx, d, topics, mayWrite) == nil {
		operations |= 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationAlterConfigs
	}
	if c.authorizeDeleteGroup(ctx, d, topics) == nil {
		operations |= 1 << kmsg.ACLOperationDelete
	}
	return operations
}

func (c *conn) deleteGroups(ctx context.Context, request *kmsg.DeleteGroupsRequest) kmsg.Response {
	names := distinct(request.Groups)
	topics := c.topicsOfGroups(ctx, names)
	response := kmsg.NewPtrDeleteGroupsResponse()
	for _, name := range names {
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: c.deleteGroup(ctx, name, topics[name])})
	}
	return response
}

func (c *conn) authorizeDeleteGroup(ctx context.Context, d coordinator.Description, topics []string) error {
	err := c.authorizeGroup(ctx, d, topics, mayWrite)
	for i := 0; err == nil && i < len(topics); i++ {
		err = c.authorizeRmdir(ctx, topics[i])
	}
	return err
}

func (c *conn) deleteGroup(ctx context.Context, name string, topics []string) int16 {
	d := c.server.groups.Describe(name)
	if err := c.authorizeDeleteGroup(ctx, d, topics); err != nil {
		return c.groupCode(name, err)
	}
	switch refusal := c.server.groups.Forget(name); {
	case refusal != nil:
		return refusal.Code
	case !d.Listed && topics == nil:
		return kerr.GroupIDNotFound.Code
	}
	for _, topicName := range topics {
		topic, err := c.server.engine.Topic(ctx, topicName)
		if err == nil {
			err = topic.DeleteGroup(ctx, name)
		}
		if err != nil && !errors.Is(err, fault.NotFound) && !errors.Is(err, fault.Stale) {
			return c.groupCode(name, err)
		}
	}
	return 0
}

// authorizeRmdir is the right to remove a group from a topic, which its own owner and mode do not give.
func (c *conn) authorizeRmdir(ctx context.Context, topic string) error {
	if _, err := c.topic(ctx, topic, action{"delete groups of", "", mayWrite}); errors.Is(err, fault.Denied) {
		return withCode(kerr.GroupAuthorizationFailed, err)
	}
	return nil
}

// groupCode is refuse with the codes that clients expect of a coordinator.
func (c *conn) groupCode(name string, err error) int16 {
	switch {
	case errors.Is(err, fault.Closed):
		return kerr.NotCoordinator.Code
	case errors.Is(err, fault.Busy):
		return kerr.NonEmptyGroup.Code
	}
	code, _ := c.refuse(groupPath(name), err)
	if code == kerr.KafkaStorageError.Code {
		return kerr.UnknownServerError.Code
	}
	return code
}
