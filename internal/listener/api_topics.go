package listener

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

type newTopic = kmsg.CreateTopicsRequestTopic

// brokersDefault stands for a number of partitions or replicas that the client leaves open.
const brokersDefault = -1

func (c *conn) createTopics(ctx context.Context, request *kmsg.CreateTopicsRequest) kmsg.Response {
	response := kmsg.NewPtrCreateTopicsResponse()
	// The answer lists each topic's settings. It is charged first, so that no topic is made and then left without an answer.
	if !c.charge.add(ctx, 0, len(request.Topics)*len(c.server.settings.TopicEntries(nil))*settingAnswerBytes) {
		return nil
	}
	for asked, err := range eachOnce(request.Topics, func(t newTopic) string { return t.Topic }) {
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic = asked.Topic
		if err == nil {
			err = c.createTopic(ctx, asked, request.ValidateOnly, &answer)
		}
		answer.ErrorCode, answer.ErrorMessage = c.refuse(asked.Topic, err)
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (c *conn) createTopic(ctx context.Context, asked newTopic, validateOnly bool, answer *kmsg.CreateTopicsResponseTopic) error {
	if err := c.authorize(ctx, toCreate, named(asked.Topic)); err != nil {
		return err
	}
	if settings.IsInternalTopic(asked.Topic) {
		return fault.Invalid.Errorf("the name %s is Kafka's own", asked.Topic).Remedy("choose another")
	}
	if err := source.CheckNewTopic(ctx, c.server.store, asked.Topic); err != nil {
		return invalidAs(kerr.InvalidTopicException, err)
	}
	partitions, err := c.server.partitionCount(asked)
	if err != nil {
		return err
	}
	config := map[string]string{}
	for _, entry := range asked.Configs {
		if err := setConfig(config, entry.Name, entry.Value); err != nil {
			return err
		}
	}
	if _, err := c.server.settings.Topic(config); err != nil {
		return withCode(kerr.InvalidConfig, err)
	}
	if !validateOnly {
		answer.TopicID, err = c.server.store.CreateConfigured(asked.Topic, c.principal.newTopicAccess(), partitions, config)
		if err != nil {
			return invalidAs(kerr.InvalidPartitions, err)
		}
	}
	if denied := c.authorize(ctx, toReadNewConfig, named(asked.Topic)); denied != nil {
		answer.ConfigErrorCode = codeOf(denied)
		return nil
	}
	answer.NumPartitions, answer.ReplicationFactor = int32(partitions), 1
	for _, entry := range c.server.topicConfigs(c.server.settings.TopicEntries(config)) {
		described := kmsg.CreateTopicsResponseTopicConfig{Name: entry.Name, Value: entry.Value, Source: int8(entry.Source)}
		answer.Configs = append(answer.Configs, described)
	}
	return nil
}

// partitionCount returns how many partitions a new topic is to have, if one broker can hold it.
func (s *Server) partitionCount(asked newTopic) (int, error) {
	count := int(asked.NumPartitions)
	switch {
	case len(asked.ReplicaAssignment) > 0:
		if count != brokersDefault || asked.ReplicationFactor != brokersDefault {
			return 0, fault.Invalid.Errorf("a replica assignment leaves no room for a number of partitions or replicas")
		}
		count = len(asked.ReplicaAssignment)
		seen := make([]bool, count)
		for _, assigned := range asked.ReplicaAssignment {
			if p := int(assigned.Partition); p < 0 || p >= count || seen[p] || !isOnlyBroker(assigned.Replicas) {
				return 0, errAssignment
			}
			seen[assigned.Partition] = true
		}
	case asked.ReplicationFactor != 1 && asked.ReplicationFactor != brokersDefault:
		return 0, withCode(kerr.InvalidReplicationFactor,
			fault.Invalid.Errorf("a replication factor of %d cannot be met by one broker", asked.ReplicationFactor).Remedy("ask for 1"))
	case count == brokersDefault:
		count = s.settings.NumPartitions
	}
	if count < 1 || count > settings.MaxPartitions {
		return 0, errInvalid(kerr.InvalidPartitions, "a topic has 1 to %d partitions, not %d", settings.MaxPartitions, count)
	}
	return count, nil
}

func isOnlyBroker(replicas []int32) bool { return slices.Equal(replicas, []int32{nodeID}) }

var errAssignment = errInvalid(kerr.InvalidReplicaAssignment, "each new partition must be assigned once, to broker %d alone", nodeID)

func (c *conn) deleteTopics(ctx context.Context, request *kmsg.DeleteTopicsRequest) kmsg.Response {
	for _, name := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	response, byID := kmsg.NewPtrDeleteTopicsResponse(), c.topicsByID(ctx)
	refOf := func(t kmsg.DeleteTopicsRequestTopic) topicRef { return topicRef{valueOf(t.Topic), t.TopicID} }
	for asked, err := range eachOnce(request.Topics, refOf) {
		answer := kmsg.DeleteTopicsResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		var topic *engine.Topic
		switch hasID := asked.TopicID != ([16]byte{}); {
		case err != nil:
		case hasID == (asked.Topic != nil):
			err = errInvalid(kerr.InvalidRequest, "a topic is deleted either by its name or by its id")
		case hasID:
			if topic, err = byID(asked.TopicID); err == nil {
				err = c.authorize(ctx, toDelete, resource{name: topic.Info().Name, topic: topic})
			}
		default:
			topic, err = c.topic(ctx, *asked.Topic, toDelete)
		}
		if err == nil {
			answer.Topic, answer.TopicID = new(topic.Info().Name), topic.Info().ID
			err = topic.DeleterNamed(c.principal.String()).Delete(ctx)
		}
		if errors.Is(err, fault.NotPermitted) {
			err = withCode(kerr.TopicDeletionDisabled, err)
		}
		answer.ErrorCode, answer.ErrorMessage = c.refuse(valueOf(answer.Topic), err)
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (c *conn) createPartitions(ctx context.Context, request *kmsg.CreatePartitionsRequest) kmsg.Response {
	response := kmsg.NewPtrCreatePartitionsResponse()
	for asked, err := range eachOnce(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }) {
		if err == nil {
			err = invalidAs(kerr.InvalidPartitions, c.grow(ctx, asked, request.ValidateOnly))
		}
		answer := kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic}
		answer.ErrorCode, answer.ErrorMessage = c.refuse(asked.Topic, err)
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (c *conn) grow(ctx context.Context, asked kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	topic, err := c.topic(ctx, asked.Topic, toGrow)
	if err != nil {
		return err
	}
	count, has := int(asked.Count), topic.Info().Partitions
	elsewhere := func(a kmsg.CreatePartitionsRequestTopicAssignment) bool { return !isOnlyBroker(a.Replicas) }
	switch {
	case count <= has || count > settings.MaxPartitions:
		return fault.Invalid.Errorf("%s has %d partitions, so it can grow to between %d and %d, not %d",
			asked.Topic, has, has+1, settings.MaxPartitions, count)
	case len(asked.Assignment) > 0 && (len(asked.Assignment) != count-has || slices.ContainsFunc(asked.Assignment, elsewhere)):
		return errAssignment
	case validateOnly:
		return nil
	}
	return topic.Grow(ctx, count)
}
