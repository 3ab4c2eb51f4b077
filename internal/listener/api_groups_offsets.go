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
	asked := make([]topicCommits, len(request.Topics))
	for i, t := range request.Topics {
		asked[i].topic = t.Topic
		for _, p := range t.Partitions {
			asked[i].add(p.Partition, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	code := c.groupRefusal(ctx, toUseGroup, request.Group)
	if code == 0 {
		c.server.coordinator.Commit(c.asPeer(), request, func(refusal *kerr.Error) { code = c.storeCommits(ctx, request.Group, asked, refusal) })
	}
	response := kmsg.NewPtrOffsetCommitResponse()
	for _, t := range asked {
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.topic, Partitions: t.answers(code)})
	}
	return response
}

// topicCommits is a request's commits in one topic.
type topicCommits struct {
	topic   string
	commits []source.Commit
	refusal *kerr.Error // of them all
	codes   []int16     // of those that are refused by themselves
}

func (t *topicCommits) add(partition int32, offset int64, leaderEpoch int32, metadata *string) {
	commit := source.Commit{Topic: t.topic, Partition: int(partition), Offset: offset, Metadata: valueOf(metadata)}
	if leaderEpoch >= 0 {
		commit.LeaderEpoch = &leaderEpoch
	}
	t.commits, t.codes = append(t.commits, commit), append(t.codes, 0)
}

type commitAnswer = kmsg.OffsetCommitResponseTopicPartition

// answers gives the commits that were not refused the code of their storing.
func (t *topicCommits) answers(stored int16) []commitAnswer {
	answers := make([]commitAnswer, len(t.commits))
	for i, commit := range t.commits {
		answers[i] = commitAnswer{Partition: int32(commit.Partition), ErrorCode: cmp.Or(t.codes[i], stored)}
	}
	return answers
}

// storeCommits stores the valid ones of a group's commits in one step, and returns the code for those.
func (c *conn) storeCommits(ctx context.Context, name string, asked []topicCommits, refusal *kerr.Error) int16 {
	if valid := c.checkCommits(ctx, name, asked, refusal); len(valid) > 0 {
		return c.groupCode(name, commitError(c.server.groups.Store(ctx, name, valid)))
	}
	return 0
}

func commitError(err error) error {
	if errors.Is(err, fault.TooLarge) {
		return withCode(kerr.InvalidCommitOffsetSize, err)
	}
	return err
}

// checkCommits returns the valid ones, unless all have been refused, and gives the others their codes.
func (c *conn) checkCommits(ctx context.Context, name string, asked []topicCommits, refusal *kerr.Error) (valid []source.Commit) {
	for _, t := range asked {
		code, partitions := codeOrNone(cmp.Or(refusal, t.refusal)), 0
		if code == 0 && len(t.commits) > 0 {
			topic, err := c.topic(ctx, t.topic, toCommit(name))
			// Deleting the last offset removes the group, and with it its own owner and mode.
			if err == nil && slices.ContainsFunc(t.commits, func(commit source.Commit) bool { return commit.Offset == source.NoCommit }) {
				err = c.checkInTopics(ctx, toDropOffsets, []string{t.topic})
			}
			if code = c.groupCode(name, err); err == nil {
				partitions = topic.Info().Partitions
			}
		}
		for i, commit := range t.commits {
			switch {
			case code != 0:
				t.codes[i] = code
			case commit.Partition < 0 || commit.Partition >= partitions:
				t.codes[i] = kerr.UnknownTopicOrPartition.Code
			case len(commit.Metadata) > groups.MaxMetadataBytes:
				t.codes[i] = kerr.OffsetMetadataTooLarge.Code
			default:
				commit.Group = name
				valid = append(valid, commit)
			}
		}
	}
	return valid
}

func (c *conn) offsetDelete(ctx context.Context, request *kmsg.OffsetDeleteRequest) kmsg.Response {
	if code := c.groupRefusal(ctx, toDeleteOffsets, request.Group); code != 0 {
		return &kmsg.OffsetDeleteResponse{ErrorCode: code}
	}
	if request.Group == "" {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	if !c.group(ctx, request.Group).exists() {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.GroupIDNotFound.Code}
	}
	response := kmsg.NewPtrOffsetDeleteResponse()
	response.ErrorCode = codeOrNone(c.server.coordinator.DeleteOffsets(request.Group, func(subscribed []string) {
		asked := make([]topicCommits, len(request.Topics))
		for i, t := range request.Topics {
			asked[i].topic = t.Topic
			for _, p := range t.Partitions {
				asked[i].add(p.Partition, source.NoCommit, noEpoch, nil)
			}
			if _, inUse := slices.BinarySearch(subscribed, t.Topic); inUse {
				asked[i].refusal = kerr.GroupSubscribedToTopic
			}
		}
		code := c.storeCommits(ctx, request.Group, asked, nil)
		for _, t := range asked {
			answered := kmsg.OffsetDeleteResponseTopic{Topic: t.topic}
			for _, p := range t.answers(code) {
				answered.Partitions = append(answered.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: p.ErrorCode})
			}
			response.Topics = append(response.Topics, answered)
		}
	}))
	return response
}
