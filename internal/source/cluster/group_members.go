package cluster

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/source"
)

// describer asks a coordinator about one type of group. Another type is kerr.GroupIDNotFound.
type describer func(ctx context.Context, coordinator kmsg.Requestor, name string) (source.Membership, error)

func (s *Source) Members(ctx context.Context, name string) (membership source.Membership, err error) {
	err = s.call(ctx, "describe the group "+name, func(ctx context.Context) error {
		find := kmsg.NewPtrFindCoordinatorRequest()
		find.CoordinatorKey = name
		found, err := find.RequestWith(ctx, s.client)
		if err != nil {
			return err
		}
		if err := brokerError(found.ErrorCode, found.ErrorMessage); err != nil {
			return err
		}
		for _, describe := range []describer{describeClassic, describeConsumers, describeStreams, describeShare} {
			membership, err = describe(ctx, s.broker(found.NodeID), name)
			otherType := errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion) || err != nil && isTooOld(err)
			if !otherType {
				return err
			}
		}
		membership = source.Membership{State: source.GroupEmpty}
		return nil
	})
	return membership, err
}

func newMember(id string, instance *string, client, host string) source.Member {
	// Brokers give a host as Java prints an address: "/127.0.0.1".
	return source.Member{
		ID: id, InstanceID: orEmpty(instance), ClientID: client, Host: strings.TrimPrefix(host, "/"), Assignment: map[string][]int32{},
	}
}

func describeClassic(ctx context.Context, coordinator kmsg.Requestor, name string) (m source.Membership, err error) {
	resp, err := (&kmsg.DescribeGroupsRequest{Groups: []string{name}}).RequestWith(ctx, coordinator)
	if err != nil {
		return m, err
	}
	err = sole(resp.Groups, func(g *kmsg.DescribeGroupsResponseGroup) error {
		if g.ErrorCode == 0 && g.State == "Dead" { // how versions before 6 say so
			return kerr.GroupIDNotFound
		}
		m.State = g.State
		for _, described := range g.Members {
			member := newMember(described.MemberID, described.InstanceID, described.ClientID, described.ClientHost)
			var assigned kmsg.ConsumerMemberAssignment
			if g.ProtocolType == "consumer" && assigned.ReadFrom(described.MemberAssignment) == nil {
				for _, t := range assigned.Topics {
					member.Assignment[t.Topic] = t.Partitions
				}
			}
			m.Members = append(m.Members, member)
		}
		return kerr.ErrorForCode(g.ErrorCode)
	})
	return m, err
}

func describeConsumers(ctx context.Context, coordinator kmsg.Requestor, name string) (m source.Membership, err error) {
	resp, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{name}}).RequestWith(ctx, coordinator)
	if err != nil {
		return m, err
	}
	err = sole(resp.Groups, func(g *kmsg.ConsumerGroupDescribeResponseGroup) error {
		m.State = g.State
		for _, described := range g.Members {
			member := newMember(described.MemberID, described.InstanceID, described.ClientID, described.ClientHost)
			for _, t := range described.Assignment.TopicPartitions {
				member.Assignment[t.Topic] = t.Partitions
			}
			m.Members = append(m.Members, member)
		}
		return kerr.ErrorForCode(g.ErrorCode)
	})
	return m, err
}

func describeStreams(ctx context.Context, coordinator kmsg.Requestor, name string) (m source.Membership, err error) {
	resp, err := (&kmsg.StreamsGroupDescribeRequest{Groups: []string{name}}).RequestWith(ctx, coordinator)
	if err != nil {
		return m, err
	}
	err = sole(resp.Groups, func(g *kmsg.StreamsGroupDescribeResponseGroup) error {
		m.State = g.State
		sources := sourceTopics(g.Topology)
		for _, described := range g.Members {
			member := newMember(described.MemberID, described.InstanceID, described.ClientID, described.ClientHost)
			for _, tasks := range described.Assignment.ActiveTasks {
				for _, topic := range sources[tasks.SubtopologyID] {
					member.Assignment[topic] = append(member.Assignment[topic], tasks.Partitions...)
				}
			}
			m.Members = append(m.Members, member)
		}
		return kerr.ErrorForCode(g.ErrorCode)
	})
	return m, err
}

// sourceTopics returns the topics that each subtopology reads. Streams assigns tasks, and a
// task is one partition of all of these.
func sourceTopics(topology *kmsg.StreamsGroupDescribeResponseGroupTopology) map[string][]string {
	sources := map[string][]string{}
	if topology == nil {
		return sources
	}
	for _, sub := range topology.Subtopologies {
		sources[sub.SubtopologyID] = sub.SourceTopics
		for _, repartition := range sub.RepartitionSourceTopics {
			sources[sub.SubtopologyID] = append(sources[sub.SubtopologyID], repartition.Topic)
		}
	}
	return sources
}

func describeShare(ctx context.Context, coordinator kmsg.Requestor, name string) (m source.Membership, err error) {
	resp, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{name}}).RequestWith(ctx, coordinator)
	if err != nil {
		return m, err
	}
	err = sole(resp.Groups, func(g *kmsg.ShareGroupDescribeResponseGroup) error {
		m.State = g.GroupState
		for _, described := range g.Members {
			member := newMember(described.MemberID, nil, described.ClientID, described.ClientHost)
			for _, t := range described.Assignment.TopicPartitions {
				member.Assignment[t.Topic] = t.Partitions
			}
			m.Members = append(m.Members, member)
		}
		return kerr.ErrorForCode(g.ErrorCode)
	})
	return m, err
}
