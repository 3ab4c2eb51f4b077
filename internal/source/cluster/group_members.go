package cluster

import (
	"cmp"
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
		found, err := ask(ctx, s.client, find)
		if err := cmp.Or(err, brokerError(found.ErrorCode, found.ErrorMessage)); err != nil {
			return err
		}
		for _, describe := range []describer{describeClassic, describeConsumers, describeStreams, describeShare} {
			membership, err = describe(ctx, s.broker(found.NodeID), name)
			otherType := errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion) || isTooOld(err)
			if !otherType {
				return err
			}
		}
		membership = source.Membership{State: source.GroupEmpty}
		return nil
	})
	return membership, err
}

// addMember returns the new member's assignment, for the caller to fill in.
func addMember(m *source.Membership, id string, instance *string, client, host string) map[string][]int32 {
	host = strings.TrimPrefix(host, "/") // brokers give it as Java prints an address: "/127.0.0.1"
	member := source.Member{ID: id, InstanceID: orEmpty(instance), ClientID: client, Host: host, Assignment: map[string][]int32{}}
	m.Members = append(m.Members, member)
	return member.Assignment
}

func describeClassic(ctx context.Context, coordinator kmsg.Requestor, name string) (m source.Membership, err error) {
	resp, err := ask(ctx, coordinator, &kmsg.DescribeGroupsRequest{Groups: []string{name}})
	g, err := sole(resp.Groups, err)
	if g.ErrorCode == 0 && g.State == "Dead" { // how versions before 6 say so
		return m, kerr.GroupIDNotFound
	}
	m.State = g.State
	for _, described := range g.Members {
		assignment := addMember(&m, described.MemberID, described.InstanceID, described.ClientID, described.ClientHost)
		var assigned kmsg.ConsumerMemberAssignment
		if g.ProtocolType == "consumer" && assigned.ReadFrom(described.MemberAssignment) == nil {
			for _, t := range assigned.Topics {
				assignment[t.Topic] = t.Partitions
			}
		}
	}
	return m, cmp.Or(err, kerr.ErrorForCode(g.ErrorCode))
}

func describeConsumers(ctx context.Context, coordinator kmsg.Requestor, name string) (m source.Membership, err error) {
	resp, err := ask(ctx, coordinator, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{name}})
	g, err := sole(resp.Groups, err)
	m.State = g.State
	for _, described := range g.Members {
		assignment := addMember(&m, described.MemberID, described.InstanceID, described.ClientID, described.ClientHost)
		for _, t := range described.Assignment.TopicPartitions {
			assignment[t.Topic] = t.Partitions
		}
	}
	return m, cmp.Or(err, kerr.ErrorForCode(g.ErrorCode))
}

func describeStreams(ctx context.Context, coordinator kmsg.Requestor, name string) (m source.Membership, err error) {
	resp, err := ask(ctx, coordinator, &kmsg.StreamsGroupDescribeRequest{Groups: []string{name}})
	g, err := sole(resp.Groups, err)
	m.State = g.State
	sources := sourceTopics(g.Topology)
	for _, described := range g.Members {
		assignment := addMember(&m, described.MemberID, described.InstanceID, described.ClientID, described.ClientHost)
		for _, tasks := range described.Assignment.ActiveTasks {
			for _, topic := range sources[tasks.SubtopologyID] {
				assignment[topic] = append(assignment[topic], tasks.Partitions...)
			}
		}
	}
	return m, cmp.Or(err, kerr.ErrorForCode(g.ErrorCode))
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
	resp, err := ask(ctx, coordinator, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{name}})
	g, err := sole(resp.Groups, err)
	m.State = g.GroupState
	for _, described := range g.Members {
		assignment := addMember(&m, described.MemberID, nil, described.ClientID, described.ClientHost)
		for _, t := range described.Assignment.TopicPartitions {
			assignment[t.Topic] = t.Partitions
		}
	}
	return m, cmp.Or(err, kerr.ErrorForCode(g.ErrorCode))
}
