package conformance

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/test/internal/harness"
)

type acl = kmsg.CreateACLsRequestCreation

func allow(principal string, operation kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) acl {
	return acl{
		ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: principal, Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

func edited(a acl, edit func(*acl)) acl {
	edit(&a)
	return a
}

func denial(a acl) acl {
	return edited(a, func(a *acl) { a.PermissionType = kmsg.ACLPermissionTypeDeny })
}

func prefixed(a acl) acl {
	return edited(a, func(a *acl) { a.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed })
}

func anyACLs() *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}
}

func deleteACLs(filter *kmsg.DescribeACLsRequest) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: filter.ResourceType, ResourceName: filter.ResourceName, ResourcePatternType: filter.ResourcePatternType,
		Principal: filter.Principal, Host: filter.Host, Operation: filter.Operation, PermissionType: filter.PermissionType,
	}}}
}

func askOfACLs(s *session) {
	type filter = kmsg.DescribeACLsRequest
	read := allow("User:ann", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "orders")
	s.askInEveryVersion("for a topic", &kmsg.CreateACLsRequest{Creations: []acl{read}})
	s.ask("of each shape", &kmsg.CreateACLsRequest{Creations: []acl{
		prefixed(allow("User:bob", kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, "ord")),
		denial(allow("User:*", kmsg.ACLOperationAll, kmsg.ACLResourceTypeTopic, "*")),
		edited(allow("Team:ops", kmsg.ACLOperationAlter, kmsg.ACLResourceTypeCluster, "kafka-cluster"), func(a *acl) { a.Host = "10.0.0.1" }),
		allow("User:eve", kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, "a b"),
	}})
	for name, edit := range map[string]func(*acl){
		"without a name": func(a *acl) { a.ResourceName = "" }, "of a bare name": func(a *acl) { a.Principal = "ann" },
		"for any operation": func(a *acl) { a.Operation = kmsg.ACLOperationAny }, "for another cluster": func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeCluster },
		"from a host's name": func(a *acl) { a.Host, a.ResourceName = "example.org", "apart" }, "from a network": func(a *acl) { a.Host, a.ResourceName = "10.0.0.0/8", "apart" },
	} {
		s.ask(name, &kmsg.CreateACLsRequest{Creations: []acl{edited(read, edit)}})
	}
	s.settle()
	s.ask("", deleteACLs(with(anyACLs(), func(f *filter) { f.ResourceName = new("apart") })))
	s.settle()
	s.askInEveryVersion("of anything", anyACLs())
	for name, edit := range map[string]func(*filter){
		"by name": func(f *filter) { f.ResourceName = new("orders") },
		"that apply": func(f *filter) {
			f.ResourceName, f.ResourcePatternType = new("orders"), kmsg.ACLResourcePatternTypeMatch
		},
		"that are prefixes": func(f *filter) { f.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed },
		"of a principal":    func(f *filter) { f.Principal = new("User:ann") },
		"from a host":       func(f *filter) { f.Host = new("10.0.0.1") },
		"of an operation":   func(f *filter) { f.Operation = kmsg.ACLOperationWrite },
		"that deny":         func(f *filter) { f.PermissionType = kmsg.ACLPermissionTypeDeny },
		"of groups":         func(f *filter) { f.ResourceType = kmsg.ACLResourceTypeGroup },
	} {
		s.ask(name, with(anyACLs(), edit))
	}
	s.ask("that apply", deleteACLs(with(anyACLs(), func(f *filter) {
		f.ResourceName, f.ResourcePatternType = new("orders"), kmsg.ACLResourcePatternTypeMatch
	})))
	s.askInEveryVersion("of anything", deleteACLs(anyACLs()))
}

type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion

func removeUser(name string, mechanism int8) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: name, Mechanism: mechanism}}}
}

