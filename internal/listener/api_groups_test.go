package listener

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
)

func TestACommitPastTheEndShowsTheSameEverywhere(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.engine.CreateTopic(f.ctx(), "t", engine.Access{Mode: 0o755}))
	topic, err := f.engine.Topic(f.ctx(), "t")
	require.NoError(t, err)
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 10, -1)
	require.NoError(t, kadm.NewClient(f.client()).CommitAllOffsets(f.ctx(), "g", offsets))
	for end := range int64(13) {
		positions, err := topic.Positions(f.ctx(), "g", 0)
		require.NoError(t, err)
		assert.Equal(t, []engine.Position{{Group: "g", Topic: "t", Next: 10, End: end}}, positions)
		commits, err := groups.Of(f.engine.Source()).Commits(f.ctx(), nil)
		require.NoError(t, err)
		whole, err := groups.Of(f.engine.Source()).Positions(f.ctx(), commits)
		require.NoError(t, err)
		assert.Equal(t, [2]int64{10, max(end-10, 0)}, [2]int64{whole[0].Next, whole[0].Lag()})

		update, err := topic.UpdateGroup("g")
		require.NoError(t, err)
		require.NoError(t, update.MoveTo(f.ctx(), 0, 10), "a saved copy can be written back")
		require.NoError(t, topic.Append(f.ctx(), 0, &engine.Record{Value: []byte("x")}))
	}
}

// consumer is a member of the group g that notes what it is told.
type consumer struct {
	*kgo.Client
	mu      sync.Mutex
	revoked int
}

func (f *fixture) consumer(options ...kgo.Opt) *consumer {
	c := &consumer{}
	taken := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.revoked += len(partitions["t"])
	}
	c.Client = f.client(append(options, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(20*time.Millisecond), kgo.OnPartitionsRevoked(taken), kgo.OnPartitionsLost(taken))...)
	return c
}

func (c *consumer) partitionsTaken() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.revoked
}

// awaitShares waits until the group is stable, with so many members that share four partitions evenly.
func (f *fixture) awaitShares(members int) {
	f.t.Helper()
	require.Eventually(f.t, func() bool {
		membership := f.server.coordinator.Members("g")
		for _, m := range membership.Members {
			if len(m.Assignment["t"]) != 4/members {
				return false
			}
		}
		return membership.State == "Stable" && len(membership.Members) == members
	}, patience, pollInterval)
}

func TestEagerAndCooperativeRebalances(t *testing.T) {
	for taken, balancer := range map[int]kgo.GroupBalancer{4: kgo.RangeBalancer(), 2: kgo.CooperativeStickyBalancer()} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			f := newFixture(t, "num.partitions=4")
			f.createTopic("t")
			first := f.consumer(kgo.Balancers(balancer))
			f.awaitShares(1)
			second := f.consumer(kgo.Balancers(balancer))
			f.awaitShares(2)
			assert.Equal(t, taken, first.partitionsTaken())
			second.Close()
			f.awaitShares(1)
		})
	}
}

func TestClientsAndFilesShareAGroup(t *testing.T) {
	f := newFixture(t, "num.partitions=4")
	topic, ctx := f.createTopic("t"), f.ctx()
	f.dial().produce("t", newBatch(nil, "a", "b", "c"))
	move := func(next int64) error {
		update, err := topic.UpdateGroup("g")
		require.NoError(t, err)
		require.NoError(t, update.MoveTo(ctx, 0, next))
		return update.Store(ctx)
	}
	c := f.consumer(kgo.ClientID("app"))
	require.NoError(t, c.CommitRecords(ctx, c.PollRecords(ctx, 1).Records()...))
	positions, err := topic.Positions(ctx, "g", engine.AllPartitions)
	require.NoError(t, err)
	assert.Equal(t, []engine.Position{{Group: "g", Topic: "t", Next: 1, End: 3}, {Group: "g", Topic: "t", Partition: 1, Uncommitted: true}}, positions[:2])

	// The member outlasts the server, and so does the refusal.
	id, generation := c.GroupMetadata()
	f.restart()
	topic, err = f.engine.Topic(ctx, "t")
	require.NoError(t, err)
	for _, err := range []error{move(2), topic.DeleteGroup(ctx, "g"), f.createTopic("u").CreateGroup(ctx, "g")} {
		assert.ErrorIs(t, err, fault.Busy)
		assert.ErrorContains(t, err, id+" (client app on 127.0.0.1)")
	}
	require.NoError(t, c.CommitRecords(ctx, c.PollRecords(ctx, 1).Records()...))
	_, now := c.GroupMetadata()
	assert.Equal(t, generation, now)
	assert.Zero(t, c.partitionsTaken())

	c.Close()
	require.NoError(t, move(1))
	assert.Equal(t, "b", string(f.consumer().PollRecords(ctx, 1).Records()[0].Value))
}

