package listener

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/source"
)

func (c *conn) listGroups(ctx context.Context, request *kmsg.ListGroupsRequest) kmsg.Response {
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
	}
	committed := c.committedTopics(ctx, nil)
	names := slices.AppendSeq(c.server.coordinator.Known(), maps.Keys(committed))
	slices.Sort(names)
	response := kmsg.NewPtrListGroupsResponse()
	for _, name := range slices.Compact(names) {
		g := group{Description: c.server.coordinator.Describe(name), committed: committed[name]}
		wanted := g.exists() && passes(request.TypesFilter, g.Type) && passes(request.StatesFilter, g.State)
		if !wanted || c.authorize(ctx, toListGroup, g.asResource()) != nil {
			continue
		}
		if !c.charge.add(ctx, 1, 2*(len(name)+len(g.ProtocolType))) {
			return nil
		}
		response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{
			Group: name, ProtocolType: g.ProtocolType, GroupState: g.State, GroupType: g.Type,
		})
	}
	return response
}

func (c *conn) describeGroups(ctx context.Context, request *kmsg.DescribeGroupsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeGroupsResponse()
	for _, name := range distinct(request.Groups) {
		g := c.group(ctx, name)
		described := g.DescribeGroupsResponseGroup
		if !g.exists() {
			described.State = "Dead" // as Kafka says of such a group
		}
		if err := c.authorize(ctx, toDescribeGroup, g.asResource()); err != nil {
			described = kmsg.NewDescribeGroupsResponseGroup()
			described.Group = name
			described.ErrorCode, _ = c.refuse("", err)
		} else if request.IncludeAuthorizedOperations {
			described.AuthorizedOperations = c.operations(ctx, groupActions, g.asResource())
		}
		bytes := 0
		for _, m := range described.Members {
			bytes += len(m.MemberID) + len(m.ClientID) + len(m.ProtocolMetadata) + len(m.MemberAssignment)
		}
		if !c.charge.add(ctx, 1+len(described.Members), 2*bytes) {
			return nil
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

func (c *conn) deleteGroups(ctx context.Context, request *kmsg.DeleteGroupsRequest) kmsg.Response {
	response := kmsg.NewPtrDeleteGroupsResponse()
	for _, name := range distinct(request.Groups) {
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: c.deleteGroup(ctx, name)})
	}
	return response
}

func (c *conn) deleteGroup(ctx context.Context, name string) int16 {
	g := c.group(ctx, name)
	if err := c.authorize(ctx, toDeleteGroup, g.asResource()); err != nil {
		return c.groupCode(name, err)
	}
	if !g.exists() {
		return kerr.GroupIDNotFound.Code
	}
	if refusal := c.server.coordinator.Forget(name); refusal != nil {
		return refusal.Code
	}
	for _, topicName := range g.committed {
		topic, err := c.server.engine.Topic(ctx, topicName)
		if err == nil {
			err = topic.DeleteGroup(ctx, name)
		}
		if source.UnlessGone(err) != nil {
			return c.groupCode(name, err)
		}
	}
	return 0
}
