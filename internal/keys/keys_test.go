package keys_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
)

func keyedRecord(key, value string, timestamp int64) batch.Record {
	return batch.Record{Timestamp: timestamp, Key: []byte(key), Value: []byte(value)}
}

// liveKeys returns every listed key with its value.
func liveKeys(t enginetest.T, fixture *enginetest.Fixture) map[string]string {
	t.Helper()
	names, err := fixture.Topic.Keys().List(context.Background())
	require.NoError(t, err)
	require.True(t, slices.IsSorted(names))
	values := map[string]string{}
	for _, name := range names {
		value, _, err := fixture.Topic.Keys().Get(context.Background(), name)
		require.NoError(t, err)
		values[name] = string(value)
	}
	require.Len(t, values, len(names))
	return values
}

func TestKeysBehaveAsAMap(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "c", "d/\xff", "e"})
	rapid.Check(t, func(t *rapid.T) {
		ctx, model := context.Background(), map[string]string{}
		fixture := enginetest.InMemory(t, 1, "cleanup.policy=compact", "delete.retention.ms=10")
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				key, value := names.Draw(t, "key"), rapid.StringN(0, 3, -1).Draw(t, "value")
				require.NoError(t, fixture.Topic.Keys().Put(ctx, key, []byte(value)))
				model[key] = value
			},
			"delete": func(t *rapid.T) {
				key := names.Draw(t, "key")
				_, held := model[key]
				if err := fixture.Topic.Keys().Delete(ctx, key); held {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, fault.NotFound)
				}
				delete(model, key)
			},
			"append a tombstone": func(t *rapid.T) {
				key := names.Draw(t, "key")
				fixture.Advance(time.Millisecond) // nothing else orders records of different partitions
				fixture.Append(engine.AllPartitions, batch.Record{Timestamp: batch.NoTimestamp, Key: []byte(key)})
				delete(model, key)
			},
			"rename": func(t *rapid.T) {
				from, to := names.Draw(t, "from"), names.Draw(t, "to")
				value, held := model[from]
				if err := fixture.Topic.Keys().Rename(ctx, from, to); held {
					require.NoError(t, err)
					delete(model, from)
					model[to] = value
				} else {
					require.ErrorIs(t, err, fault.NotFound)
				}
			},
			"grow": func(*rapid.T) {
				fixture.Configure(fmt.Sprint("partitions=", min(fixture.Topic.Info().Partitions+1, 4)))
			},
			"wait":    func(*rapid.T) { fixture.Advance(20 * time.Millisecond) },
			"clean":   func(*rapid.T) { fixture.Clean() },
			"restart": func(*rapid.T) { fixture.Restart() },
			"look":    func(t *rapid.T) { require.Equal(t, model, liveKeys(t, fixture)) },
		})
		require.Equal(t, model, liveKeys(t, fixture))
	})
}

func TestTheNewestCopyOfAKeyWinsUntilItIsChanged(t *testing.T) {
	fixture := enginetest.InMemory(t, 3, "cleanup.policy=compact")
	keys := fixture.Topic.Keys()
	for number, ahead := range []int64{2000, 3000, 1000} {
		fixture.Append(number, keyedRecord("k", "early", enginetest.Epoch+9000), keyedRecord("k", fmt.Sprint(ahead), enginetest.Epoch+ahead))
		fixture.Append(number, keyedRecord("gone", "x", enginetest.Epoch+ahead))
	}
	value, timestamp, err := keys.Get(t.Context(), "k")
	require.NoError(t, err)
	assert.Equal(t, "3000", string(value))
	assert.EqualValues(t, enginetest.Epoch+3000, timestamp)

	require.NoError(t, keys.Put(t.Context(), "k", nil))
	require.NoError(t, keys.Delete(t.Context(), "gone"))
	assert.Equal(t, map[string]string{"k": ""}, liveKeys(t, fixture))
	fixture.Clean()
	fixture.Restart()
	assert.Equal(t, map[string]string{"k": ""}, liveKeys(t, fixture))
}

func TestAKeyGoesEvenIfItsTombstoneWasCleanedAwayUnseen(t *testing.T) {
	fixture := enginetest.InMemory(t, 1, "cleanup.policy=compact", "delete.retention.ms=1h")
	fixture.Append(0, keyedRecord("a", "1", enginetest.Epoch), keyedRecord("b", "2", enginetest.Epoch))
	require.Len(t, liveKeys(t, fixture), 2)
	fixture.Append(0, batch.Record{Timestamp: enginetest.Epoch, Key: []byte("a")})
	for range 2 {
		fixture.Clean()
		fixture.Advance(2 * time.Hour)
	}
	require.Len(t, fixture.Records(0), 1)
	assert.Equal(t, map[string]string{"b": "2"}, liveKeys(t, fixture))
}

func TestKeysBelowTheLogStartHaveExpired(t *testing.T) {
	fixture := enginetest.InMemory(t, 1, "cleanup.policy=compact,delete")
	fixture.Append(0, keyedRecord("a", "1", enginetest.Epoch), keyedRecord("b", "2", enginetest.Epoch))
	require.Len(t, liveKeys(t, fixture), 2)
	require.NoError(t, fixture.Topic.DeleteBefore(t.Context(), 0, 1))
	assert.Equal(t, map[string]string{"b": "2"}, liveKeys(t, fixture))
	_, _, err := fixture.Topic.Keys().Get(t.Context(), "a")
	assert.ErrorIs(t, err, fault.NotFound)
}

func TestKeysThatCannotBeNamesAreLeftOut(t *testing.T) {
	fixture := enginetest.InMemory(t, 1, "cleanup.policy=compact")
	long := strings.Repeat("k", 70_000)
	fixture.Append(0, keyedRecord("", "1", enginetest.Epoch), keyedRecord(long, "2", enginetest.Epoch), keyedRecord("k", "3", enginetest.Epoch))
	assert.Equal(t, []string{"k"}, slices.Collect(maps.Keys(liveKeys(t, fixture))))
	assert.ErrorIs(t, fixture.Topic.Keys().Put(t.Context(), long, nil), fault.Invalid)
}

func withManyKeys(fixture *enginetest.Fixture, count int) *engine.Keys {
	records := make([]batch.Record, count)
	for i := range records {
		records[i] = keyedRecord(fmt.Sprint("key-", i), fmt.Sprintf("%100d", i), enginetest.Epoch)
	}
	for some := range slices.Chunk(records, 10_000) {
		fixture.Append(engine.AllPartitions, some...)
	}
	return fixture.Topic.Keys()
}

func TestManyKeysAreAllFound(t *testing.T) {
	fixture := enginetest.InMemory(t, 2, "cleanup.policy=compact")
	withManyKeys(fixture, 1500)
	values := liveKeys(t, fixture)
	require.Len(t, values, 1500)
	for key, value := range values {
		require.Equal(t, key, "key-"+strings.TrimSpace(value))
	}
}

func BenchmarkKeysGet(b *testing.B) {
	for _, count := range []int{10_000, 1_000_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			keys := withManyKeys(enginetest.InFolder(b, b.TempDir(), 4, "cleanup.policy=compact"), count)
			_, _, err := keys.Get(b.Context(), "key-0")
			require.NoError(b, err)
			for i := 0; b.Loop(); i++ {
				_, _, err := keys.Get(b.Context(), fmt.Sprint("key-", i*7919%count))
				require.NoError(b, err)
			}
		})
	}
}
