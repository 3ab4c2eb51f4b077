package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/alloctest"
	"topicfs/internal/enginetest"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

func TestAGroupInOnePartitionCostsNothingForTheOthers(t *testing.T) {
	allocated := func(partitions int) int {
		f, ctx := enginetest.InMemory(t, partitions), t.Context()
		require.NoError(t, f.Topic.CreateGroup(ctx, "g"))
		return alloctest.MinBytes(20, func() {
			found, _ := groups.Of(f.Engine.Source()).InTopic(ctx, "g", enginetest.TopicName)
			positions, _ := f.Topic.Positions(ctx, "g", 7)
			update, _ := f.Topic.UpdateGroup("g")
			require.NoError(t, update.MoveTo(ctx, 7, 0))
			require.NoError(t, update.Store(ctx))
			require.True(t, found)
			require.Equal(t, []engine.Position{{Group: "g", Topic: "t", Partition: 7}}, positions)
		})
	}
	assert.Less(t, allocated(500), allocated(50)*3/2)
}

func TestACommitPastTheEndIsLoweredWhenItsLogIsFirstOpened(t *testing.T) {
	f, ctx := enginetest.InMemory(t, 1), t.Context()
	require.NoError(t, groups.Of(f.Engine.Source()).Store(ctx, "g", []source.Commit{{Topic: enginetest.TopicName, Offset: 5}}))
	require.NoError(t, f.Engine.Close())

	e, err := engine.Open(ctx, "/data", engine.Options{Disk: f.Memory, NoCleaning: true})
	require.NoError(t, err)
	defer e.Close()
	topic, err := e.Topic(ctx, enginetest.TopicName)
	require.NoError(t, err)
	positions, err := topic.Positions(ctx, "g", engine.AllPartitions)
	require.NoError(t, err)
	assert.Equal(t, []engine.Position{{Group: "g", Topic: "t"}}, positions)
}
