package conformance

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// unixNeed is the least mode of the topics that lets another Unix user than the owner through.
type unixNeed int

const (
	anyMode unixNeed = iota
	mode711
	mode755
	mode777
	noMode
)

// rightsRow is a request that is sent as each principal. It changes nothing that a later one would see.
type rightsRow struct {
	name    string
	request kmsg.Request
	unix    unixNeed
	// open says that no ACL has a say. lists says that the answer leaves out what may not be seen, and refuses nothing.
	open, lists bool
}

// rightsRows is for the nth principal. The topics t, u and public exist, and so do the transactional id x, the group g,
// which has an offset in t, and the group c, which has a member in t.
func (s *session) rightsRows(n int) []rightsRow {
	const group, id = "g", "x"
	inTransaction := func(d *draft) { d.Attributes, d.ProducerID, d.ProducerEpoch, d.FirstSequence = 0x10, 7777, 0, 0 }
	broker := kmsg.ConfigResourceTypeBroker
	return []rightsRow{
		{request: produce("t", 0, s.batch()), unix: mode777},
		{name: "to a missing topic", request: produce("t-missing", 0, s.batch())},
		{name: "in a transaction", request: with(produce("t", 0, s.batch(inTransaction)), func(r *kmsg.ProduceRequest) { r.TransactionID = new(id) }), unix: noMode},
		{request: fetch("t", 0), unix: mode755},
		{name: "of another topic", request: fetch("u", 0), unix: mode755},
		{name: "of a topic that all may read", request: fetch("public", 0), unix: mode755},
		{request: listOffsets("t", 0, -1), unix: mode755},
		{request: with(metadata("t"), func(r *kmsg.MetadataRequest) { r.IncludeTopicAuthorizedOperations = true }), unix: mode711},
		{name: "of a missing topic", request: metadata("t-missing")},
		{name: "that makes a topic", request: with(metadata(fmt.Sprint("t-made-", n)), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true }), unix: noMode},
		{name: "of all", request: &kmsg.MetadataRequest{}, unix: mode711, lists: true},
		{request: with(commit(group, 0, 1), func(r *kmsg.OffsetCommitRequest) { r.Topics[0].Topic = "t" }), unix: mode777},
		{request: fetchCommits(group, "t", 0), unix: mode755},
		{name: "of all topics", request: fetchCommits(group, ""), unix: mode755, lists: true},
		{name: "of a group", request: &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{group}}},
		{name: "of a transactional id", request: &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKeys: []string{id}}},
		{request: with(&s.newMember(group, nil, "t").join, func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" }), unix: mode777},
		{request: &kmsg.HeartbeatRequest{Group: group, MemberID: "stranger"}},
		{request: &kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: "stranger"}}}},
		{request: &kmsg.SyncGroupRequest{Group: group, MemberID: "stranger", ProtocolType: new("consumer"), Protocol: new("range")}},
		{request: &kmsg.DescribeGroupsRequest{Groups: []string{group}, IncludeAuthorizedOperations: true}, unix: mode755},
		{request: &kmsg.ListGroupsRequest{}, unix: mode755, lists: true},
		{request: &kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1"}, open: true},
		{request: with(creation(newTopic("t-new", 1)), func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }), unix: noMode},
		{request: deletion(fmt.Sprint("t-doomed-", n)), unix: noMode},
		{request: &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "t", Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)},
		}}, unix: mode777},
		{request: kmsg.NewPtrInitProducerIDRequest()},
		{name: "of a transactional id", request: with(kmsg.NewPtrInitProducerIDRequest(), func(r *kmsg.InitProducerIDRequest) {
			r.TransactionalID, r.TransactionTimeoutMillis = new(id), timeoutMillis
		}), unix: noMode},
		{request: &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "t", Partitions: make([]kmsg.OffsetForLeaderEpochRequestTopicPartition, 1)},
		}}, unix: mode755},
		{request: &kmsg.AddPartitionsToTxnRequest{TransactionalID: id, ProducerID: 7777, Topics: []kmsg.AddPartitionsToTxnRequestTopic{
			{Topic: "t", Partitions: []int32{0}},
		}}, unix: noMode},
		{request: &kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: 7777, Group: group}, unix: noMode},
		{request: &kmsg.EndTxnRequest{TransactionalID: id, ProducerID: 7777}, unix: noMode},
		{request: &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{
			{ProducerID: 7777, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "u", Partitions: []int32{0}}}},
		}}, unix: mode777},
		{request: &kmsg.TxnOffsetCommitRequest{TransactionalID: id, Group: group, ProducerID: 7777, Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: "t", Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1)},
		}}, unix: noMode},
		{request: with(anyACLs(), func(r *kmsg.DescribeACLsRequest) { r.Principal = new("User:absent") }), unix: noMode},
		{request: &kmsg.CreateACLsRequest{Creations: []acl{allow("User:other", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "t")}}, unix: noMode},
		{request: deleteACLs(with(anyACLs(), func(r *kmsg.DescribeACLsRequest) { r.Principal = new("User:absent") })), unix: noMode},
		{request: describe("t"), unix: mode755},
		{name: "of the broker", request: with(describe("1"), func(r *kmsg.DescribeConfigsRequest) { r.Resources[0].ResourceType = broker })},
		{request: with(replace("t"), func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true }), unix: mode777},
		{request: &kmsg.DescribeLogDirsRequest{}, unix: mode711, lists: true},
		{request: &kmsg.CreatePartitionsRequest{TimeoutMillis: timeoutMillis, ValidateOnly: true, Topics: []kmsg.CreatePartitionsRequestTopic{
			{Topic: "t", Count: 2},
		}}, unix: mode777},
		{request: &kmsg.DeleteGroupsRequest{Groups: []string{"c"}}, unix: mode777},
		{request: elect("t"), unix: noMode},
		{request: with(alter("t", kmsg.IncrementalAlterConfigOpSet, "segment.ms=9999"), onlyValidate), unix: mode777},
		{name: "of the broker", request: with(alter("1", kmsg.IncrementalAlterConfigOpSet, "log.cleaner.threads=1"), func(r *kmsg.IncrementalAlterConfigsRequest) {
			r.ValidateOnly, r.Resources[0].ResourceType = true, broker
		}), unix: noMode},
		{request: reassign("t", nil), unix: noMode},
		{request: &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMillis}},
		{request: deleteCommit(group, "u", 0), unix: mode777},
		{request: &kmsg.DescribeClientQuotasRequest{}},
		{request: quota(), unix: noMode},
		{request: &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "absent"}}}, unix: noMode},
		{request: removeUser("absent", 1), unix: noMode},
		{request: quorum()},
		{request: feature("group.version", 1), unix: noMode},
		{request: &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true}},
		{request: &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "t", Partitions: []int32{0}}}}, unix: mode755},
		{request: &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}, unix: noMode},
		{request: &kmsg.ListTransactionsRequest{DurationFilterMillis: -1}, unix: noMode, lists: true},
		{request: with(joining("c", "stranger", "t"), func(h *heartbeat) { h.MemberEpoch = 1 }), unix: mode777},
		{request: with(describeConsumers("c"), func(r *kmsg.ConsumerGroupDescribeRequest) { r.IncludeAuthorizedOperations = true }), unix: mode755},
		{name: "after the login", request: &kmsg.SASLAuthenticateRequest{}, open: true},
		{name: "after the login", request: &kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"}, open: true},
	}
}

// refusedToAll has no rows, since topicfs answers these before it looks at the group.
var refusedToAll = []kmsg.Key{kmsg.ShareGroupHeartbeat, kmsg.StreamsGroupHeartbeat}