func askOfUsers(s *session) {
	credential := func(name string, mechanism int8, iterations int32) upsertion {
		return upsertion{Name: name, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: make([]byte, 32*int(mechanism))}
	}
	set := func(name string, upsertions ...upsertion) {
		s.ask(name, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: upsertions})
		s.settle()
	}
	describe := func(name string, users ...string) {
		request := &kmsg.DescribeUserSCRAMCredentialsRequest{}
		for _, user := range users {
			request.Users = append(request.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
		}
		s.ask(name, request)
	}
	set("of two users", credential("ann", 1, 4096), credential("bob", 2, 8192))
	set("of a second mechanism", credential("ann", 2, 16384))
	set("that are unfit", credential("few", 1, 4095), credential("many", 1, 16385), credential("", 1, 4096), credential("odd", 3, 4096))
	set("of one twice", credential("twice", 1, 4096), credential("twice", 1, 8192))
	describe("of all")
	describe("by name", "ann", "missing", "bob", "bob")
	s.ask("to delete one", removeUser("ann", 1))
	s.ask("to delete none", removeUser("bob", 1))
	s.settle()
	describe("after a deletion")
	set("of both mechanisms", credential("both", 1, 4096), credential("both", 2, 4096))

	s.ask("without SASL", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	s.ask("without SASL", &kmsg.SASLAuthenticateRequest{})
}

func quota() *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{ValidateOnly: true, Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: new("ann")}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: 1000}},
	}}}
}

func quorum() *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}
}

func reassign(topic string, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: timeoutMillis, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}},
	}}
}

func elect(topic string) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
}

func feature(name string, level int16) *kmsg.UpdateFeaturesRequest {
	return &kmsg.UpdateFeaturesRequest{TimeoutMillis: timeoutMillis, ValidateOnly: true, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: name, MaxVersionLevel: level, UpgradeType: 1},
	}}
}

func askAsToolsDo(s *session) {
	s.askInEveryVersion("of the metadata", quorum())
	s.askInEveryVersion("to the same level", feature("group.version", 1))
	s.ask("to a higher level", feature("group.version", 9))
	s.ask("of no known feature", feature("unknown.version", 1))
	s.ask("of all", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMillis})
	s.askInEveryVersion("to the same broker", reassign("barrier", []int32{1}))
	s.ask("to another broker", reassign("barrier", []int32{2}))
	s.ask("to cancel", reassign("barrier", nil))
	s.ask("of a missing topic", reassign("missing", []int32{1}))
	s.askInEveryVersion("of a partition", elect("barrier"))
	s.ask("of a missing topic", elect("missing"))
	s.askInEveryVersion("of all", &kmsg.DescribeClientQuotasRequest{})
	s.ask("of a user", quota())
	s.ask("by a stranger", &kmsg.ShareGroupHeartbeatRequest{GroupID: "shared", MemberID: "m", MemberEpoch: 1})
	s.ask("by a stranger", &kmsg.StreamsGroupHeartbeatRequest{Group: "streamed", MemberID: "m", MemberEpoch: -1})
}

type heartbeat = kmsg.ConsumerGroupHeartbeatRequest

func joining(group, id string, topics ...string) *heartbeat {
	return &heartbeat{Group: group, MemberID: id, RebalanceTimeoutMillis: 600_000, SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}}
}

func describeConsumers(groups ...string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Groups: groups}
}

