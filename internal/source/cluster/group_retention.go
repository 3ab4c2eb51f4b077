package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/progress"
	"topicfs/internal/source"
)

// Kafka expires the offsets of a group without members, and we never join one. A quiet
// partition's offset goes offsets.retention.minutes after its commit. In a group that
// once had members, all go that long after the last one left, however often we commit.
// Neither rule applies to an offset that was committed with a retention time of its own, so ours are.
const (
	// lastCommitWithRetention is the newest OffsetCommit that has that field.
	lastCommitWithRetention = 4
	commitRetention         = 100 * 365 * 24 * time.Hour
	// retainedMark is the metadata of our commits that have no other, since OffsetFetch does not tell their retention.
	retainedMark = "topicfs"
)

// commit sends one request, and returns the partitions' errors beside that of the request.
func (s *Source) commit(ctx context.Context, name string, commits []source.Commit) (refusals []error, err error) {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.RetentionTimeMillis = name, commitRetention.Milliseconds()
	for i, c := range commits {
		if i == 0 || c.Topic != commits[i-1].Topic {
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: c.Topic})
		}
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset, p.Metadata = int32(c.Partition), c.Offset, &c.Metadata
		last := &req.Topics[len(req.Topics)-1]
		last.Partitions = append(last.Partitions, p)
	}
	resp, err := ask(ctx, s.client, req)
	answered := 0
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answered++
			if p.ErrorCode != 0 {
				refusals = append(refusals, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	if err != nil || answered < len(commits) {
		return nil, cmp.Or[error](err, errUnanswered)
	}
	return refusals, nil
}

// retain gives our retention time to the offsets that other clients have committed, by committing them again unchanged.
// It leaves our own alone, since another mount may be moving them.
func (s *Source) retain(ctx context.Context, name string) error {
	if _, recently := s.retained.Load(name); recently {
		return nil
	}
	rest := freshFor
	err := s.call(ctx, "keep the offsets of the group "+name+" from expiring", func(ctx context.Context) error {
		commits, err := s.askCommits(ctx, []string{name}, nil, nil)
		commits = slices.DeleteFunc(commits, func(c source.Commit) bool {
			return c.Metadata == retainedMark || strings.HasPrefix(c.Metadata, progress.Prefix)
		})
		if err != nil || len(commits) == 0 {
			return err
		}
		for i := range commits {
			if commits[i].Metadata == "" {
				commits[i].Metadata = retainedMark
			} else {
				rest = time.Minute // its owner may need the text, so this offset stays unmarked
			}
		}
		refusals, err := s.commit(ctx, name, commits)
		for _, refusal := range refusals {
			// A topic that the user may not read, or that is gone, is not in use here.
			if !errors.Is(refusal, kerr.TopicAuthorizationFailed) && !errors.Is(refusal, kerr.UnknownTopicOrPartition) {
				return refusal
			}
		}
		return err
	})
	if errors.Is(err, fault.Busy) {
		return nil // the group's members keep it
	}
	if err == nil {
		s.retained.Store(name, true)
		time.AfterFunc(rest, func() { s.retained.Delete(name) })
	}
	return err
}
