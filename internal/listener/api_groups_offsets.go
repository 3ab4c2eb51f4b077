package listener

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// offsetCommit ignores a commit's retention, since a data folder keeps offsets until they are deleted.
func (c *conn) offsetCommit(ctx context.Context, request *kmsg.OffsetCommitRequest) kmsg.Response {
	response := kmsg.NewPtrOffsetCommitResponse()
	c.server.coordinator.Commit(c.asPeer(), request, func(refusal *kerr.Error) {
		for _, t := range request.Topics {
			commits := make([]source.Commit, len(t.Partitions))
			for i, p := range t.Partitions {
				commits[i] = source.Commit{Partition: int(p.Partition), Offset: p.Offset, Metadata: valueOf(p.Metadata)}
				if p.LeaderEpoch >= 0 {
					commits[i].LeaderEpoch = &p.LeaderEpoch
				}
			}
			answers := c.storeCommits(ctx, request.Group, t.Topic, commits, refusal)
			response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: answers})
		}
	})
	return response
}

type commitAnswer = kmsg.OffsetCommitResponseTopicPartition

// storeCommits stores the valid ones of a group's commits in one topic, unless all have been refused. It returns an answer for each.
func (c *conn) storeCommits(ctx context.Context, name, topicName string, commits []source.Commit, refusal *kerr.Error) []commitAnswer {
	code, partitions := codeOrNone(refusal), 0
	if code == 0 && len(commits) > 0 {
		topic, err := c.topic(ctx, topicName, toCommit(name))
		// Deleting the last offset removes the group, and with it its own owner and mode.
		if err == nil && slices.ContainsFunc(commits, func(commit source.Commit) bool { return commit.Offset == source.NoCommit }) {
			err = c.authorizeInTopics(ctx, toDeleteGroups, []string{topicName})
		}
		code = c.groupCode(name, err)
		if err == nil {
			partitions = topic.Info().Partitions
		}
	}
	answers := make([]commitAnswer, len(commits))
	var valid []source.Commit
	for i, commit := range commits {
		answers[i] = commitAnswer{Partition: int32(commit.Partition), ErrorCode: code}
		switch {
		case code != 0:
		case commit.Partition < 0 || commit.Partition >= partitions:
			answers[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
		case len(commit.Metadata) > groups.MaxMetadataBytes:
			answers[i].ErrorCode = kerr.OffsetMetadataTooLarge.Code
		default:
			commit.Group, commit.Topic = name, topicName
			valid = append(valid, commit)
		}
	}
	if len(valid) > 0 {
		code = c.groupCode(name, c.server.groups.Store(ctx, name, topicName, valid))
	}
	for i := range answers {
		answers[i].ErrorCode = cmp.Or(answers[i].ErrorCode, code)
	}
	return answers
}

func (c *conn) offsetDelete(ctx context.Context, request *kmsg.OffsetDeleteRequest) kmsg.Response {
	if request.Group == "" {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	if !c.group(ctx, request.Group).exists() {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.GroupIDNotFound.Code}
	}
	response := kmsg.NewPtrOffsetDeleteResponse()
	response.ErrorCode = codeOrNone(c.server.coordinator.DeleteOffsets(request.Group, func(subscribed []string) {
		for _, t := range request.Topics {
			commits := make([]source.Commit, len(t.Partitions))
			for i, p := range t.Partitions {
				commits[i] = source.Commit{Partition: int(p.Partition), Offset: source.NoCommit}
			}
			var refusal *kerr.Error
			if _, inUse := slices.BinarySearch(subscribed, t.Topic); inUse {
				refusal = kerr.GroupSubscribedToTopic
			}
			answered := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
			for _, p := range c.storeCommits(ctx, request.Group, t.Topic, commits, refusal) {
				deleted := kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: p.ErrorCode}
				answered.Partitions = append(answered.Partitions, deleted)
			}
			response.Topics = append(response.Topics, answered)
		}
	}))
	return response
}

func (c *conn) offsetFetch(ctx context.Context, request *kmsg.OffsetFetchRequest) kmsg.Response {
	const firstWithGroups = 8
	response := kmsg.NewPtrOffsetFetchResponse()
	if request.Version >= firstWithGroups {
		for asked := range eachOnce(request.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
			response.Groups = append(response.Groups, c.fetchOffsets(ctx, asked))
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
	fetched := c.fetchOffsets(ctx, asked)
	response.ErrorCode = fetched.ErrorCode
	for _, t := range fetched.Topics {
		answered := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answered.Partitions = append(answered.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

// fetchOffsets takes no topics to mean all that the user may see. An offset that cannot be read
// is an error and never "none", on which a consumer would start over or skip to the end.
func (c *conn) fetchOffsets(ctx context.Context, asked kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	fetched := kmsg.OffsetFetchResponseGroup{Group: asked.Group}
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
		fetched.Topics = append(fetched.Topics, c.fetchTopicOffsets(ctx, asked.Group, name, slices.Compact(partitions[name])))
	}
	return fetched
}

func (c *conn) fetchTopicOffsets(ctx context.Context, name, topic string, partitions []int32) kmsg.OffsetFetchResponseGroupTopic {
	var commits []source.Commit
	_, err := c.topic(ctx, topic, toReadOffsets(name))
	if err == nil {
		commits, err = c.server.groups.TopicCommits(ctx, name, topic)
	} else if errors.Is(err, fault.NotFound) {
		err = nil // Kafka answers "none" here too
	}
	fetched, code := kmsg.OffsetFetchResponseGroupTopic{Topic: topic}, c.groupCode(name, err)
	for _, number := range partitions {
		p := kmsg.OffsetFetchResponseGroupTopicPartition{
			Partition: number, Offset: source.NoCommit, LeaderEpoch: noEpoch, Metadata: new(""), ErrorCode: code,
		}
		if i, found := slices.BinarySearchFunc(commits, int(number), func(c source.Commit, n int) int { return c.Partition - n }); found {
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
