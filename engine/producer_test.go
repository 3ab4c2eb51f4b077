package engine_test

import (
	"bytes"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/batch"
	"topicfs/internal/disk/disktest"
	"topicfs/internal/enginetest"
	"topicfs/internal/fault"
)

// route appends a record for each key, and returns the partitions that they went to.
func route(t *testing.T, rig *enginetest.Rig, keys ...[]byte) (partitions []int) {
	producer, err := rig.Topic.NewProducer(engine.AllPartitions, func(partition int, _ int64) { partitions = append(partitions, partition) })
	require.NoError(t, err)
	for _, key := range keys {
		require.NoError(t, producer.Add(&batch.Record{Timestamp: batch.NoTimestamp, Key: key}, engine.AllPartitions))
	}
	_, err = producer.Flush(t.Context())
	require.NoError(t, err)
	return partitions
}

func TestKeysArePlacedAsKafkasClientsPlaceThem(t *testing.T) {
	keys := bytes.Fields([]byte(`21 foobar a-little-bit-long-string a-little-bit-longer-string
		lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8 abc`))
	rig := enginetest.InMemory(t, 12)
	assert.Equal(t, []int{0, 6, 8, 11, 5, 3}, route(t, rig, keys...))
	assert.Len(t, slices.Compact(route(t, rig, []byte{}, []byte{})), 1, "Java hashes an empty key")

	rig.Configure("partitioner=crc32")
	assert.Equal(t, []int{4, 5, 6, 2, 1, 6}, route(t, rig, keys...))
	assert.Len(t, slices.Compact(route(t, rig, []byte{}, []byte{})), 2, "librdkafka spreads it")
}

func TestRoundRobinIsSharedAndPassesOverAFailedPartition(t *testing.T) {
	rig := enginetest.InMemory(t, 3)
	turns := append(route(t, rig, nil, nil), route(t, rig, nil, nil)...)
	for i, partition := range turns {
		assert.Equal(t, (turns[0]+i)%3, partition)
	}

	rig.Memory.Hook(func(op disktest.Op) error {
		if op.Name == "sync" && strings.Contains(op.Path, "-1/") {
			return syscall.EIO
		}
		return nil
	})
	require.Error(t, rig.Topic.Sync(t.Context(), 1))
	assert.ElementsMatch(t, []int{0, 0, 2, 2}, route(t, rig, nil, nil, nil, nil))
	assert.ErrorIs(t, rig.Engine.Close(), fault.Damaged)
}

func TestTheSizeLimitIsKafkasOnBothPaths(t *testing.T) {
	const limit, framing = 1000, 70
	rig := enginetest.InMemory(t, 1, "max.message.bytes=1000")
	producer, err := rig.Topic.NewProducer(0, nil)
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
	rig := enginetest.InMemory(t, 2, "cleanup.policy=compact", "message.timestamp.before.max.ms=1000")
	now, key := rig.Now().UnixMilli(), []byte("k")
	producer, err := rig.Topic.NewProducer(0, nil)
	require.NoError(t, err)
	require.NoError(t, producer.Add(&batch.Record{Timestamp: now, Key: key}, 0))
	for cause, rec := range map[string]batch.Record{
		"needs a key":   {Timestamp: now},
		"before 1970":   {Timestamp: -2, Key: key},
		"before.max.ms": {Timestamp: now - 1001, Key: key},
		"after.max.ms":  {Timestamp: now * 1000, Key: key},
	} {
		err := producer.Add(&rec, engine.AllPartitions)
		assert.ErrorIs(t, err, fault.Invalid)
		assert.ErrorContains(t, err, cause)
	}
	assert.ErrorContains(t, producer.Add(&batch.Record{Timestamp: now, Key: key}, 1), "names partition 1")
	_, err = producer.Flush(t.Context())
	require.NoError(t, err)
	assert.Len(t, rig.Records(0), 1)
}

func TestLogAppendTimeOverridesTheWriters(t *testing.T) {
	rig := enginetest.InMemory(t, 1, "message.timestamp.type=LogAppendTime")
	rig.Append(0, batch.Record{Timestamp: 5})
	assert.Equal(t, rig.Now().UnixMilli(), rig.Records(0)[0].Timestamp)
}

func TestTopicNamesFollowKafkasRules(t *testing.T) {
	rig := enginetest.InMemory(t, 1)
	create := func(name string) error { return rig.Engine.CreateTopic(t.Context(), name, engine.Access{Mode: 0o700}) }
	require.NoError(t, create("a.b"))
	require.NoError(t, create(strings.Repeat("n", 249)))
	for _, name := range []string{"", ".", "..", "../out", "a b", "é", "a_b", strings.Repeat("n", 250)} {
		assert.ErrorIs(t, create(name), fault.Invalid, name)
	}
}
