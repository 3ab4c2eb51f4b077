package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

func TestATopicsLife(t *testing.T) {
	f := newFake(t, 1)
	f.connect("num.partitions=2", "retention.ms=1h")
	s := f.source
	require.NoError(t, s.CreateTopic(f.ctx, "new", source.Access{}))
	assert.ErrorIs(t, s.CreateTopic(f.ctx, "new", source.Access{}), fault.Exists)
	names, err := s.Topics(f.ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"new", "t"}, names)

	f.topic, err = s.topic(f.ctx, "new")
	require.NoError(t, err)
	assert.Equal(t, 2, f.topic.Info().Partitions)
	assert.EqualValues(t, 3_600_000, f.topic.Info().Settings.RetentionMs)
	require.NoError(t, f.topic.Grow(f.ctx, 3))
	assert.ErrorIs(t, f.topic.Grow(f.ctx, 2), fault.Invalid)
	f.append(2, "a")

	assert.ErrorIs(t, s.DeleteEmptyTopic(f.ctx, "new"), fault.NotEmpty)
	require.NoError(t, f.topic.partition(2).DeleteBefore(f.ctx, 1))
	require.NoError(t, s.DeleteEmptyTopic(f.ctx, "new"))
	assert.Nil(t, f.TopicInfo("new"))
	assert.ErrorIs(t, f.write(0, oneBatch(1, "a")).Err, fault.Stale)
	_, err = s.Topic(f.ctx, "new")
	assert.ErrorIs(t, err, fault.NotFound)
}

func TestSettingsAreSetAndInheritedAgain(t *testing.T) {
	f := newFake(t, 1)
	for value, want := range map[string]settings.Entry{
		"2h": {Key: "retention.ms", Value: "7200000", Set: true},
		"":   {Key: "retention.ms", Value: "604800000"},
	} {
		require.NoError(t, f.topic.Configure(f.ctx, "retention.ms", value))
		entries, err := f.topic.Config(f.ctx)
		require.NoError(t, err)
		assert.Contains(t, entries, want)
	}
	for key, value := range map[string]string{"retention.ms": "soon", "partitioner": "crc32", "replication.factor": "4"} {
		assert.ErrorIs(t, f.topic.Configure(f.ctx, key, value), fault.Invalid, key)
	}
}

func TestAGroupsLife(t *testing.T) {
	f := newFake(t, 2)
	require.NoError(t, f.topic.CreateGroup(f.ctx, "g", []int64{1, 2}))
	assert.ErrorIs(t, f.topic.CreateGroup(f.ctx, "g", []int64{0, 0}), fault.Exists)
	f.RehashCoordinators()
	require.NoError(t, source.SetNextOffsets(f.ctx, f.topic, "g", map[int]int64{1: 5}))
	offsets, err := source.NextOffsets(f.ctx, f.topic, "g")
	require.NoError(t, err)
	assert.Equal(t, []int64{1, 5}, offsets)
	names, err := f.topic.GroupNames(f.ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"g"}, names)
	commits, err := f.source.Commits(f.ctx, nil)
	require.NoError(t, err)
	assert.Contains(t, commits, source.Commit{Group: "g", Topic: "t", Partition: 1, Offset: 5, Metadata: retainedMark})

	require.NoError(t, f.topic.DeleteGroup(f.ctx, "g"))
	_, err = source.NextOffsets(f.ctx, f.topic, "g")
	assert.ErrorIs(t, err, fault.NotFound)
	names, err = f.source.Groups(f.ctx)
	require.NoError(t, err)
	assert.Empty(t, names)
}

func TestAGroupWithMembersIsDescribedAndNotMoved(t *testing.T) {
	f := newFake(t, 2)
	f.other(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.ClientID("app"), kgo.DisableAutoCommit())
	_, err := f.WaitGroupStable(f.ctx, "g", 1)
	require.NoError(t, err)
	membership, err := f.source.Members(f.ctx, "g")
	require.NoError(t, err)
	require.Len(t, membership.Members, 1)
	assert.Equal(t, "app", membership.Members[0].ClientID)
	assert.ElementsMatch(t, []int32{0, 1}, membership.Members[0].Assignment["t"])
	assert.ErrorIs(t, source.SetNextOffsets(f.ctx, f.topic, "g", map[int]int64{0: 0}), fault.Busy)

	membership, err = f.source.Members(f.ctx, "unknown")
	require.NoError(t, err)
	assert.Equal(t, source.Membership{State: source.GroupEmpty}, membership)
}
