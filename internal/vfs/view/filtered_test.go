package view

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func historySpec(fixture *enginetest.Fixture, f format.Format, key string) Spec {
	spec := wholeTopic(fixture, f)
	spec.Key = key
	for i := range spec.Parts {
		spec.Parts[i].Filter.Key = key
	}
	return spec
}

func historyOf(fixture *enginetest.Fixture, f format.Format, key string) []byte {
	var partitions [][]batch.Record
	for number := range fixture.Topic.Info().Partitions {
		partitions = append(partitions, slices.DeleteFunc(fixture.Records(number), func(rec batch.Record) bool { return string(rec.Key) != key }))
	}
	return enginetest.Merge(partitions, render(f))
}

// withKey is numbered, but for the key of one record.
func withKey(key string, at, count int, first int64) []batch.Record {
	records := numbered(key, count, first, 1)
	records[at].Key = []byte(key)
	return records
}

func TestAHistoryHoldsExactlyTheRecordsOfItsKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fixture := enginetest.InMemory(t, rapid.IntRange(1, 2).Draw(t, "partitions"), "segment.bytes=700000")
		clock, f := int64(hourAgo), rapid.SampledFrom([]format.Format{format.Lines, format.NewLong("t")}).Draw(t, "format")
		key := rapid.SampledFrom([]string{"ann", "ann", "k3", "absent"}).Draw(t, "key")
		grow := func() {
			count := rapid.SampledFrom([]int{1, 50, 3000}).Draw(t, "count")
			records := withKey(rapid.SampledFrom([]string{"ann", "bob"}).Draw(t, "added"), rapid.IntRange(0, count-1).Draw(t, "at"), count, clock)
			fixture.Append(rapid.IntRange(0, fixture.Topic.Info().Partitions-1).Draw(t, "partition"), records...)
			clock += int64(count)
		}
		for range rapid.IntRange(1, 10).Draw(t, "steps") {
			switch rapid.IntRange(0, 9).Draw(t, "step") {
			case 0:
				fixture.CutPower(rapid.Uint64Range(0, 3).Draw(t, "seed"))
			case 1:
				fixture.Configure("cleanup.policy=" + rapid.SampledFrom([]string{"delete", "compact"}).Draw(t, "policy"))
				fixture.Clean()
			case 2, 3, 4:
				if rapid.Bool().Draw(t, "synced") {
					require.NoError(t, fixture.Topic.Sync(t.Context(), engine.AllPartitions))
				}
				sameAs(t, historyOf(fixture, f, key))(drain(openStream(t, historySpec(fixture, f, key)), 50_000))
			default:
				grow()
			}
		}
		file, cursor := openFile(t, historySpec(fixture, f, key))
		stream, read := openStream(t, historySpec(fixture, f, key)), 0
		for range 3 {
			want := historyOf(fixture, f, key)
			require.Len(t, want, sizeNow(t, file))
			sameAs(t, want[read:])(drain(stream, 50_000))
			position := rapid.IntRange(0, len(want)).Draw(t, "position")
			sameAs(t, want[position:])(readOn(cursor, position, 50_000))
			if read = len(want); rapid.Bool().Draw(t, "add") {
				fixture.Configure("cleanup.policy=delete", fmt.Sprint("partitions=", fixture.Topic.Info().Partitions+1))
			}
			grow()
		}
	})
}

func TestAHistoryReadsOnlyWhatMayHoldItsKey(t *testing.T) {
	fixture := enginetest.InMemory(t, 1, "segment.bytes=8MiB")
	const perAppend, appends = 1000, 300 // 32 MiB
	for i := range int64(appends) {
		fixture.Append(0, withKey(fmt.Sprint("user", i%100), 17, perAppend, hourAgo+i*perAppend)...)
	}
	fixture.Restart()
	// A read takes 256 KiB at most.
	const fewReads = 60
	want := historyOf(fixture, format.JSONL, "user7")
	reads := func() int64 {
		var count atomic.Int64
		fixture.Memory.Hook(func(op disktest.Op) error {
			if op.Name == "read" && strings.HasSuffix(op.Path, ".log") {
				count.Add(1)
			}
			return nil
		})
		defer fixture.Memory.Hook(nil)
		_, cursor := openFile(t, historySpec(fixture, format.JSONL, "user7"))
		sameAs(t, want)(readOn(cursor, 0, 50_000))
		return count.Load()
	}
	require.Greater(t, reads(), int64(2*fewReads))
	fixture.Restart()
	require.Less(t, reads(), int64(fewReads), "what was read once is kept")

	for path := range fixture.Memory.Files() {
		if strings.HasSuffix(path, ".keys1") {
			require.NoError(t, fixture.Memory.Flip(path, 13, 0xff))
		}
	}
	require.Greater(t, reads(), int64(2*fewReads), "a damaged index is made again")
	require.Less(t, reads(), int64(fewReads))
}

func TestAHistoryDoesNotPassOverDamage(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	for i := range int64(10) {
		fixture.Append(0, withKey("ann", 17, 1000, hourAgo+i*1000)...)
	}
	fixture.Clean()
	fixture.Restart()
	for path := range fixture.Memory.Files() {
		if strings.HasSuffix(path, "t-0/00000000000000000000.log") {
			require.NoError(t, fixture.Memory.Flip(path, 500_000, 1))
		}
	}
	for range 2 { // the second time, the index has the damaged batch
		_, err := drain(openStream(t, historySpec(fixture, format.Lines, "absent")), 50_000)
		require.ErrorIs(t, err, fault.Damaged)
	}
}