func askAsConsumers(s *session) {
	topic := s.create("modern", 2)
	ranged := func(id string) *heartbeat {
		return with(joining("modern", id, "modern"), func(h *heartbeat) { h.ServerAssignor, h.InstanceID = new("range"), new(id+"-instance") })
	}
	for name, edit := range map[string]func(*heartbeat){
		"without a group": func(h *heartbeat) { h.Group = "" }, "without an id": func(h *heartbeat) { h.MemberID = "" },
		"without topics": func(h *heartbeat) { h.SubscribedTopicNames = nil }, "without a timeout": func(h *heartbeat) { h.RebalanceTimeoutMillis = -1 },
		"with no known assignor": func(h *heartbeat) { h.ServerAssignor = new("sticky") }, "with a bad pattern": func(h *heartbeat) { h.SubscribedTopicRegex = new("(") },
		"with an empty rack": func(h *heartbeat) { h.RackID = new("") }, "at the epoch -3": func(h *heartbeat) { h.MemberEpoch = -3 },
		"to a missing group": func(h *heartbeat) { h.Group, h.MemberEpoch = "missing", 1 },
	} {
		s.ask(name, with(ranged("a"), edit))
	}
	epochs := map[string]int32{}
	send := func(name string, request *heartbeat) {
		if response := ask[*kmsg.ConsumerGroupHeartbeatResponse](s, name, request); response.ErrorCode == 0 {
			epochs[request.MemberID] = response.MemberEpoch
		}
	}
	owning := func(id string, partitions ...int32) *heartbeat {
		return with(ranged(id), func(h *heartbeat) {
			h.MemberEpoch, h.Topics = epochs[id], []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: topic, Partitions: partitions}}
		})
	}
	commitAt := func(name string, version int16, epoch int32) {
		s.askIn(version, name, with(commit("modern", 0, 1), func(r *kmsg.OffsetCommitRequest) { r.MemberID, r.Generation, r.Topics[0].Topic = "a", epoch, "modern" }))
	}
	send("to join", ranged("a"))
	first := epochs["a"]
	send("with all", owning("a", 0, 1))
	send("with nothing new", &heartbeat{Group: "modern", MemberID: "a", MemberEpoch: first, RebalanceTimeoutMillis: -1})
	send("of a second member", ranged("b"))
	send("that must revoke", owning("a", 0, 1))
	s.askInEveryVersion("in a rebalance", describeConsumers("modern", "missing"))
	send("that has revoked", owning("a", 0))
	send("that gets its share", owning("b"))
	s.ask("with operations", with(describeConsumers("modern"), func(r *kmsg.ConsumerGroupDescribeRequest) { r.IncludeAuthorizedOperations = true }))
	s.ask("of the consumer type", &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}})
	s.ask("of the consumer type", describeGroups("modern"))
	for name, epoch := range map[string]int32{"its epoch": epochs["a"], "an earlier epoch": first, "a later epoch": epochs["a"] + 1} {
		commitAt(fmt.Sprint("by a consumer at ", name), 9, epoch)
	}
	commitAt("by a consumer in an old version", 8, epochs["a"])
	s.ask("of a subscribed topic of consumers", deleteCommit("modern", "modern", 0))
	s.ask("with consumers", &kmsg.DeleteGroupsRequest{Groups: []string{"modern"}})
	send("at a later epoch", with(owning("a", 0), func(h *heartbeat) { h.MemberEpoch++ }))
	send("by a stranger", with(owning("a"), func(h *heartbeat) { h.MemberID, h.InstanceID = "stranger", nil }))

	heir := with(ranged("b"), func(h *heartbeat) { h.MemberID = "heir" })
	send("as an instance that runs", heir)
	epochs["b"] = -2
	send("to stay away", owning("b"))
	s.ask("with one away", describeConsumers("modern"))
	send("as an instance that is away", heir)
	epochs["b"] = epochs["heir"]
	send("by one that was replaced", owning("b", 1))
	epochs["a"] = -1
	send("to leave", owning("a"))
	s.ask("of a consumer's instance", &kmsg.LeaveGroupRequest{Group: "modern", Members: []kmsg.LeaveGroupRequestMember{{InstanceID: heir.InstanceID}}})
	harness.Eventually(s.t, "the group to be empty", func() bool {
		return ask[*kmsg.ConsumerGroupDescribeResponse](s, "", describeConsumers("modern")).Groups[0].State == "Empty"
	})
	s.ask("that has lost its consumers", &kmsg.DeleteGroupsRequest{Groups: []string{"modern"}})
}
