package listener

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

// partitionAnswerBytes is what a partition adds to an answer, until it has been sent.
const partitionAnswerBytes = 200

func (c *conn) metadata(ctx context.Context, request *kmsg.MetadataRequest) kmsg.Response {
	response := kmsg.NewPtrMetadataResponse()
	host, port := c.advertised()
	response.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: host, Port: port}}
	response.ClusterID, response.ControllerID = &c.server.clusterID, nodeID
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = c.clusterOperations()
	}
	describe := func(topic *engine.Topic) {
		if !c.charge.add(ctx, 1, partitionAnswerBytes*topic.Info().Partitions) {
			return
		}
		described := c.server.describeTopic(topic)
		if request.IncludeTopicAuthorizedOperations {
			described.AuthorizedOperations = c.topicOperations(topic)
		}
		response.Topics = append(response.Topics, described)
	}
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for _, topic := range c.visibleTopics(ctx) {
			describe(topic)
		}
		return response
	}
	create := c.server.settings.AutoCreateTopics && (request.Version < 4 || request.AllowAutoTopicCreation)
	byID := c.topicsByID(ctx)
	seen := map[*engine.Topic]bool{} // by name and by id
	for asked := range eachOnce(request.Topics, func(t kmsg.MetadataRequestTopic) topicRef { return topicRef{valueOf(t.Topic), t.TopicID} }) {
		var topic *engine.Topic
		var err error
		if asked.Topic == nil || asked.TopicID != [16]byte{} {
			topic, err = byID(asked.TopicID)
		} else {
			topic, err = c.findOrCreate(ctx, *asked.Topic, create)
		}
		if err != nil {
			failed := kmsg.NewMetadataResponseTopic()
			failed.Topic, failed.TopicID = asked.Topic, asked.TopicID
			failed.ErrorCode, _ = c.refuse(valueOf(asked.Topic), err)
			response.Topics = append(response.Topics, failed)
		} else if !seen[topic] {
			seen[topic] = true
			describe(topic)
		}
	}
	return response
}

// topicRef is how a request names a topic.
type topicRef struct {
	name string
	id   [16]byte
}

func valueOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func (s *Server) describeTopic(topic *engine.Topic) kmsg.MetadataResponseTopic {
	info, replicas := topic.Info(), []int32{nodeID}
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID = new(info.Name), info.ID
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, info.Partitions)
	for i := range described.Partitions {
		described.Partitions[i] = kmsg.MetadataResponseTopicPartition{
			Partition: int32(i), Leader: nodeID, LeaderEpoch: s.leaderEpoch, Replicas: replicas, ISR: replicas,
		}
	}
	return described
}

// checkTopicName spares a client from waiting for a topic that there can never be.
func (c *conn) checkTopicName(name string) error {
	return invalidAs(kerr.InvalidTopicException, source.CheckTopicName(name))
}

// findOrCreate makes a topic on its first use, if create says so.
func (c *conn) findOrCreate(ctx context.Context, name string, create bool) (*engine.Topic, error) {
	if err := c.checkTopicName(name); err != nil {
		return nil, err
	}
	topic, err := c.topic(ctx, name, toDescribe)
	if !create || !errors.Is(err, fault.NotFound) || settings.IsInternalTopic(name) {
		return topic, err
	}
	if err := c.authorizeCreate(); err != nil {
		return nil, err
	}
	if err := c.server.engine.CreateTopic(ctx, name, c.newTopicAccess()); err != nil && !errors.Is(err, fault.Exists) {
		return nil, invalidAs(kerr.InvalidTopicException, err)
	}
	return c.topic(ctx, name, toDescribe)
}

// visibleTopics leaves out the topics that are damaged, and those that the client's user may not enter.
func (c *conn) visibleTopics(ctx context.Context) (topics []*engine.Topic) {
	names, _ := c.server.engine.Topics(ctx) // a data folder's writer lists them from memory
	for _, name := range names {
		if topic, err := c.topic(ctx, name, toDescribe); err == nil {
			topics = append(topics, topic)
		}
	}
	return topics
}

// topicsByID returns a lookup for one request, which lists the topics only if it is used.
func (c *conn) topicsByID(ctx context.Context) func(id [16]byte) (*engine.Topic, error) {
	var topics map[[16]byte]*engine.Topic
	return func(id [16]byte) (*engine.Topic, error) {
		if topics == nil {
			topics = map[[16]byte]*engine.Topic{}
			for _, topic := range c.visibleTopics(ctx) {
				topics[topic.Info().ID] = topic
			}
		}
		if topic := topics[id]; topic != nil {
			return topic, nil
		}
		return nil, withCode(kerr.UnknownTopicID, fault.NotFound.Errorf("no topic has the id %x", id))
	}
}

// topicOperations gives what the client's user may do, as a set of bits by Kafka's ACL operations.
func (c *conn) topicOperations(topic *engine.Topic) (operations int32) {
	for operation, refusal := range map[kmsg.ACLOperation]error{
		kmsg.ACLOperationDescribe:        c.authorize(topic, toDescribe),
		kmsg.ACLOperationRead:            c.authorize(topic, toRead),
		kmsg.ACLOperationWrite:           c.authorize(topic, toAppend),
		kmsg.ACLOperationAlter:           c.authorize(topic, toGrow),
		kmsg.ACLOperationDescribeConfigs: c.authorize(topic, toDescribeConfig),
		kmsg.ACLOperationAlterConfigs:    c.authorize(topic, toAlterConfig),
		kmsg.ACLOperationCreate:          c.authorizeCreate(),
		kmsg.ACLOperationDelete:          c.authorizeDelete(topic),
	} {
		if refusal == nil {
			operations |= 1 << operation
		}
	}
	return operations
}
