package produce_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/produce"
)

// route appends a record for each key, and returns the partitions that they went to.
func add(producer *produce.Producer, rec *batch.Record, chosen int) error {
	_, err := producer.Add(rec, chosen)
	return err
}

func route(t *testing.T, fixture *enginetest.Fixture, keys ...[]byte) (partitions []int) {
	producer, err := fixture.Topic.Produce().NewProducer(engine.AllPartitions, produce.Options{Receipt: func(partition int, _ int64) { partitions = append(partitions, partition) }})
	require.NoError(t, err)
	for _, key := range keys {
		require.NoError(t, add(producer, &batch.Record{Timestamp: batch.NoTimestamp, Key: key}, engine.AllPartitions))
	}
	_, err = producer.Flush(t.Context())
	require.NoError(t, err)
	return partitions
}

func TestKeysArePlacedAsKafkasClientsPlaceThem(t *testing.T) {
	keys := bytes.Fields([]byte(`21 foobar a-little-bit-long-string a-little-bit-longer-string
		lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8 abc`))
	fixture := enginetest.InMemory(t, 12)
	assert.Equal(t, []int{0, 6, 8, 11, 5, 3}, route(t, fixture, keys...))
	assert.Len(t, slices.Compact(route(t, fixture, []byte{}, []byte{})), 1, "Java hashes an empty key")

	fixture.Configure("partitioner=crc32")
	assert.Equal(t, []int{4, 5, 6, 2, 1, 6}, route(t, fixture, keys...))
	assert.Len(t, slices.Compact(route(t, fixture, []byte{}, []byte{})), 2, "librdkafka spreads it")
}

func TestRoundRobinIsSharedAndPassesOverAFailedPartition(t *testing.T) {
	fixture := enginetest.InMemory(t, 3)
	turns := append(route(t, fixture, nil, nil), route(t, fixture, nil, nil)...)
	for i, partition := range turns {
		assert.Equal(t, (turns[0]+i)%3, partition)
	}

	fixture.Memory.Hook(func(op disktest.Op) error {
		if op.Name == "sync" && strings.Contains(op.Path, "-1/") {
			return syscall.EIO
		}
		return nil
	})
	require.Error(t, fixture.Topic.Sync(t.Context(), 1))
	assert.ElementsMatch(t, []int{0, 0, 2, 2}, route(t, fixture, nil, nil, nil, nil))
	assert.ErrorIs(t, fixture.Engine.Close(), fault.Damaged)
}

func TestTheSizeLimitIsKafkasOnBothPaths(t *testing.T) {
	const limit, framing = 1000, 70
	fixture := enginetest.InMemory(t, 1, "max.message.bytes=1000")
	producer, err := fixture.Topic.Produce().NewProducer(0, produce.Options{})
	require.NoError(t, err)
	longest := strings.Repeat("x", limit-framing) + "\n"
	used, err := producer.AddLines([]byte("a\n" + longest + "b\nx" + longest + "c\n"))
	assert.ErrorIs(t, err, fault.TooLarge)
	assert.Equal(t, len("a\n"+longest+"b\n"), used)
	stored, err := producer.Flush(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 3, stored)
}

func TestARefusedRecordLeavesTheEarlierOnes(t *testing.T) {
	fixture := enginetest.InMemory(t, 2, "cleanup.policy=compact", "message.timestamp.before.max.ms=1000")
	now, key := fixture.Now().UnixMilli(), []byte("k")
	producer, err := fixture.Topic.Produce().NewProducer(0, produce.Options{})
	require.NoError(t, err)
	require.NoError(t, add(producer, &batch.Record{Timestamp: now, Key: key}, 0))
	for cause, rec := range map[string]batch.Record{
		"needs a key":   {Timestamp: now},
		"before 1970":   {Timestamp: -2, Key: key},
		"before.max.ms": {Timestamp: now - 1001, Key: key},
		"after.max.ms":  {Timestamp: now * 1000, Key: key},
	} {
		err := add(producer, &rec, engine.AllPartitions)
		assert.ErrorIs(t, err, fault.Invalid)
		assert.ErrorContains(t, err, cause)
	}
	assert.ErrorContains(t, add(producer, &batch.Record{Timestamp: now, Key: key}, 1), "names partition 1")
	_, err = producer.Flush(t.Context())
	require.NoError(t, err)
	assert.Len(t, fixture.Records(0), 1)
}

func TestLogAppendTimeOverridesTheWriters(t *testing.T) {
	fixture := enginetest.InMemory(t, 1, "message.timestamp.type=LogAppendTime")
	fixture.Append(0, batch.Record{Timestamp: 5})
	assert.Equal(t, fixture.Now().UnixMilli(), fixture.Records(0)[0].Timestamp)
}

func numberedLines(count int) (text []byte) {
	for i := range count {
		text = fmt.Appendf(text, "%099d\n", i)
	}
	return text
}

func storedLines(fixture *enginetest.Fixture) (text []byte) {
	for _, rec := range fixture.Records(0) {
		text = append(append(text, rec.Value...), '\n')
	}
	return text
}
