package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

func (s *Source) requestMillis() int32 { return int32(s.config.RequestTimeout.Milliseconds()) }

// CreateTopic leaves to the broker whatever the mount's settings do not give.
func (s *Source) CreateTopic(ctx context.Context, name string, _ source.Access) error {
	mount := s.opts.Settings
	wanted := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	if mount.NumPartitionsSet {
		wanted.NumPartitions = int32(mount.NumPartitions)
	}
	if mount.ReplicationFactorSet {
		wanted.ReplicationFactor = int16(mount.ReplicationFactor)
	}
	for _, entry := range mount.Entries() {
		// compression.* is also a producer's setting. Given to a mount it means that, so a new topic does not get it.
		if entry.Set && settings.IsTopicKey(entry.Key) && !settings.IsWriterKey(entry.Key) && !strings.HasPrefix(entry.Key, "compression.") {
			if entry.Value == settings.EmptyList {
				entry.Value = ""
			}
			wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: entry.Key, Value: &entry.Value})
		}
	}
	err := s.change(ctx, "create the topic "+name, func(ctx context.Context) error {
		req := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{wanted}, TimeoutMillis: s.requestMillis()}
		resp, err := ask(ctx, s.client, req)
		r, err := sole(resp.Topics, err)
		err = cmp.Or(err, brokerError(r.ErrorCode, r.ErrorMessage))
		if errors.Is(err, kerr.TopicAlreadyExists) && s.isBeingDeleted(ctx, name) {
			return transientError("the last topic of that name is still being deleted")
		}
		return lacking(err, "Create", name)
	})
	if err == nil {
		s.awaitTopic(ctx, name, func(m *kmsg.MetadataResponseTopic) bool { return !isMissing(m) })
	}
	return err
}

// isBeingDeleted is for a name that the broker says is taken. Under ZooKeeper, a topic leaves the
// metadata at once, and keeps its name until every replica is gone.
func (s *Source) isBeingDeleted(ctx context.Context, name string) bool {
	answers, err := s.askMetadata(ctx, s.anyBroker, []string{name})
	return err == nil && len(answers) == 1 && isMissing(&answers[0])
}

// deletable finds a topic, unless the mount may delete none.
func (s *Source) deletable(ctx context.Context, name string) (*topic, error) {
	if err := s.checkDelete("a topic"); err != nil {
		return nil, err
	}
	if !s.opts.Settings.DeleteTopicEnable {
		return nil, fault.NotPermitted.Errorf("topics cannot be deleted, since delete.topic.enable=false")
	}
	return s.topic(ctx, name)
}

// DeleteEmptyTopic counts the records of open transactions too. Kafka has no conditional
// deletion, so it cannot keep a record that arrives between its two requests.
func (s *Source) DeleteEmptyTopic(ctx context.Context, name string) error {
	t, err := s.deletable(ctx, name)
	if err != nil {
		return err
	}
	if err := t.confirm(ctx, time.Now()); err != nil {
		return err
	}
	for _, p := range t.state.Load().partitions {
		start, err := p.listOffset(ctx, atStart, uncommitted)
		if err != nil {
			return err
		}
		end, err := p.listOffset(ctx, atEnd, uncommitted)
		if err != nil {
			return err
		}
		if end.Offset > start.Offset {
			return fault.TopicNotEmpty(name)
		}
	}
	return s.DeleteTopic(ctx, name)
}

func (s *Source) DeleteTopic(ctx context.Context, name string) error {
	t, err := s.deletable(ctx, name)
	if err != nil {
		return err
	}
	err = t.change(ctx, "delete the topic "+name, func(ctx context.Context) error {
		req := &kmsg.DeleteTopicsRequest{
			TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}, TimeoutMillis: s.requestMillis(),
		}
		resp, err := ask(ctx, s.client, req)
		r, err := sole(resp.Topics, err)
		return cmp.Or(err, lacking(brokerError(r.ErrorCode, r.ErrorMessage), "Delete", name))
	})
	if err != nil && !t.state.Load().info.Deleted {
		return err
	}
	s.awaitTopic(ctx, name, func(m *kmsg.MetadataResponseTopic) bool { return isMissing(m) || m.TopicID != t.id })
	s.markDeleted(t)
	if err := s.fragments.ForgetTopic(name); err != nil {
		s.warn(name, fmt.Errorf("the deleted topic's fragments are still there: %w", err))
	}
	return nil
}

