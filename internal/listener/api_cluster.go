package listener

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Tools ask these of any cluster. The answers are those of one node that leads all, and has nowhere to move a partition.

// features is what makes a client use the protocols of KIP-848 and KIP-890.
var features = []kmsg.ApiVersionsResponseFinalizedFeature{
	{Name: "group.version", MinVersionLevel: 1, MaxVersionLevel: 1},
	{Name: "transaction.version", MinVersionLevel: 2, MaxVersionLevel: 2},
}

// updateFeatures accepts the level that a feature has already, which is 0 for one that topicfs lacks.
func (c *conn) updateFeatures(ctx context.Context, request *kmsg.UpdateFeaturesRequest) kmsg.Response {
	response := kmsg.NewPtrUpdateFeaturesResponse()
	err := c.authorize(ctx, toAlterCluster, theCluster)
	for _, asked := range request.FeatureUpdates {
		var level int16
		if i := slices.IndexFunc(features, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return f.Name == asked.Feature }); i >= 0 {
			level = features[i].MaxVersionLevel
		}
		if err == nil && asked.MaxVersionLevel != level {
			err = errInvalid(kerr.InvalidUpdateVersion, "the feature %.100q has the level %d in topicfs, and cannot be changed", asked.Feature, level)
		}
		response.Results = append(response.Results, kmsg.UpdateFeaturesResponseResult{Feature: asked.Feature})
	}
	if response.ErrorCode, response.ErrorMessage = c.refuse("", err); err != nil {
		response.Results = nil
	}
	return response
}

// describeQuorum shows one voter, which leads. Its log is empty, since a data folder keeps its metadata in files.
func (c *conn) describeQuorum(ctx context.Context, request *kmsg.DescribeQuorumRequest) kmsg.Response {
	const metadataTopic = "__cluster_metadata"
	response := kmsg.NewPtrDescribeQuorumResponse()
	if response.ErrorCode, response.ErrorMessage = c.refuse("", c.authorize(ctx, toDescribeCluster, theCluster)); response.ErrorCode != 0 {
		return response
	}
	now := c.server.engine.Options().Now().UnixMilli()
	for _, asked := range request.Topics {
		answered := kmsg.DescribeQuorumResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			answer := kmsg.DescribeQuorumResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.UnknownTopicOrPartition.Code}
			if asked.Topic == metadataTopic && p.Partition == 0 {
				answer.ErrorCode, answer.LeaderID, answer.LeaderEpoch = 0, nodeID, c.server.leaderEpoch
				answer.CurrentVoters = []kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
					{ReplicaID: nodeID, LastFetchTimestamp: now, LastCaughtUpTimestamp: now},
				}
			}
			answered.Partitions = append(answered.Partitions, answer)
		}
		response.Topics = append(response.Topics, answered)
	}
	host, port := c.advertised()
	response.Nodes = []kmsg.DescribeQuorumResponseNode{{
		NodeID: nodeID, Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: string(c.endpoint.Protocol), Host: host, Port: uint16(port)}},
	}}
	return response
}

func (c *conn) listReassignments(ctx context.Context, _ *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	response.ErrorCode, response.ErrorMessage = c.refuse("", c.authorize(ctx, toDescribeCluster, theCluster))
	return response
}

// reassign accepts an assignment to the one broker, which is complete at once.
func (c *conn) reassign(ctx context.Context, request *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	response.AllowReplicationFactorChange = request.AllowReplicationFactorChange
	if response.ErrorCode, response.ErrorMessage = c.refuse("", c.authorize(ctx, toAlterCluster, theCluster)); response.ErrorCode != 0 {
		return response
	}
	for _, asked := range request.Topics {
		topic, answered := c.partitionsOf(ctx, asked.Topic, toAlterCluster), kmsg.AlterPartitionAssignmentsResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			_, err := topic.log(p.Partition, noEpoch)
			switch {
			case err != nil:
			case p.Replicas == nil:
				err = errInvalid(kerr.NoReassignmentInProgress, "there is no reassignment to cancel")
			case !isOnlyBroker(p.Replicas):
				err = errInvalid(kerr.InvalidReplicaAssignment, "topicfs is broker %d, and there is no other", nodeID)
			}
			answer := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			if answer.ErrorCode, answer.ErrorMessage = c.refuse(asked.Topic, err); !c.charge.add(ctx, 0, 2*len(valueOf(answer.ErrorMessage))) {
				return nil
			}
			answered.Partitions = append(answered.Partitions, answer)
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

// electLeaders lists nothing when it is asked about all partitions, as Kafka does for those that need no election.
func (c *conn) electLeaders(ctx context.Context, request *kmsg.ElectLeadersRequest) kmsg.Response {
	response := kmsg.NewPtrElectLeadersResponse()
	response.ErrorCode, _ = c.refuse("", c.authorize(ctx, toAlterCluster, theCluster))
	for _, asked := range request.Topics {
		topic, answered := c.partitionsOf(ctx, asked.Topic, toAlterCluster), kmsg.ElectLeadersResponseTopic{Topic: asked.Topic}
		for _, number := range asked.Partitions {
			_, err := topic.log(number, noEpoch)
			code := cmp.Or(codeOf(err), kerr.ElectionNotNeeded.Code)
			answered.Partitions = append(answered.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: number, ErrorCode: code})
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

// describeQuotas finds none. kafka-configs asks for a user's quotas before it shows their credentials.
func (c *conn) describeQuotas(ctx context.Context, _ *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeClientQuotasResponse()
	response.ErrorCode, response.ErrorMessage = c.refuse("", c.authorize(ctx, toDescribeBroker, theCluster))
	if response.ErrorCode == 0 {
		response.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	}
	return response
}
