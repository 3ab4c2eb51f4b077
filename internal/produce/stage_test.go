package produce_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

const untimed = batch.NoTimestamp

func stage(t *testing.T, f *enginetest.Fixture, records ...batch.Record) *produce.Stage {
	s, err := f.Topic.Produce().NewStage(engine.AllPartitions, nil)
	require.NoError(t, err)
	stageMore(t, s, records...)
	return s
}

func stageMore(t *testing.T, s *produce.Stage, records ...batch.Record) {
	for _, rec := range records {
		require.NoError(t, add(s.Producer, &rec, engine.AllPartitions))
	}
	stored, err := s.Producer.Flush(t.Context())
	require.NoError(t, err)
	require.Zero(t, stored)
}

func TestStagedRecordsGetTheClockOfTheirCommit(t *testing.T) {
	const own, later = enginetest.Epoch - 5, enginetest.Epoch + 2000
	const appendTime, createTime = "message.timestamp.type=LogAppendTime", "message.timestamp.type=CreateTime"
	for _, c := range []struct {
		before, after string
		staged, want  []int64
	}{
		{createTime, createTime, []int64{untimed, untimed}, []int64{later, later}},
		{createTime, createTime, []int64{own, own + 1}, []int64{own, own + 1}},
		{createTime, createTime, []int64{own, untimed}, []int64{own, later}},
		{appendTime, appendTime, []int64{untimed, untimed}, []int64{later, later}},
		{appendTime, appendTime, []int64{own, -7}, []int64{later, later}},
		{createTime, appendTime, []int64{own, untimed}, []int64{later, later}},
		{appendTime, createTime, []int64{own, untimed}, []int64{own, later}},
	} {
		for _, compression := range []string{"producer", "zstd"} {
			f := enginetest.InMemory(t, 1, c.before, "compression.type="+compression)
			s := stage(t, f, batch.Record{Timestamp: c.staged[0]}, batch.Record{Timestamp: c.staged[1]})
			f.Advance(2 * time.Second)
			f.Configure(c.after)
			require.NoError(t, s.Store(t.Context()))
			stored := f.Records(0)
			assert.Equal(t, c.want, []int64{stored[0].Timestamp, stored[1].Timestamp}, "%v", c)
			_, found, err := f.Partition(0).OffsetForTime(t.Context(), c.want[1])
			assert.True(t, found && err == nil, "%v", c)
		}
	}
}

func TestStagedRecordsAreJudgedAtTheirCommit(t *testing.T) {
	for name, change := range map[string]func(*enginetest.Fixture){
		"needs a key":       func(f *enginetest.Fixture) { f.Configure("cleanup.policy=compact") },
		"max.message.bytes": func(f *enginetest.Fixture) { f.Configure("max.message.bytes=200") },
		"before.max.ms":     func(f *enginetest.Fixture) { f.Advance(2 * time.Second) },
	} {
		f := enginetest.InMemory(t, 1, "message.timestamp.before.max.ms=1000")
		s := stage(t, f, batch.Record{Timestamp: enginetest.Epoch, Value: make([]byte, 500)})
		change(f)
		stageMore(t, s, batch.Record{Timestamp: f.Now().UnixMilli(), Key: []byte("k")})
		assert.ErrorContains(t, s.Store(t.Context()), name)
		assert.Empty(t, f.Records(0), name)
	}
}

func TestEachWriteToAStageMeetsTheSettingsOfItsTime(t *testing.T) {
	f := enginetest.InMemory(t, 1, "max.message.bytes=200")
	large := batch.Record{Timestamp: untimed, Value: make([]byte, 500)}
	s := stage(t, f)
	require.ErrorIs(t, add(s.Producer, &large, engine.AllPartitions), fault.TooLarge)
	stageMore(t, s)
	f.Configure("max.message.bytes=1000")
	stageMore(t, s, large)
	require.NoError(t, s.Store(t.Context()))
	assert.Len(t, f.Records(0), 1)
}

func TestStagedKeysArePlacedByThePartitionsAtTheirCommit(t *testing.T) {
	f := enginetest.InMemory(t, 1)
	s := stage(t, f)
	for i := range 30 {
		stageMore(t, s, batch.Record{Timestamp: untimed, Key: fmt.Append(nil, i)})
	}
	f.Configure("partitions=3")
	require.NoError(t, s.Store(t.Context()))
	count := 0
	for number := range 3 {
		for _, rec := range f.Records(number) {
			home, _ := source.PartitionOfKey(rec.Key, "murmur2", 3)
			assert.Equal(t, home, number)
			count++
		}
	}
	assert.Equal(t, 30, count)
}

func TestALargeStageKeepsItsOrder(t *testing.T) {
	for _, change := range []string{"compression.type=producer", "compression.type=lz4"} {
		f := enginetest.InMemory(t, 1)
		s := stage(t, f)
		var all []byte
		for i := range 18 { // more than one chunk
			text := bytes.Repeat(fmt.Appendf(nil, "%01023d\n", i), 1<<10)
			_, err := flushLines(t, s.Producer, text)
			require.NoError(t, err)
			s.Hold(1 << 30)
			all = append(all, text...)
		}
		f.Configure(change)
		require.NoError(t, s.Store(t.Context()))
		assert.True(t, bytes.Equal(all, storedLines(f)), change)
	}
}
