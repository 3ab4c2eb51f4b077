package listener

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

func (c *conn) offsetFetch(ctx context.Context, request *kmsg.OffsetFetchRequest) kmsg.Response {
	const firstWithErrorCode, firstWithGroups = 2, 8
	response := kmsg.NewPtrOffsetFetchResponse()
	if request.Version >= firstWithGroups {
		for asked := range eachOnce(request.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
			response.Groups = append(response.Groups, c.fetchOffsets(ctx, asked, request.RequireStable))
		}
		return response
	}
	asked := kmsg.OffsetFetchRequestGroup{Group: request.Group}
	if request.Topics != nil {
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(request.Topics))
	}
	for i, t := range request.Topics {
		asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	fetched := c.fetchOffsets(ctx, asked, request.RequireStable)
	response.ErrorCode = fetched.ErrorCode
	if fetched.ErrorCode != 0 && request.Version < firstWithErrorCode {
		for _, t := range asked.Topics {
			fetched.Topics = append(fetched.Topics, refusedOffsets(t, fetched.ErrorCode))
		}
	}
	for _, t := range fetched.Topics {
		answered := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answered.Partitions = append(answered.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

func refusedOffsets(asked kmsg.OffsetFetchRequestGroupTopic, code int16) kmsg.OffsetFetchResponseGroupTopic {
	refused := kmsg.OffsetFetchResponseGroupTopic{Topic: asked.Topic}
	for _, number := range asked.Partitions {
		refused.Partitions = append(refused.Partitions, noOffset(number, code))
	}
	return refused
}

func noOffset(partition int32, code int16) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: partition, Offset: source.NoCommit, LeaderEpoch: noEpoch, Metadata: new(""), ErrorCode: code,
	}
}

// fetchOffsets takes no topics to mean all that the user may see. An offset that cannot be read
// is an error and never "none", on which a consumer would start over or skip to the end.
func (c *conn) fetchOffsets(ctx context.Context, asked kmsg.OffsetFetchRequestGroup, stable bool) kmsg.OffsetFetchResponseGroup {
	fetched := kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: c.groupRefusal(ctx, toFindGroup, asked.Group)}
	if fetched.ErrorCode != 0 {
		return fetched
	}
	partitions := map[string][]int32{}
	var topics []string
	for _, t := range asked.Topics {
		topics, partitions[t.Topic] = append(topics, t.Topic), append(partitions[t.Topic], t.Partitions...)
	}
	if asked.Topics == nil {
		commits, err := c.server.groups.Commits(ctx, []string{asked.Group})
		if err != nil {
			fetched.ErrorCode = c.groupCode(asked.Group, err)
			return fetched
		}
		for _, commit := range commits {
			topics, partitions[commit.Topic] = append(topics, commit.Topic), append(partitions[commit.Topic], int32(commit.Partition))
		}
		topics = slices.DeleteFunc(slices.Compact(topics), func(name string) bool {
			_, err := c.topic(ctx, name, toReadOffsets(asked.Group))
			return err != nil
		})
	}
	for _, name := range distinct(topics) {
		if !c.charge.add(ctx, 1, 0) {
			break
		}
		slices.Sort(partitions[name])
		fetched.Topics = append(fetched.Topics, c.fetchTopicOffsets(ctx, asked.Group, name, slices.Compact(partitions[name]), stable))
	}
	return fetched
}

// fetchTopicOffsets has a consumer that asks for stable offsets try again while a transaction may yet move them.
func (c *conn) fetchTopicOffsets(ctx context.Context, name, topic string, partitions []int32, stable bool) kmsg.OffsetFetchResponseGroupTopic {
	var commits []source.Commit
	var pending []int32
	_, err := c.topic(ctx, topic, toReadOffsets(name))
	if err == nil {
		commits, pending, err = c.server.groups.TopicCommits(ctx, name, topic, partitions)
	} else if errors.Is(err, fault.NotFound) {
		err = nil // Kafka answers "none" here too
	}
	fetched, code := kmsg.OffsetFetchResponseGroupTopic{Topic: topic}, c.groupCode(name, err)
	for _, number := range partitions {
		p := noOffset(number, code)
		if _, isPending := slices.BinarySearch(pending, number); isPending && stable {
			p.ErrorCode = kerr.UnstableOffsetCommit.Code
		} else if i, found := slices.BinarySearchFunc(commits, int(number), func(c source.Commit, n int) int { return c.Partition - n }); found {
			p.Offset, p.Metadata = commits[i].Offset, &commits[i].Metadata
			if epoch := commits[i].LeaderEpoch; epoch != nil {
				p.LeaderEpoch = *epoch
			}
		}
		if !c.charge.add(ctx, 0, partitionAnswerBytes+2*len(*p.Metadata)) {
			break
		}
		fetched.Partitions = append(fetched.Partitions, p)
	}
	return fetched
}