func commitRequest(version int16, name, topic string, partitions ...kmsg.OffsetCommitRequestTopicPartition) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: version, Group: name, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func commitCodes(response kmsg.Response) (codes []int16) {
	for _, p := range response.(*kmsg.OffsetCommitResponse).Topics[0].Partitions {
		codes = append(codes, p.ErrorCode)
	}
	return codes
}

func TestOffsetsInEveryVersion(t *testing.T) {
	f := newFixture(t, "num.partitions=3")
	f.createTopic("t")
	type partition = kmsg.OffsetCommitRequestTopicPartition
	w := f.dial()
	for version := int16(1); version <= 9; version++ {
		name := fmt.Sprint("a/b ", version)
		committed := ask[kmsg.Response](w, commitRequest(max(version, 2), name, "t",
			partition{Metadata: new("note")}, partition{Partition: 1, Metadata: new(strings.Repeat("x", 4097))}, partition{Partition: 3}))
		assert.Equal(t, []int16{0, kerr.OffsetMetadataTooLarge.Code, kerr.UnknownTopicOrPartition.Code}, commitCodes(committed))

		fetched := ask[*kmsg.OffsetFetchResponse](w, &kmsg.OffsetFetchRequest{
			Version: version, Group: name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{1, 0, 1}}},
			Groups: []kmsg.OffsetFetchRequestGroup{{Group: name, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: []int32{1, 0, 1}}}}},
		})
		var got []string
		for _, topic := range fetched.Topics {
			for _, p := range topic.Partitions {
				got = append(got, fmt.Sprint(p.ErrorCode, p.Offset, *p.Metadata))
			}
		}
		for _, g := range fetched.Groups {
			for _, p := range g.Topics[0].Partitions {
				got = append(got, fmt.Sprint(p.ErrorCode, p.Offset, *p.Metadata))
			}
		}
		assert.Equal(t, []string{"0 0note", "0 -1"}, got, "version %d", version)
	}
	assert.Equal(t, []int16{kerr.InvalidGroupID.Code}, commitCodes(ask[kmsg.Response](w, commitRequest(9, "\xff", "t", partition{}))))
	assert.Equal(t, []int16{kerr.UnknownTopicOrPartition.Code}, commitCodes(ask[kmsg.Response](w, commitRequest(9, "g", "none", partition{}))))
}

