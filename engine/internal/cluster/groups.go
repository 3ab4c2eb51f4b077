package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

// Kafka's groups span topics. A topic has those that have committed an offset in it.

func (t *topic) partitionNumbers() []int32 {
	numbers := make([]int32, t.state.Load().info.Partitions)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}

// askOffsets asks each coordinator once about all its groups.
func (t *topic) askOffsets(ctx context.Context, groups []string) ([]kmsg.OffsetFetchResponseGroup, error) {
	topics := []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, Partitions: t.partitionNumbers()}}
	req := kmsg.NewPtrOffsetFetchRequest()
	for _, name := range groups {
		group := kmsg.NewOffsetFetchRequestGroup()
		group.Group, group.Topics = name, topics
		req.Groups = append(req.Groups, group)
	}
	resp, err := req.RequestWith(ctx, t.source.client)
	if err != nil {
		return nil, err
	}
	return resp.Groups, nil
}

// committedIn returns the offsets that an answer about one topic holds, by partition.
func committedIn(group *kmsg.OffsetFetchResponseGroup) (map[int]int64, error) {
	if group.ErrorCode == kerr.GroupIDNotFound.Code {
		return nil, nil
	}
	offsets, err := map[int]int64{}, kerr.ErrorForCode(group.ErrorCode)
	for _, t := range group.Topics {
		for _, p := range t.Partitions {
			if err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode)); p.Offset >= 0 {
				offsets[int(p.Partition)] = p.Offset
			}
		}
	}
	return offsets, err
}

func (t *topic) GroupNames(ctx context.Context) (names []string, err error) {
	err = t.source.call(ctx, "list the groups of "+t.name, t.guarded(func(ctx context.Context) error {
		names = nil
		all, err := t.source.consumerGroups(ctx)
		if err != nil || len(all) == 0 {
			return err
		}
		answers, err := t.askOffsets(ctx, all)
		for i := range answers {
			offsets, groupErr := committedIn(&answers[i])
			if groupErr == nil && len(offsets) > 0 {
				names = append(names, answers[i].Group)
			} else if !errors.Is(groupErr, kerr.GroupAuthorizationFailed) {
				err = cmp.Or(err, groupErr)
			}
		}
		return err
	}))
	slices.Sort(names)
	return slices.Compact(names), err
}

// consumerGroups leaves out the groups whose names no folder can have.
func (s *Source) consumerGroups(ctx context.Context) (names []string, err error) {
	resp, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		nameable := len(g.Group) <= 255 && !strings.ContainsAny(g.Group, "/\x00") && !slices.Contains([]string{"", ".", ".."}, g.Group)
		if nameable && (g.ProtocolType == "" || g.ProtocolType == "consumer") {
			names = append(names, g.Group)
		}
	}
	return names, kerr.ErrorForCode(resp.ErrorCode)
}

func (t *topic) GroupOffsets(ctx context.Context, name string) ([]int64, error) {
	var stored map[int]int64
	err := t.source.call(ctx, "read the offsets of the group "+name, t.guarded(func(ctx context.Context) error {
		answers, err := t.askOffsets(ctx, []string{name})
		if err != nil {
			return err
		}
		return sole(answers, func(group *kmsg.OffsetFetchResponseGroup) (err error) {
			stored, err = committedIn(group)
			return err
		})
	}))
	if err != nil {
		return nil, err
	}
	if len(stored) == 0 {
		return nil, fault.NotFound.Errorf("%s has no group %q", t.name, name)
	}
	offsets := make([]int64, t.state.Load().info.Partitions)
	for number := range offsets {
		offsets[number] = stored[number]
	}
	return offsets, nil
}

func (t *topic) CreateGroup(ctx context.Context, name string, offsets []int64) error {
	if _, err := t.GroupOffsets(ctx, name); err == nil {
		return fault.Exists.Errorf("%s already has a group %q", t.name, name)
	} else if !errors.Is(err, fault.NotFound) {
		return err
	}
	byPartition := make(map[int]int64, len(offsets))
	for number, offset := range offsets {
		byPartition[number] = offset
	}
	return t.SetGroupOffsets(ctx, name, byPartition)
}

// SetGroupOffsets commits without joining, which Kafka allows only while the group has no members.
func (t *topic) SetGroupOffsets(ctx context.Context, name string, offsets map[int]int64) error {
	commits := kmsg.OffsetCommitRequestTopic{Topic: t.name}
	for number, offset := range offsets {
		commit := kmsg.NewOffsetCommitRequestTopicPartition()
		commit.Partition, commit.Offset = int32(number), offset
		commits.Partitions = append(commits.Partitions, commit)
	}
	return t.source.change(ctx, "commit for the group "+name, t.guarded(func(ctx context.Context) error {
		req := kmsg.NewPtrOffsetCommitRequest()
		req.Group, req.Topics = name, append(req.Topics, commits)
		resp, err := req.RequestWith(ctx, t.source.client)
		if err != nil {
			return err
		}
		return sole(resp.Topics, func(r *kmsg.OffsetCommitResponseTopic) (err error) {
			for _, p := range r.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			}
			return err
		})
	}))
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
	return t.source.change(ctx, "delete the group "+name, t.guarded(func(ctx context.Context) error {
		resp, err := (&kmsg.OffsetDeleteRequest{Group: name, Topics: []kmsg.OffsetDeleteRequestTopic{doomed}}).RequestWith(ctx, t.source.client)
		if err != nil {
			return err
		}
		err = kerr.ErrorForCode(resp.ErrorCode)
		for _, answered := range resp.Topics {
			for _, p := range answered.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
		return err
	}))
}

// SyncGroup has nothing to do: a commit is acknowledged only once it is replicated.
func (t *topic) SyncGroup(context.Context, string) error { return t.alive() }
