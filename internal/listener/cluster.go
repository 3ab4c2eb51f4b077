package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/internal/source"
)

func (c *conn) describeCluster(_ context.Context, request *kmsg.DescribeClusterRequest) kmsg.Response {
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
		response.ClusterAuthorizedOperations = c.clusterOperations()
	}
	return response
}

func (c *conn) clusterOperations() int32 {
	const everyones = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationIdempotentWrite
	if c.authorizeCreate() == nil {
		return everyones | 1<<kmsg.ACLOperationCreate
	}
	return everyones
}

func (c *conn) describeLogDirs(ctx context.Context, request *kmsg.DescribeLogDirsRequest) kmsg.Response {
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = c.server.engine.Source().Traits().Folder
	var stat unix.Statfs_t
	if unix.Statfs(dir.Dir, &stat) == nil {
		dir.TotalBytes, dir.UsableBytes = int64(stat.Blocks)*int64(stat.Bsize), int64(stat.Bavail)*int64(stat.Bsize) //nolint:unconvert // narrower on some machines
	}
	asked := map[topicPartition]bool{}
	for _, topic := range request.Topics {
		for _, partition := range topic.Partitions {
			asked[topicPartition{topic.Topic, partition}] = true
		}
	}
	for _, topic := range c.visibleTopics(ctx) {
		info := topic.Info()
		sizes := kmsg.DescribeLogDirsResponseDirTopic{Topic: info.Name}
		for number := range int32(info.Partitions) {
			if request.Topics != nil && !asked[topicPartition{info.Name, number}] {
				continue
			}
			if status, err := statusOf(ctx, topic, number); err == nil {
				sizes.Partitions = append(sizes.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: number, Size: status.Bytes})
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

type topicPartition struct {
	topic     string
	partition int32
}

func statusOf(ctx context.Context, topic *engine.Topic, number int32) (source.Status, error) {
	partition, err := topic.Partition(int(number))
	if err != nil {
		return source.Status{}, err
	}
	return partition.Status(ctx)
}
