package keys_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/enginetest"
	"topicfs/internal/keys"
)

func TestARenameThatMeetsAFaultIsUndone(t *testing.T) {
	for _, before := range []map[string]string{{"a": "1", "d": "2"}, {"a": "1"}} {
		refusals := 0
		for at := 0; ; at++ {
			fixture := enginetest.InMemory(t, 2, "cleanup.policy=compact")
			for key, value := range before {
				require.NoError(t, fixture.Topic.Keys().Put(t.Context(), key, []byte(value)))
			}
			struck := fixture.Memory.Fail(disktest.Fault{At: at, Errno: syscall.EIO})
			err := fixture.Topic.Keys().Rename(t.Context(), "a", "d")
			fixture.Memory.Hook(nil)
			if err == nil {
				require.Equal(t, map[string]string{"d": "1"}, liveKeys(t, fixture))
			} else {
				refusals++
				require.Equal(t, before, liveKeys(t, fixture), "after fault %d: %v", at, err)
			}
			if !struck() {
				break
			}
		}
		assert.GreaterOrEqual(t, refusals, 2)
	}
}

func TestARenameIsWholeOrAbsentAfterACrashAtEveryStep(t *testing.T) {
	// The records share a batch, lie in two partitions, and are too large for one batch.
	for _, c := range []struct{ partitions, valueBytes int }{{1, 1000}, {2, 1000}, {1, 19_920}} {
		fixture := enginetest.InMemory(t, c.partitions, "cleanup.policy=compact", "max.message.bytes=20000")
		value := strings.Repeat("v", c.valueBytes)
		require.NoError(t, fixture.Topic.Keys().Put(t.Context(), "a", []byte(value)))
		fixture.Restart()
		var mu sync.Mutex
		var crashed []*disktest.FS
		memory := fixture.Memory
		crash := func(disktest.Op) error {
			mu.Lock()
			defer mu.Unlock()
			crashed = append(crashed, memory.Killed(), memory.PowerCut(uint64(len(crashed))), memory.PowerCut(uint64(len(crashed)+1)))
			return nil
		}
		memory.Hook(crash)
		require.NoError(t, fixture.Topic.Keys().Rename(t.Context(), "a", "d"))
		require.NoError(t, fixture.Engine.Close())
		memory.Hook(nil)

		seen := map[string]bool{}
		for _, fsys := range crashed {
			fixture.Reopen(fsys)
			live := liveKeys(t, fixture)
			require.Len(t, live, 1, "%+v", c)
			for key := range live {
				require.Equal(t, value, live[key])
				seen[key] = true
			}
		}
		require.Equal(t, map[string]bool{"a": true, "d": true}, seen)
	}
}

func tombstoneCount(fixture *enginetest.Fixture) (count int) {
	for number := range fixture.Topic.Info().Partitions {
		for _, rec := range fixture.Records(number) {
			if rec.Value == nil {
				count++
			}
		}
	}
	return count
}

func TestATombstoneStaysOnlyWhileItHidesAValue(t *testing.T) {
	for _, move := range []string{"partitions=7", "partitioner=crc32"} {
		fixture := enginetest.InMemory(t, 3, "cleanup.policy=compact", "delete.retention.ms=1h")
		outlive := func() {
			for range 3 {
				fixture.Clean()
				fixture.Advance(2 * time.Hour)
			}
			fixture.Restart()
		}
		var values, tombstones []batch.Record
		for i := range 20 {
			values = append(values, keyedRecord(fmt.Sprint(i), "old", enginetest.Epoch))
			tombstones = append(tombstones, batch.Record{Timestamp: enginetest.Epoch, Key: values[i].Key})
		}
		fixture.Append(engine.AllPartitions, values...)
		fixture.Configure(move)
		fixture.Append(engine.AllPartitions, tombstones...)
		outlive()
		require.Empty(t, liveKeys(t, fixture), move)
		kept := tombstoneCount(fixture)
		assert.True(t, kept > 0 && kept < len(tombstones), "%s left %d tombstones", move, kept)

		for number := range 3 {
			fixture.Append(number, tombstones...)
		}
		outlive()
		assert.Empty(t, liveKeys(t, fixture), move)
		assert.Zero(t, tombstoneCount(fixture), move)
	}
}

func TestAValueDoesNotOutliveItsTombstoneUnderRetention(t *testing.T) {
	fixture := enginetest.InMemory(t, 2, "cleanup.policy=compact,delete", "retention.ms=1h")
	fixture.Append(0, keyedRecord("d", "old", enginetest.Epoch))
	fixture.Append(engine.AllPartitions, batch.Record{Timestamp: enginetest.Epoch, Key: []byte("d")})
	fixture.Advance(2 * time.Hour)
	fixture.Append(0, keyedRecord("e", "young", batch.NoTimestamp))
	fixture.Clean()
	require.Len(t, fixture.Records(0), 2)
	require.Empty(t, fixture.Records(1))
	assert.Equal(t, map[string]string{"e": "young"}, liveKeys(t, fixture))
}

// Each of these takes more than one lock, so all must take them in one order.
func TestPutsUpdatesAndAWatcherNeverDeadlock(t *testing.T) {
	for _, partitions := range []int{1, 2} {
		fixture, ctx := enginetest.InMemory(t, partitions, "cleanup.policy=compact"), t.Context()
		table := fixture.Topic.Keys()
		changes, err := keys.Follow(ctx, table)
		require.NoError(t, err)
		steps := []func() error{
			func() error { return table.Put(ctx, "a", []byte("1")) },
			func() error { return table.Update(ctx, "b", func([]byte, int64) []byte { return []byte("2") }) },
			func() error {
				return errors.Join(table.Put(ctx, "c", nil), table.Rename(ctx, "c", "d"), table.Delete(ctx, "d"))
			},
			func() error {
				return fixture.Topic.Append(ctx, 0, &engine.Record{Key: []byte("e"), Value: []byte("3")})
			},
			func() error { changes.Next(ctx); return nil },
		}
		done := make(chan error, len(steps))
		for _, step := range steps {
			go func() {
				var err error
				for i := 0; i < 2000 && err == nil; i++ {
					err = step()
				}
				done <- err
			}()
		}
		for range steps {
			select {
			case err := <-done:
				require.NoError(t, err)
			case <-time.After(time.Minute):
				t.Fatal("deadlock")
			}
		}
		changes.Close()
	}
}
