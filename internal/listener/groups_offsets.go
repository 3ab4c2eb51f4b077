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
	answer := func(codesOf func([]source.Commit) []int16) {
		for _, t := range request.Topics {
			commits := make([]source.Commit, len(t.Partitions))
			for i, p := range t.Partitions {
				commits[i] = source.Commit{Group: request.Group, Topic: t.Topic, Partition: int(p.Partition), Offset: p.Offset, Metadata: valueOf(p.Metadata)}
				if p.LeaderEpoch >= 0 {
					commits[i].LeaderEpoch = &p.LeaderEpoch
				}
			}
			answered := kmsg.OffsetCommitResponseTopic{Topic: t.Topic}
			for i, code := range codesOf(commits) {
				answered.Partitions = append(answered.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: t.Partitions[i].Partition, ErrorCode: code})
			}
			response.Topics = append(response.Topics, answered)
		}
	}
	refusal := kerr.InvalidGroupID
	if groups.CheckName(request.Group) == nil {
		refusal = c.server.groups.Commit(c.asPeer(), request, func() {
			answer(func(commits []source.Commit) []int16 { return c.storeCommits(ctx, commits) })
		})
	}
	if refusal != nil {
		answer(func(commits []source.Commit) []int16 { return slices.Repeat([]int16{refusal.Code}, len(commits)) })
	}
	return response
}

// storeCommits stores the valid ones of a group's commits in one topic, and returns a code for each.
func (c *conn) storeCommits(ctx context.Context, commits []source.Commit) []int16 {
	if len(commits) == 0 {
		return nil
	}
	name, topicName := commits[0].Group, commits[0].Topic
	topic, err := c.topic(ctx, topicName, onGroup(name, mayWrite))
	// Deleting the last offset removes the group, and with it its own owner and mode.
	if err == nil && slices.ContainsFunc(commits, func(commit source.Commit) bool { return commit.Offset == source.NoCommit }) {
		err = c.authorizeRmdir(ctx, topicName)
	}
	if err != nil {
		return slices.Repeat([]int16{c.groupCode(name, err)}, len(commits))
	}
	codes, partitions := make([]int16, len(commits)), topic.Info().Partitions
	var valid []source.Commit
	for i, commit := range commits {
		switch {
		case commit.Partition < 0 || commit.Partition >= partitions:
			codes[i] = kerr.UnknownTopicOrPartition.Code
		case len(commit.Metadata) > groups.MaxMetadataBytes:
			codes[i] = kerr.OffsetMetadataTooLarge.Code
		default:
			valid = append(valid, commit)
		}
	}
	stored := c.groupCode(name, groups.Of(c.server.engine.Source()).Store(ctx, name, topicName, valid))
	for i := range codes {
		codes[i] = cmp.Or(codes[i], stored)
	}
	return codes
}

func (c *conn) offsetDelete(ctx context.Context, request *kmsg.OffsetDeleteRequest) kmsg.Response {
	if request.Group == "" {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	response := kmsg.NewPtrOffsetDeleteResponse()
	if !c.server.groups.Describe(request.Group).Listed && c.committedTopics(ctx, request.Group) == nil {
		response.ErrorCode = kerr.GroupIDNotFound.Code
		return response
	}
	response.ErrorCode = codeOrNone(c.server.groups.DeleteOffsets(request.Group, func(subscribed []string) {
		for _, t := range request.Topics {
			commits := make([]source.Commit, len(t.Partitions))
			for i, p := range t.Partitions {
				commits[i] = source.Commit{Group: request.Group, Topic: t.Topic, Partition: int(p.Partition), Offset: source.NoCommit}
			}
			codes := slices.Repeat([]int16{kerr.GroupSubscribedToTopic.Code}, len(commits))
			if _, inUse := slices.BinarySearch(subscribed, t.Topic); !inUse {
				codes = c.storeCommits(ctx, commits)
			}
			answered := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
			for i, code := range codes {
				answered.Partitions = append(answered.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: t.Partitions[i].Partition, ErrorCode: code})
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
		seen := map[string]bool{}
		for _, asked := range request.Groups {
			if !seen[asked.Group] {
				seen[asked.Group] = true
				response.Groups = append(response.Groups, c.fetchOffsets(ctx, asked))
			}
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
		commits, err := groups.Of(c.server.engine.Source()).Commits(ctx, []string{asked.Group})
		if fetched.ErrorCode = c.groupCode(asked.Group, err); err != nil {
			return fetched
		}
		for _, commit := range commits {
			partitions[commit.Topic] = append(partitions[commit.Topic], int32(commit.Partition))
		}
		topics = slices.DeleteFunc(topicsByGroup(commits)[asked.Group], func(name string) bool {
			_, err := c.topic(ctx, name, onGroup(asked.Group, mayRead))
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
	_, err := c.topic(ctx, topic, onGroup(name, mayRead))
	if err == nil {
		commits, err = groups.Of(c.server.engine.Source()).TopicCommits(ctx, name, topic)
	} else if errors.Is(err, fault.NotFound) {
		err = nil // Kafka answers "none" here too
	}
	fetched, code := kmsg.OffsetFetchResponseGroupTopic{Topic: topic}, c.groupCode(name, err)
	for _, number := range partitions {
		p := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: number, Offset: source.NoCommit, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
		if i, found := slices.BinarySearchFunc(commits, int(number), func(commit source.Commit, n int) int { return commit.Partition - n }); found {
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
