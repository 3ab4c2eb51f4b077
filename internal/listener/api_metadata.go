package listener

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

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
		response.AuthorizedOperations = c.clusterOperations(ctx)
	}
	describe := func(topic *engine.Topic) {
		if !c.charge.add(ctx, 1, partitionAnswerBytes*topic.Info().Partitions) {
			return
		}
		described := c.server.describeTopic(topic)
		if request.IncludeTopicAuthorizedOperations {
			described.AuthorizedOperations = c.operations(ctx, topicActions, resource{name: topic.Info().Name, topic: topic})
		}
		response.Topics = append(response.Topics, described)
	}
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for _, topic := range c.visibleTopics(ctx, toDescribe) {
			describe(topic)
		}
		return response
	}
	create := c.server.settings.AutoCreateTopics && (request.Version < 4 || request.AllowAutoTopicCreation)
	byID := c.topicsByID(ctx)
	seen := map[*engine.Topic]bool{} // since a request may name a topic both by its name and by its id
	refOf := func(t kmsg.MetadataRequestTopic) topicRef { return topicRef{valueOf(t.Topic), t.TopicID} }
	for asked := range eachOnce(request.Topics, refOf) {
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

// checkTopicName refuses a name that no topic can have. Told only that the topic is unknown, a client would wait for it.
func checkTopicName(name string) error {
	return invalidAs(kerr.InvalidTopicException, source.CheckTopicName(name))
}

// findOrCreate makes a topic on its first use, if create says so.
func (c *conn) findOrCreate(ctx context.Context, name string, create bool) (*engine.Topic, error) {
	if err := checkTopicName(name); err != nil {
		return nil, err
	}
	topic, err := c.topic(ctx, name, toDescribe)
	if !create || !errors.Is(err, fault.NotFound) || settings.IsInternalTopic(name) {
		return topic, err
	}
	if err := c.authorize(ctx, toCreate, named(name)); err != nil {
		return nil, err
	}
	if err := c.server.engine.CreateTopic(ctx, name, c.principal.newTopicAccess()); err != nil && !errors.Is(err, fault.Exists) {
		return nil, invalidAs(kerr.InvalidTopicException, err)
	}
	return c.topic(ctx, name, toDescribe)
}

func (c *conn) describeCluster(ctx context.Context, request *kmsg.DescribeClusterRequest) kmsg.Response {
	const brokerEndpoints, controllerEndpoints = 1, 2
	response := kmsg.NewPtrDescribeClusterResponse()
	if request.EndpointType != brokerEndpoints {
		response.ErrorCode, response.ErrorMessage = kerr.MismatchedEndpointType.Code, new("topicfs is a broker, and has no controller")
		if request.EndpointType != controllerEndpoints {
			response.ErrorCode = kerr.UnsupportedEndpointType.Code
		}
		return response
	}
	host, port := c.advertised()
	response.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: nodeID, Host: host, Port: port}}
	response.ClusterID, response.ControllerID = c.server.clusterID, nodeID
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = c.clusterOperations(ctx)
	}
	return response
}

// describeLogDirs takes no list of topics to mean all.
func (c *conn) describeLogDirs(ctx context.Context, request *kmsg.DescribeLogDirsRequest) kmsg.Response {
	if code, _ := c.refuse("", c.authorize(ctx, toDescribeCluster, theCluster)); code != 0 {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: code}
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = c.server.store.Traits().Folder
	var stat unix.Statfs_t
	if unix.Statfs(dir.Dir, &stat) == nil {
		block := int64(stat.Bsize) //nolint:unconvert // narrower on some machines
		dir.TotalBytes, dir.UsableBytes = int64(stat.Blocks)*block, int64(stat.Bavail)*block
	}
	asked := map[string][]int32{}
	for _, topic := range request.Topics {
		asked[topic.Topic] = append(asked[topic.Topic], topic.Partitions...)
	}
	for _, topic := range c.visibleTopics(ctx, toSeeSize) {
		sizes := kmsg.DescribeLogDirsResponseDirTopic{Topic: topic.Info().Name}
		slices.Sort(asked[sizes.Topic])
		for number := range int32(topic.Info().Partitions) {
			_, isAsked := slices.BinarySearch(asked[sizes.Topic], number)
			partition, err := topic.Partition(int(number))
			if err != nil || request.Topics != nil && !isAsked {
				continue
			}
			if status, err := partition.Status(ctx); err == nil {
				size := kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: number, Size: status.Bytes}
				sizes.Partitions = append(sizes.Partitions, size)
			}
		}
		if sizes.Partitions != nil {
			if !c.charge.add(ctx, 1, partitionAnswerBytes*len(sizes.Partitions)) {
				return nil
			}
			dir.Topics = append(dir.Topics, sizes)
		}
	}
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}
