package engine_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/enginetest"
)

func TestARenameThatMeetsAFaultIsUndone(t *testing.T) {
	for _, before := range []map[string]string{{"a": "1", "d": "2"}, {"a": "1"}} {
		refusals := 0
		for at := 0; ; at++ {
			rig := enginetest.InMemory(t, 2, "cleanup.policy=compact")
			for key, value := range before {
				require.NoError(t, rig.Topic.Keys().Put(t.Context(), key, []byte(value)))
			}
			struck := rig.Memory.Fail(disktest.Fault{At: at, Errno: syscall.EIO})
			err := rig.Topic.Keys().Rename(t.Context(), "a", "d")
			rig.Memory.Hook(nil)
			if err == nil {
				require.Equal(t, map[string]string{"d": "1"}, liveKeys(t, rig))
			} else {
				refusals++
				require.Equal(t, before, liveKeys(t, rig), "after fault %d: %v", at, err)
			}
			if !struck() {
				break
			}
		}
		assert.GreaterOrEqual(t, refusals, 2)
	}
}

func tombstoneCount(rig *enginetest.Rig) (count int) {
	for number := range rig.Topic.Info().Partitions {
		for _, rec := range rig.Records(number) {
			if rec.Value == nil {
				count++
			}
		}
	}
	return count
}

func TestATombstoneStaysOnlyWhileItHidesAValue(t *testing.T) {
	for _, move := range []string{"partitions=7", "partitioner=crc32"} {
		rig := enginetest.InMemory(t, 3, "cleanup.policy=compact", "delete.retention.ms=1h")
		outlive := func() {
			for range 3 {
				rig.Clean()
				rig.Advance(2 * time.Hour)
			}
			rig.Restart()
		}
		var values, tombstones []batch.Record
		for i := range 20 {
			values = append(values, keyedRecord(fmt.Sprint(i), "old", enginetest.Epoch))
			tombstones = append(tombstones, batch.Record{Timestamp: enginetest.Epoch, Key: values[i].Key})
		}
		rig.Append(engine.AllPartitions, values...)
		rig.Configure(move)
		rig.Append(engine.AllPartitions, tombstones...)
		outlive()
		require.Empty(t, liveKeys(t, rig), move)
		kept := tombstoneCount(rig)
		assert.True(t, kept > 0 && kept < len(tombstones), "%s left %d tombstones", move, kept)

		for number := range 3 {
			rig.Append(number, tombstones...)
		}
		outlive()
		assert.Empty(t, liveKeys(t, rig), move)
		assert.Zero(t, tombstoneCount(rig), move)
	}
}

func TestAValueDoesNotOutliveItsTombstoneUnderRetention(t *testing.T) {
	rig := enginetest.InMemory(t, 2, "cleanup.policy=compact,delete", "retention.ms=1h")
	rig.Append(0, keyedRecord("d", "old", enginetest.Epoch))
	rig.Append(engine.AllPartitions, batch.Record{Timestamp: enginetest.Epoch, Key: []byte("d")})
	rig.Advance(2 * time.Hour)
	rig.Append(0, keyedRecord("e", "young", batch.NoTimestamp))
	rig.Clean()
	require.Len(t, rig.Records(0), 2)
	require.Empty(t, rig.Records(1))
	assert.Equal(t, map[string]string{"e": "young"}, liveKeys(t, rig))
}
