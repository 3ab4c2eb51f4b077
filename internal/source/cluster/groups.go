package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Kafka's groups span topics. A topic has those that have committed an offset in it.

func (t *topic) partitionNumbers() []int32 {
	numbers := make([]int32, t.state.Load().info.Partitions)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}

// commits returns what some groups have committed in this topic.
func (t *topic) commits(ctx context.Context, groups, maybeShare []string) ([]source.Commit, error) {
	only := []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, Partitions: t.partitionNumbers()}}
	commits, err := t.source.askCommits(ctx, groups, maybeShare, only)
	return slices.DeleteFunc(commits, func(c source.Commit) bool { return c.Topic != t.name }), err
}

func (t *topic) GroupNames(ctx context.Context) (names []string, err error) {
	err = t.call(ctx, "list the groups of "+t.name, func(ctx context.Context) error {
		listed, err := t.source.askGroups(ctx)
		if err != nil {
			return err
		}
		commits, err := t.commits(ctx, listed.all, listed.share)
		for _, c := range commits {
			names = append(names, c.Group)
		}
		return unlessHidden(err)
	})
	slices.Sort(names)
	return slices.Compact(names), err
}

func (t *topic) GroupOffsets(ctx context.Context, name string) ([]source.GroupOffset, error) {
	var commits []source.Commit
	err := t.call(ctx, "read the offsets of the group "+name, func(ctx context.Context) (err error) {
		commits, err = t.commits(ctx, []string{name}, []string{name})
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(commits) == 0 {
		return nil, fault.NotFound.Errorf("%s has no group %q", t.name, name)
	}
	return source.OffsetsByPartition(commits, t.state.Load().info.Partitions), nil
}

func (t *topic) CreateGroup(ctx context.Context, name string, offsets []int64) error {
	if _, err := t.GroupOffsets(ctx, name); err == nil {
		return fault.Exists.Errorf("%s already has a group %q", t.name, name)
	} else if !errors.Is(err, fault.NotFound) {
		return err
	}
	return source.SetNextOffsets(ctx, t, name, maps.Collect(slices.All(offsets)))
}

// SetGroupOffsets commits without joining, which Kafka allows only while the group has no members.
func (t *topic) SetGroupOffsets(ctx context.Context, name string, offsets map[int]source.GroupOffset) error {
	var commits []source.Commit
	for number, offset := range offsets {
		commits = append(commits, source.Commit{Topic: t.name, Partition: number, Offset: offset.Next, Metadata: cmp.Or(offset.Metadata, retainedMark)})
	}
	err := t.change(ctx, "commit for the group "+name, func(ctx context.Context) error {
		refusals, err := t.source.commit(ctx, name, commits)
		return cmp.Or(err, cmp.Or(refusals...))
	})
	if err != nil {
		return err
	}
	if err := t.source.retain(ctx, name); err != nil && ctx.Err() == nil {
		t.source.warn(t.name, err) // the commit itself stands
	}
	return nil
}

// DeleteGroup deletes the group's offsets in this topic. Kafka forgets a group that has none left.
func (t *topic) DeleteGroup(ctx context.Context, name string) error {
	if err := t.source.checkDelete("a group"); err != nil {
		return err
	}
	if _, err := t.GroupOffsets(ctx, name); err != nil {
		return err
	}
	doomed := kmsg.OffsetDeleteRequestTopic{Topic: t.name}
	for _, number := range t.partitionNumbers() {
		doomed.Partitions = append(doomed.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: number})
	}
	return t.change(ctx, "delete the group "+name, func(ctx context.Context) error {
		req := &kmsg.OffsetDeleteRequest{Group: name, Topics: []kmsg.OffsetDeleteRequestTopic{doomed}}
		resp, err := ask(ctx, t.source.client, req)
		err = cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode))
		for _, answered := range resp.Topics {
			for _, p := range answered.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
		return err
	})
}

// SyncGroup only has to keep the offsets from expiring: a commit is acknowledged once it is replicated.
func (t *topic) SyncGroup(ctx context.Context, name string) error {
	if err := t.alive(); err != nil {
		return err
	}
	return t.source.retain(ctx, name)
}
