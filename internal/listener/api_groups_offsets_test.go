package listener

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"topicfs/engine"
	"topicfs/internal/groups"
)

// commit and committed are about the group g in the first partition of t.
func (f *fixture) commit(offset kadm.Offset) {
	var offsets kadm.Offsets
	offset.Topic = "t"
	offsets.Add(offset)
	require.NoError(f.t, kadm.NewClient(f.client()).CommitAllOffsets(f.ctx(), "g", offsets))
}

func (f *fixture) committed() kadm.Offset {
	fetched, err := kadm.NewClient(f.client()).FetchOffsets(f.ctx(), "g")
	require.NoError(f.t, err)
	offset := fetched["t"][0].Offset
	offset.Topic, offset.TopicID = "", kadm.TopicID{}
	return offset
}

func (f *fixture) moveThroughFiles(next int64) {
	topic, err := f.engine.Topic(f.ctx(), "t")
	require.NoError(f.t, err)
	update, err := topic.UpdateGroup("g")
	require.NoError(f.t, err)
	require.NoError(f.t, update.Commit(f.ctx(), 0, next-1))
	require.NoError(f.t, update.Store(f.ctx()))
}

func TestARewindByMinusTwoIsKeptAndMeansTheLogsStart(t *testing.T) {
	f, backup := newFixture(t), newFixture(t)
	topic := f.createTopic("t")
	f.dial().produce("t", newBatch(nil, "a", "b", "c"))
	require.NoError(t, topic.DeleterFor(ownUser().uid).DeleteBefore(f.ctx(), 0, 1))
	f.commit(kadm.Offset{At: 3, LeaderEpoch: -1})
	f.copyTo(backup)
	rewind := kadm.Offset{At: -2, LeaderEpoch: -1, Metadata: "m"}
	f.commit(rewind)
	f.restart()
	f.copyTo(backup)

	for _, each := range []*fixture{f, backup} {
		assert.Equal(t, rewind, each.committed())
		topic, err := each.engine.Topic(f.ctx(), "t")
		require.NoError(t, err)
		positions, err := topic.Positions(f.ctx(), "g", 0)
		require.NoError(t, err)
		assert.Equal(t, []engine.Position{{Group: "g", Topic: "t", Next: 1, End: 3, Uncommitted: true}}, positions)
		commits, err := groups.Of(each.engine.Source()).Commits(f.ctx(), nil)
		require.NoError(t, err)
		whole, err := groups.Of(each.engine.Source()).Positions(f.ctx(), commits)
		require.NoError(t, err)
		assert.Equal(t, []groups.Position{{Group: "g", Topic: "t", Next: 1, End: 3, Uncommitted: true}}, whole)
		assert.NotContains(t, each.logged(), "missed")
	}
	f.moveThroughFiles(2)
	assert.Equal(t, kadm.Offset{At: 2, LeaderEpoch: -1}, f.committed())
}

func TestOnlyAClientsOwnCommitHasALeaderEpoch(t *testing.T) {
	f, backup := newFixture(t), newFixture(t)
	f.createTopic("t")
	f.dial().produce("t", newBatch(nil, "a", "b", "c"))
	for _, offset := range []kadm.Offset{
		{At: 1, LeaderEpoch: 0, Metadata: "a"},
		{At: 1, LeaderEpoch: -1, Metadata: "\xff not UTF-8"},
		{At: 1, LeaderEpoch: 7, Metadata: "b"},
	} {
		f.commit(offset)
		f.restart()
		assert.Equal(t, offset, f.committed())
	}
	f.copyTo(backup)
	assert.Equal(t, kadm.Offset{At: 1, LeaderEpoch: -1, Metadata: "b"}, backup.committed())
	f.moveThroughFiles(2)
	f.restart()
	assert.Equal(t, kadm.Offset{At: 2, LeaderEpoch: -1}, f.committed())
}