func (t *topic) Grow(ctx context.Context, count int) error {
	s := t.source
	err := t.change(ctx, "add partitions to "+t.name, func(ctx context.Context) error {
		req := &kmsg.CreatePartitionsRequest{
			Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: t.name, Count: int32(count)}}, TimeoutMillis: s.requestMillis(),
		}
		resp, err := ask(ctx, s.client, req)
		r, err := sole(resp.Topics, err)
		return cmp.Or(err, lacking(brokerError(r.ErrorCode, r.ErrorMessage), "Alter", t.name))
	})
	if err == nil {
		s.awaitTopic(ctx, t.name, func(m *kmsg.MetadataResponseTopic) bool { return len(m.Partitions) >= count })
	} else if t.confirm(ctx, time.Now()) == nil && t.state.Load().info.Partitions == count {
		return nil // someone else got there first
	}
	return err
}

// replicate starts the reassignment that gives every partition this many replicas.
func (t *topic) replicate(ctx context.Context, value string) error {
	s := t.source
	if err := t.confirm(ctx, time.Now()); err != nil {
		return err
	}
	var current []source.Replication
	for _, p := range t.state.Load().partitions {
		current = append(current, p.placement.Load().Replication)
	}
	count, err := strconv.Atoi(value)
	if err == nil && !slices.ContainsFunc(current, func(r source.Replication) bool { return len(r.Replicas) != count }) {
		return nil
	}
	brokers := s.liveBrokers()
	if err != nil || count < 1 || count > len(brokers) {
		return fault.Invalid.Errorf("%s: %q is not a number from 1 to %d, the number of live brokers", replicationKey, value, len(brokers))
	}
	moves := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: t.name}
	for number, replicas := range place(current, brokers, count) {
		moves.Partitions = append(moves.Partitions,
			kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: int32(number), Replicas: replicas})
	}
	err = t.change(ctx, "change the replicas of "+t.name, func(ctx context.Context) error {
		req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
		req.Topics, req.TimeoutMillis = append(req.Topics, moves), s.requestMillis()
		resp, err := ask(ctx, s.client, req)
		if err := brokerError(resp.ErrorCode, resp.ErrorMessage); err != nil {
			return lacking(err, "Alter", "")
		}
		r, err := sole(resp.Topics, err)
		for _, p := range r.Partitions {
			if err := brokerError(p.ErrorCode, p.ErrorMessage); err != nil {
				return fmt.Errorf("partition %d: %w", p.Partition, err)
			}
		}
		return err
	})
	if err == nil {
		s.awaitTopic(ctx, t.name, func(m *kmsg.MetadataResponseTopic) bool {
			return !slices.ContainsFunc(m.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.Replicas) != count })
		})
	}
	return err
}

// place moves as little data as it can. It drops followers that are out of sync first,
// and adds brokers in new racks first, and then those that hold least of the topic.
func place(current []source.Replication, brokers []kmsg.MetadataResponseBroker, count int) [][]int32 {
	load, racks := map[int32]int{}, map[int32]string{}
	for _, broker := range brokers {
		if broker.Rack != nil {
			racks[broker.NodeID] = *broker.Rack
		}
	}
	placed := make([][]int32, len(current))
	for i, now := range current {
		expendable := func(id int32) int {
			switch {
			case id == now.Leader:
				return 0
			case slices.Contains(now.ISR, id):
				return 1
			}
			return 2
		}
		kept := slices.SortedStableFunc(slices.Values(now.Replicas), func(a, b int32) int { return expendable(a) - expendable(b) })
		kept = kept[:min(count, len(kept))]
		// The order stays, since the first replica is the preferred leader.
		placed[i] = slices.DeleteFunc(slices.Clone(now.Replicas), func(id int32) bool { return !slices.Contains(kept, id) })
		for _, id := range kept {
			load[id]++
		}
	}
	for i := range placed {
		rackMates := func(id int32) (mates int) {
			for _, replica := range placed[i] {
				if racks[replica] == racks[id] {
					mates++
				}
			}
			return mates
		}
		for len(placed[i]) < count {
			holds := func(b kmsg.MetadataResponseBroker) bool { return slices.Contains(placed[i], b.NodeID) }
			free := slices.DeleteFunc(slices.Clone(brokers), holds)
			best := slices.MinFunc(free, func(a, b kmsg.MetadataResponseBroker) int {
				return cmp.Or(rackMates(a.NodeID)-rackMates(b.NodeID), load[a.NodeID]-load[b.NodeID], cmp.Compare(a.NodeID, b.NodeID))
			}).NodeID
			placed[i] = append(placed[i], best)
			load[best]++
		}
	}
	return placed
}