func TestGroupAdministration(t *testing.T) {
	f := newFixture(t, "num.partitions=4")
	ctx, admin := f.ctx(), kadm.NewClient(f.client())
	for _, name := range []string{"t", "u"} {
		require.NoError(t, f.createTopic(name).CreateGroup(ctx, "g"))
	}
	c := f.consumer(kgo.InstanceID("one"))
	f.awaitShares(1)

	described, err := admin.DescribeGroups(ctx, "g", "none")
	require.NoError(t, err)
	assert.Equal(t, "Dead", described["none"].State)
	assert.Len(t, described.AssignedPartitions()["t"], 4)
	listed, err := admin.ListGroups(ctx, "stable")
	require.NoError(t, err)
	assert.Equal(t, []string{"g"}, listed.Groups())
	listed, err = admin.ListGroups(ctx, "Empty")
	require.NoError(t, err)
	assert.Empty(t, listed)

	_, err = admin.DeleteGroup(ctx, "g")
	assert.ErrorIs(t, err, kerr.NonEmptyGroup)
	deleted, err := admin.DeleteOffsets(ctx, "g", kadm.TopicsSet{"t": {0: {}}, "u": {0: {}}})
	require.NoError(t, err)
	assert.Equal(t, kadm.DeleteOffsetsResponses{"t": {0: kerr.GroupSubscribedToTopic}, "u": {0: nil}}, deleted)
	offsets, err := admin.FetchOffsets(ctx, "g")
	require.NoError(t, err)
	assert.Len(t, offsets.Sorted(), 7)
	assert.ErrorIs(t, admin.CommitAllOffsets(ctx, "g", offsets.Offsets()), kerr.UnknownMemberID)

	c.Close() // a static member does not leave by itself
	left, err := admin.LeaveGroup(ctx, kadm.LeaveGroup("g").InstanceIDs("one"))
	require.NoError(t, err)
	require.True(t, left.Ok())
	_, err = admin.DeleteGroup(ctx, "g")
	require.NoError(t, err)
	_, err = admin.DeleteGroup(ctx, "g")
	assert.ErrorIs(t, err, kerr.GroupIDNotFound)
	names, err := f.engine.Source().Groups(ctx)
	require.NoError(t, err)
	assert.Empty(t, names)
}

func TestAGroupNeedsTheRightsOfItsFiles(t *testing.T) {
	f := newFixture(t)
	topic, ctx := f.createTopic("t"), f.ctx()
	guest, stranger := f.as(4001), f.as(4002)
	join := func(c *conn, name string, topics ...string) *kmsg.JoinGroupResponse {
		subscription := kmsg.ConsumerMemberMetadata{Topics: topics}
		return c.joinGroup(ctx, &kmsg.JoinGroupRequest{
			Group: name, SessionTimeoutMillis: 600_000, ProtocolType: "consumer",
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
		}).(*kmsg.JoinGroupResponse)
	}
	commit := commitRequest(9, "g", "t", kmsg.OffsetCommitRequestTopicPartition{})
	denied := kerr.GroupAuthorizationFailed.Code

	assert.Equal(t, denied, join(guest, "g", "t").ErrorCode)
	assert.Equal(t, []int16{kerr.TopicAuthorizationFailed.Code}, commitCodes(guest.offsetCommit(ctx, commit)))
	require.NoError(t, topic.CreateGroup(ctx, "g"))
	assert.Equal(t, denied, join(guest, "g").ErrorCode, "a member without topics would still keep others from committing")
	f.awaitLog("user 4001 may not commit for the group g in t")

	require.NoError(t, topic.Chown(ctx, "groups/g", 4001, -1))
	require.NoError(t, topic.Chmod(ctx, "groups/g", 0o700))
	assert.Equal(t, []int16{0}, commitCodes(guest.offsetCommit(ctx, commit)))
	assert.Equal(t, denied, guest.deleteGroup(ctx, "g"), "rmdir needs the right to write groups/")
	member := join(guest, "g", "t")
	require.Zero(t, member.ErrorCode)

	assert.Equal(t, denied, stranger.leaveGroup(ctx, &kmsg.LeaveGroupRequest{Group: "g", MemberID: member.MemberID}).(*kmsg.LeaveGroupResponse).ErrorCode)
	assert.Equal(t, denied, stranger.syncGroup(ctx, &kmsg.SyncGroupRequest{Group: "g", MemberID: member.MemberID, Generation: 1}).(*kmsg.SyncGroupResponse).ErrorCode)
	assert.Equal(t, denied, stranger.describeGroups(ctx, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).(*kmsg.DescribeGroupsResponse).Groups[0].ErrorCode)
	assert.Empty(t, stranger.listGroups(ctx, &kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).Groups)
	assert.Empty(t, stranger.fetchOffsets(ctx, kmsg.OffsetFetchRequestGroup{Group: "g"}, false).Topics)
	assert.Len(t, guest.fetchOffsets(ctx, kmsg.OffsetFetchRequestGroup{Group: "g"}, false).Topics, 1)

	require.Zero(t, join(guest, "workers").ErrorCode)
	assert.Equal(t, denied, join(stranger, "workers").ErrorCode)
}

