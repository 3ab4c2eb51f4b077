package engine_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/alloctest"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
)

func TestNamesThatCollideAreFoundWithoutAListing(t *testing.T) {
	e, ctx, made := enginetest.InMemory(t, 1).Engine, t.Context(), 0
	create := func(name string) error { return e.CreateTopic(ctx, name, engine.Access{}) }
	require.NoError(t, create("a.b_c.d"))
	require.NoError(t, create(strings.Repeat("a.", 20)))
	for _, name := range []string{"a_b_c_d", "a.b.c.d", "a_b.c_d", strings.Repeat("a_", 20)} {
		assert.ErrorIs(t, create(name), fault.Invalid, name)
	}
	assert.ErrorIs(t, create("a.b_c.d"), fault.Exists)

	allocated := func(topics int) int {
		for ; made < topics; made++ {
			require.NoError(t, create(fmt.Sprint("t_", made)))
		}
		return alloctest.MinBytes(20, func() { _ = create("t.0") })
	}
	few := allocated(20)
	assert.Less(t, allocated(200), few*3/2)
}

func TestATopicKnowsItsLastAppend(t *testing.T) {
	f := enginetest.InFolder(t, t.TempDir(), 3)
	assert.Zero(t, f.Topic.LastAppend())
	for _, partition := range []int{2, 1} {
		f.Advance(time.Minute)
		f.Append(partition, batch.Record{Value: []byte("v")})
		assert.True(t, f.Now().Equal(f.Topic.LastAppend()))
	}
	f.Restart()
	assert.False(t, f.Topic.LastAppend().IsZero())
	assert.True(t, f.Partition(1).LastAppend().Equal(f.Topic.LastAppend()))
}

func TestGrowingACompactedTopicWarnsOnlyIfItHoldsRecords(t *testing.T) {
	var logged strings.Builder
	ctx, log := t.Context(), slog.New(slog.NewTextHandler(&logged, nil))
	e, err := engine.Open(ctx, t.TempDir(), engine.Options{Config: []string{"cleanup.policy=compact"}, Log: log, NoCleaning: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	require.NoError(t, e.CreateTopic(ctx, "t", engine.Access{}))
	topic, err := e.Topic(ctx, "t")
	require.NoError(t, err)

	require.NoError(t, topic.Grow(ctx, 2))
	assert.NotContains(t, logged.String(), "moves keys")
	require.NoError(t, topic.Keys().Put(ctx, "k", []byte("v")))
	require.NoError(t, topic.Grow(ctx, 3))
	assert.Contains(t, logged.String(), "from 2 to 3 partitions moves keys")
}
