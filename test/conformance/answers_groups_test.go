package conformance

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/test/internal/harness"
)

// commit is from outside the group, in the topic "grouped".
func commit(group string, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "grouped", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1}}},
	}}
}

// fetchCommits fits every version. Without partitions, it asks for all topics.
func fetchCommits(group, topic string, partitions ...int32) *kmsg.OffsetFetchRequest {
	request := &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if partitions != nil {
		request.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
		request.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: partitions}}
	}
	return request
}

func deleteCommit(group, topic string, partition int32) *kmsg.OffsetDeleteRequest {
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}}},
	}}
}

func describeGroups(names ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Groups: names}
}

func askToCommit(s *session) {
	s.create("grouped", 6)
	s.askInEveryVersion("of a group", &kmsg.FindCoordinatorRequest{CoordinatorKey: "g", CoordinatorKeys: []string{"g", ""}})
	s.ask("of no known kind", &kmsg.FindCoordinatorRequest{CoordinatorType: 9, CoordinatorKeys: []string{"g"}})

	noted := func(partition int32, offset int64, epoch int32, metadata string) *kmsg.OffsetCommitRequest {
		return with(commit("simple", partition, offset), func(r *kmsg.OffsetCommitRequest) {
			r.Topics[0].Partitions[0].LeaderEpoch, r.Topics[0].Partitions[0].Metadata = epoch, &metadata
		})
	}
	s.askInEveryVersion("past the end", commit("simple", 0, 5))
	s.ask("with an epoch", noted(1, 0, 0, "note"))
	s.ask("of -2", commit("simple", 2, -2))
	s.ask("of -7", noted(3, -7, 3, ""))
	s.ask("with too much metadata", noted(4, 1, -1, strings.Repeat("x", 4097)))
	s.ask("to a missing partition", commit("simple", 6, 1))
	s.ask("to a missing topic", with(commit("simple", 0, 1), func(r *kmsg.OffsetCommitRequest) { r.Topics[0].Topic = "missing" }))
	stranger := func(r *kmsg.OffsetCommitRequest) { r.MemberID, r.Generation = "stranger", 1 }
	s.ask("by a stranger", with(commit("simple", 0, 1), stranger))
	s.askInEveryVersion("by a stranger to a missing group", with(commit("missing", 0, 1), stranger))
	s.askInEveryVersion("by partition", fetchCommits("simple", "grouped", 0, 1, 2, 3, 4, 6))
	s.ask("of all topics", fetchCommits("simple", ""))
	s.ask("of a missing topic", fetchCommits("simple", "missing", 0))
	s.ask("of a missing group", fetchCommits("missing", "grouped", 0))
	s.ask("of all topics of a missing group", fetchCommits("missing", ""))
	s.askInEveryVersion("without members", describeGroups("simple", "missing"))
	s.ask("with operations", &kmsg.DescribeGroupsRequest{Groups: []string{"simple"}, IncludeAuthorizedOperations: true})
	s.askInEveryVersion("without members", &kmsg.ListGroupsRequest{})

	s.ask("of -1", noted(5, -1, -1, "note"))
	s.ask("after -1", fetchCommits("simple", "grouped", 5))
	s.ask("of an offset", deleteCommit("simple", "grouped", 1))
	s.ask("of no offset", deleteCommit("simple", "grouped", 5))
	s.ask("of a missing partition", deleteCommit("simple", "grouped", 6))
	s.ask("of a missing topic", deleteCommit("simple", "missing", 0))
	s.ask("of a missing group", deleteCommit("missing", "grouped", 0))
	s.ask("of the empty name", deleteCommit("", "grouped", 0))
	s.ask("after deleting one", fetchCommits("simple", ""))
	s.askInEveryVersion("without members", &kmsg.DeleteGroupsRequest{Groups: []string{"simple", "missing"}})
	s.ask("after deleting the group", fetchCommits("simple", ""))

	s.ask("", commit("emptied", 0, 1))
	s.ask("of the last offset", deleteCommit("emptied", "grouped", 0))
	s.ask("without offsets", describeGroups("emptied"))
	s.ask("for the empty name", commit("", 0, 1))
	s.ask("of the empty name", fetchCommits("", "grouped", 0))
	s.ask("", &kmsg.DeleteGroupsRequest{Groups: []string{"emptied", ""}})
}

// member is a consumer, with a connection of its own since its requests may wait.
type member struct {
	*session
	join kmsg.JoinGroupRequest
	// generation is from its last answer to a join.
	generation int32
}

func (s *session) newMember(group string, instance *string, topics ...string) *member {
	own := *s
	own.socket = nil
	subscription := kmsg.ConsumerMemberMetadata{Topics: topics}
	return &member{session: &own, join: kmsg.JoinGroupRequest{
		Version: 9, Group: group, InstanceID: instance, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}}
}

func (m *member) joined(name string) {
	response := m.receive(name, &m.join).(*kmsg.JoinGroupResponse)
	m.join.MemberID, m.generation = response.MemberID, response.Generation
}

func (m *member) joins(name string) {
	m.send(&m.join)
	m.joined(name)
}

// sync assigns a partition to each of the members.
func (m *member) sync(members ...*member) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{Group: m.join.Group, Generation: m.generation, MemberID: m.join.MemberID, InstanceID: m.join.InstanceID}
	request.ProtocolType, request.Protocol = new("consumer"), new("range")
	for i, each := range members {
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "grouped", Partitions: []int32{int32(i)}}}}
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: each.join.MemberID, MemberAssignment: assignment.AppendTo(nil)})
	}
	return request
}

