package listener

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups/coordinator"
)

// These are the two requests of KIP-848.

func (c *conn) consumerGroupHeartbeat(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	if err := c.checkSubscription(ctx, request); err != nil {
		response := kmsg.NewPtrConsumerGroupHeartbeatResponse()
		response.ErrorCode, response.ErrorMessage = c.refuse("", err)
		return response
	}
	response := c.server.coordinator.ConsumerHeartbeat(c.asPeer(), request, func(pattern string) []string {
		return c.topicsMatching(ctx, pattern, toSubscribe(request.Group))
	})
	if assignment := response.Assignment; assignment != nil {
		c.charge.add(ctx, len(assignment.Topics), 0) // if that fails, the member gets it with its next heartbeat
	}
	return response
}

// checkSubscription asks about the group's topics only when the member joins, or changes what it subscribes to.
func (c *conn) checkSubscription(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest) error {
	if request.SubscribedTopicNames == nil && request.SubscribedTopicRegex == nil {
		return c.authorize(ctx, toUseGroup, named(request.Group))
	}
	if err := c.authorizeJoin(ctx, request.Group, request.SubscribedTopicNames); err != nil {
		return err
	}
	for _, name := range request.SubscribedTopicNames {
		if _, err := c.topic(ctx, name, toSubscribe(request.Group)); errors.Is(err, fault.Denied) {
			return err
		}
	}
	_, err := compilePattern(valueOf(request.SubscribedTopicRegex))
	return err
}

func (c *conn) topicsMatching(ctx context.Context, pattern string, act action) []string {
	matcher, err := compilePattern(pattern)
	if err != nil { // it was checked when the member sent it
		return nil
	}
	names, _ := c.server.engine.Topics(ctx) // a data folder's writer lists them from memory
	return slices.DeleteFunc(names, func(name string) bool {
		if !matcher.MatchString(name) {
			return true
		}
		_, err := c.topic(ctx, name, act)
		return err != nil
	})
}

// findTopic is coordinator.Options.FindTopic. One that is damaged cannot be read either, so it counts as missing.
func (s *Server) findTopic(name string) (coordinator.Topic, bool) {
	topic, err := s.engine.Topic(s.life, name)
	if err != nil {
		return coordinator.Topic{}, false
	}
	info := topic.Info()
	return coordinator.Topic{ID: info.ID, Partitions: int32(info.Partitions)}, true
}

func (c *conn) consumerGroupDescribe(ctx context.Context, request *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	response := kmsg.NewPtrConsumerGroupDescribeResponse()
	for _, name := range distinct(request.Groups) {
		described, err := c.describeConsumerGroup(ctx, name)
		if err != nil {
			described = kmsg.NewConsumerGroupDescribeResponseGroup()
			described.Group, described.ErrorCode, described.ErrorMessage = name, codeOf(err), new(err.Error())
		} else if request.IncludeAuthorizedOperations {
			described.AuthorizedOperations = c.operations(ctx, groupActions, named(name))
		}
		if errors.Is(err, fault.Denied) {
			described.ErrorCode, described.ErrorMessage = c.refuse("", err)
		}
		entries, bytes := 1+len(described.Members), 0
		for _, m := range described.Members {
			bytes += len(m.MemberID) + len(m.ClientID) + len(valueOf(m.InstanceID)) + len(valueOf(m.RackID)) + len(valueOf(m.SubscribedTopicRegex))
			for _, topic := range m.SubscribedTopics {
				bytes += len(topic)
			}
			for _, topic := range slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions) {
				entries, bytes = entries+1, bytes+4*len(topic.Partitions)
			}
		}
		if !c.charge.add(ctx, entries, 2*bytes) {
			return nil
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

// describeConsumerGroup says that a classic group is not found, on which a client asks DescribeGroups.
func (c *conn) describeConsumerGroup(ctx context.Context, name string) (described kmsg.ConsumerGroupDescribeResponseGroup, err error) {
	if err := c.authorize(ctx, toDescribeGroup, named(name)); err != nil {
		return described, err
	}
	described, found := c.server.coordinator.DescribeConsumerGroup(name)
	if !found {
		return described, errInvalid(kerr.GroupIDNotFound, "no group of that name uses the consumer protocol")
	}
	for _, m := range described.Members {
		for _, assigned := range slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions) {
			if _, err := c.topic(ctx, assigned.Topic, toDescribe); errors.Is(err, fault.Denied) {
				return described, fault.Denied.Errorf("the group has a topic that %s may not describe", c.principal)
			}
		}
	}
	return described, nil
}
