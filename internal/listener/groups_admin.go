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
)

// allCommittedTopics returns each group's topics. It leaves out offsets that cannot be read, and logs why.
func (c *conn) allCommittedTopics(ctx context.Context) map[string][]string {
	commits, err := c.server.engine.AllGroups().Commits(ctx, nil)
	c.refuse(groupPath(""), err)
	return topicsByGroup(commits)
}

func (c *conn) listGroups(ctx context.Context, request *kmsg.ListGroupsRequest) kmsg.Response {
	const groupType = "classic"
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
	}
	topics := c.allCommittedTopics(ctx)
	names := slices.Collect(maps.Keys(topics))
	for _, d := range c.server.groups.List() {
		names = append(names, d.Group)
	}
	slices.Sort(names)
	response := kmsg.NewPtrListGroupsResponse()
	for _, name := range slices.Compact(names) {
		d := c.server.groups.Describe(name)
		if passes(request.TypesFilter, groupType) && passes(request.StatesFilter, d.State) && c.authorizeGroup(ctx, d, topics[name], mayRead) == nil {
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{
				Group: name, ProtocolType: d.ProtocolType, GroupState: d.State, GroupType: groupType,
			})
		}
	}
	return response
}

func (c *conn) describeGroups(ctx context.Context, request *kmsg.DescribeGroupsRequest) kmsg.Response {
	topics := c.allCommittedTopics(ctx)
	response := kmsg.NewPtrDescribeGroupsResponse()
	for _, name := range distinct(request.Groups) {
		d := c.server.groups.Describe(name)
		described := d.DescribeGroupsResponseGroup
		if err := c.authorizeGroup(ctx, d, topics[name], mayRead); err != nil {
			described = kmsg.NewDescribeGroupsResponseGroup()
			described.Group = name
			described.ErrorCode, _ = c.refuse("", err)
		} else if !d.Listed && topics[name] == nil {
			described.State = "Dead" // as Kafka says of a group that does not exist
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

func (c *conn) deleteGroups(ctx context.Context, request *kmsg.DeleteGroupsRequest) kmsg.Response {
	topics := c.allCommittedTopics(ctx)
	response := kmsg.NewPtrDeleteGroupsResponse()
	for _, name := range distinct(request.Groups) {
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: c.deleteGroup(ctx, name, topics[name])})
	}
	return response
}

func (c *conn) deleteGroup(ctx context.Context, name string, topics []string) int16 {
	err := c.authorizeGroup(ctx, c.server.groups.Describe(name), topics, mayWrite)
	for i := 0; err == nil && i < len(topics); i++ {
		err = c.authorizeRmdir(ctx, topics[i])
	}
	if err != nil {
		return c.groupCode(name, err)
	}
	switch listed, refusal := c.server.groups.Forget(name); {
	case refusal != nil:
		return refusal.Code
	case !listed && topics == nil:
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