// The fixture has a name to encode, a name too long for a file, commits with metadata, and a static member.
func TestGroupsOfFormat1OpenWhole(t *testing.T) {
	f := newFixture(t, "retention.ms=-1")
	f.stop()
	f.dir = t.TempDir()
	require.NoError(t, os.CopyFS(f.dir, os.DirFS("testdata/groups-1")))
	f.start()
	for name, want := range map[string]int64{"a/b": 2, strings.Repeat("long", 100): 3} {
		offsets, err := kadm.NewClient(f.client()).FetchOffsets(f.ctx(), name)
		require.NoError(t, err)
		require.Len(t, offsets.Sorted(), 1)
		assert.Equal(t, want, offsets["t"][0].At)
		assert.Equal(t, "new", offsets["t"][0].Metadata)
	}
	members := f.server.coordinator.Members("g").Members
	require.Len(t, members, 1)
	assert.Len(t, members[0].Assignment["t"], 4)
}

func TestAStoredFolderKeepsItsEpochsAndWhatClientsSet(t *testing.T) {
	f := newFixture(t)
	f.stop()
	require.NoError(t, os.RemoveAll(f.dir))
	require.NoError(t, os.CopyFS(f.dir, os.DirFS("testdata/epochs-1")))
	f.start()
	w := f.dial()
	assert.EqualValues(t, 1, f.server.leaderEpoch)
	batches := batchesIn(t, w.fetch(fetchRequest("t", 1000, 0))[0].RecordBatches)
	require.Len(t, batches, 2)
	assert.Equal(t, []int32{0, 1}, []int32{batches[0].LeaderEpoch(), batches[1].LeaderEpoch()})

	commits := ask[*kmsg.OffsetFetchResponse](w, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).Topics[0].Partitions
	assert.Equal(t, []kmsg.OffsetFetchResponseTopicPartition{
		{Partition: 0, Offset: 2, LeaderEpoch: 1, Metadata: new("note")},
		{Partition: 1, Offset: -2, LeaderEpoch: -1, Metadata: new("")},
	}, commits)

	configs := ask[*kmsg.DescribeConfigsResponse](w, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"leader.replication.throttled.replicas", "min.insync.replicas"},
	}}}).Resources[0].Configs
	require.Len(t, configs, 2)
	assert.Equal(t, []string{"0:1", "2"}, []string{*configs[0].Value, *configs[1].Value})
}

func TestAPatternMatchesOnlyWhatItsMemberMayDescribe(t *testing.T) {
	f := newSASLFixture(t, "allow ann read group g", "allow ann read topic log*", "deny ann all topic log-secret")
	for _, name := range []string{"log-1", "log-secret", "a-log-1"} {
		f.createTopic(name)
	}
	w, shown := f.ann(), f.createTopic("log-2").Info().ID
	join := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: "m", SubscribedTopicRegex: new("log-([2-9]|s.*)|log"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	assert.Equal(t, []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{{TopicID: shown, Partitions: []int32{0}}},
		ask[*kmsg.ConsumerGroupHeartbeatResponse](w, join).Assignment.Topics)
	for _, pattern := range []string{"x)|(.*", "(a-long-name){1000}", strings.Repeat("a", maxPatternBytes+1)} {
		join.SubscribedTopicRegex = &pattern
		assert.Equal(t, kerr.InvalidRegularExpression.Code, ask[*kmsg.ConsumerGroupHeartbeatResponse](w, join).ErrorCode)
	}
}