func (m *member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.join.Group, Generation: m.generation, MemberID: m.join.MemberID, InstanceID: m.join.InstanceID}
}

func (m *member) commit() *kmsg.OffsetCommitRequest {
	return with(commit(m.join.Group, 0, 1), func(r *kmsg.OffsetCommitRequest) {
		r.Generation, r.MemberID, r.InstanceID = m.generation, m.join.MemberID, m.join.InstanceID
	})
}

func (m *member) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: m.join.Group, MemberID: m.join.MemberID, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.join.MemberID, InstanceID: m.join.InstanceID}}}
}

// acts makes each request that names a member and its generation.
func (m *member) acts(name string) {
	m.ask(name, m.heartbeat())
	m.ask(name, m.commit())
	m.ask(name, m.sync())
}

func askToJoin(s *session) {
	m := s.newMember("joined", nil, "grouped")
	type join = *kmsg.JoinGroupRequest
	refused := func(name string, edit func(join)) { s.ask(name, with(new(m.join), edit)) }
	refused("with the empty name", func(r join) { r.Group = "" })
	refused("with no protocol", func(r join) { r.Group, r.Protocols = "refused", nil })
	refused("with no type", func(r join) { r.Group, r.ProtocolType = "refused", "" })
	s.askInEveryVersion("with a short session", with(new(m.join), func(r join) { r.SessionTimeoutMillis = 5999 }))
	refused("with a long session", func(r join) { r.SessionTimeoutMillis = 1800001 })
	refused("by a stranger to a missing group", func(r join) { r.MemberID = "stranger" })
	stranger := s.newMember("missing", nil)
	stranger.join.MemberID, stranger.generation = "stranger", 1
	stranger.acts("in a missing group")
	s.askInEveryVersion("of a missing group", stranger.leave())
	stranger.join.Group = ""
	stranger.acts("in the group with the empty name")
	s.ask("of the group with the empty name", stranger.leave())

	m.joins("for an id")
	m.joins("as the first")
	s.ask("before the assignment", describeGroups("joined"))
	s.ask("before the assignment", m.heartbeat())
	s.ask("before the assignment", m.commit())
	s.ask("of another protocol", with(m.sync(m), func(r *kmsg.SyncGroupRequest) { r.Protocol = new("other") }))
	s.askInEveryVersion("as the leader", m.sync(m))
	s.askInEveryVersion("in a stable group", m.heartbeat())
	s.askInEveryVersion("in a stable group", m.commit())
	s.askInEveryVersion("with a member", describeGroups("joined"))
	s.ask("that are stable", &kmsg.ListGroupsRequest{StatesFilter: []string{"stable"}})
	s.ask("of another type", &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}})
	s.ask("from outside", commit("joined", 0, 1))
	s.ask("with a member", &kmsg.DeleteGroupsRequest{Groups: []string{"joined"}})
	s.ask("of a subscribed topic", deleteCommit("joined", "grouped", 0))
	s.ask("of another topic", deleteCommit("joined", "barrier", 0))
	refused("with another type", func(r join) { r.MemberID, r.ProtocolType = "", "connect" })
	refused("with another protocol", func(r join) { r.MemberID, r.Protocols = "", []kmsg.JoinGroupRequestProtocol{{Name: "other"}} })
	refused("by a stranger", func(r join) { r.MemberID = "stranger" })
	stranger.join.Group = "joined"
	stranger.acts("by a stranger to a stable group")
	s.askInEveryVersion("by a stranger", stranger.leave())
	m.generation++
	m.acts("in another generation")
	s.ask("by the last member", m.leave())
	s.ask("that all have left", describeGroups("joined"))
	m.acts("after leaving")

	old := s.newMember("old", nil, "grouped")
	old.join.Version = 0
	old.joins("in version 0")
	s.askIn(0, "in version 0", old.leave())

}

func askToRebalance(s *session) {
	first, second := s.newMember("shared", nil, "grouped"), s.newMember("shared", nil, "grouped")
	first.joins("")
	first.joins("")
	s.ask("", first.sync(first))
	second.joins("")
	second.send(&second.join)
	harness.Eventually(s.t, "the rebalance", func() bool { return ask[*kmsg.HeartbeatResponse](s, "", first.heartbeat()).ErrorCode != 0 })
	first.acts("in a rebalance")
	first.joins("as the leader of two")
	second.joined("as a follower")
	s.ask("as the leader of two", first.sync(first, second))
	s.ask("as a follower", second.sync())
	second.joins("again as a follower")
	s.ask("by the leader", first.leave())
	s.ask("once the leader has left", second.heartbeat())
	second.joins("as the next leader")
	s.ask("with no assignment", second.sync())
	s.ask("", second.leave())
}

func askAsAStaticMember(s *session) {
	first, second := s.newMember("static", new("a"), "grouped"), s.newMember("static", new("a"), "grouped")
	first.joins("as a static member")
	s.ask("as a static member", first.sync(first))
	second.joins("as a static member that has restarted")
	second.acts("after a restart")
	first.acts("by the fenced member")
	s.ask("by the fenced member", new(first.join))
	s.ask("by the fenced member", first.leave())
	s.ask("with a static member", describeGroups("static"))

	third := s.newMember("static", new("a"), "grouped", "barrier")
	third.joins("as a static member with other topics")
	third.join.MemberID = ""
	s.ask("by instance", third.leave())
	s.ask("by an unknown instance", third.leave())
}
