package view

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

const hourAgo = enginetest.Epoch - 3_600_000

// windowSpec is the spec of a window over a whole topic, and what it should show.
func windowSpec(t enginetest.T, fixture *enginetest.Fixture, f format.Format, window batch.Window, narrow bool) Spec {
	spec := wholeTopic(fixture, f)
	spec.AllPartitions = false
	for i := range spec.Parts {
		part := &spec.Parts[i]
		var err error
		_, part.To, err = part.Partition.Bounds(context.Background())
		require.NoError(t, err)
		if part.Filter.Window = window; narrow {
			*part, err = Narrow(context.Background(), *part)
			require.NoError(t, err)
		}
	}
	return spec
}

func stampedIn(fixture *enginetest.Fixture, f format.Format, window batch.Window) []byte {
	var partitions [][]batch.Record
	for number := range fixture.Topic.Info().Partitions {
		partitions = append(partitions, slices.DeleteFunc(fixture.Records(number), func(rec batch.Record) bool { return !window.Holds(rec.Timestamp) }))
	}
	return enginetest.Merge(partitions, render(f))
}

func TestAWindowHoldsExactlyTheRecordsStampedInIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.IntRange(1, 3).Draw(t, "partitions")
		fixture := enginetest.InMemory(t, partitions, "segment.bytes=400000")
		clock := int64(hourAgo)
		for i := range rapid.IntRange(1, 12).Draw(t, "steps") {
			partition := rapid.IntRange(0, partitions-1).Draw(t, "partition")
			switch rapid.IntRange(0, 9).Draw(t, "step") {
			case 0:
				fixture.Restart()
			case 1:
				fixture.CutPower(rapid.Uint64Range(0, 3).Draw(t, "seed"))
			case 2:
				fixture.Configure("cleanup.policy=" + rapid.SampledFrom([]string{"delete", "compact"}).Draw(t, "policy"))
				fixture.Clean()
			case 3, 4:
				stray := hourAgo + rapid.Int64Range(0, 20_000).Draw(t, "stray")
				fixture.Append(partition, numbered("stray", rapid.IntRange(1, 400).Draw(t, "strays"), stray, 7)...)
			default:
				count := rapid.SampledFrom([]int{1, 50, 3000}).Draw(t, "count")
				fixture.Append(partition, numbered(fmt.Sprint(i), count, clock, 1)...)
				clock += int64(count)
			}
		}
		from := rapid.Int64Range(hourAgo, clock).Draw(t, "from")
		window := batch.Window{From: from, To: from + rapid.SampledFrom([]int64{1, 100, 5000}).Draw(t, "length")}
		f := rapid.SampledFrom([]format.Format{format.Lines, format.JSONL}).Draw(t, "format")
		spec, want := windowSpec(t, fixture, f, window, rapid.Bool().Draw(t, "narrow")), stampedIn(fixture, f, window)

		sameAs(t, want)(drain(openStream(t, spec), 50_000))
		file, cursor := openFile(t, spec)
		require.Len(t, want, sizeNow(t, file))
		for range 3 {
			position := rapid.IntRange(0, len(want)).Draw(t, "position")
			sameAs(t, want[position:])(readOn(cursor, position, 50_000))
		}
	})
}

func TestAWindowReadsOnlyWhatMayHoldItsRecords(t *testing.T) {
	fixture := enginetest.InMemory(t, 1, "segment.bytes=8MiB")
	const perAppend, appends = 10_000, 30 // 32 MiB
	for i := range int64(appends) {
		fixture.Append(0, numbered("in order", perAppend, hourAgo+i*perAppend, 1)...)
	}
	window := batch.Window{From: hourAgo + 15_000, To: hourAgo + 15_100}
	// A read takes 256 KiB at most.
	const fewReads = 40
	reads := func(want []byte) int64 {
		var count atomic.Int64
		fixture.Memory.Hook(func(op disktest.Op) error {
			if op.Name == "read" && strings.HasSuffix(op.Path, ".log") {
				count.Add(1)
			}
			return nil
		})
		defer fixture.Memory.Hook(nil)
		_, cursor := openFile(t, windowSpec(t, fixture, format.JSONL, window, true))
		sameAs(t, want)(readOn(cursor, 0, 50_000))
		return count.Load()
	}
	require.Zero(t, windowSpec(t, fixture, format.Lines, window, true).Parts[0].Filter, "records in order need no filter")

	fixture.Append(0, numbered("late", 1, window.From, 0)...)
	want := stampedIn(fixture, format.JSONL, window)
	require.Less(t, reads(want), int64(fewReads))
	fixture.Restart()
	require.Less(t, reads(want), int64(fewReads), "after a restart")

	// Such is a folder from before there were time blocks.
	for path := range fixture.Memory.Files() {
		if strings.HasSuffix(path, ".times1") {
			require.NoError(t, fixture.Memory.Remove(path))
		}
	}
	fixture.Restart()
	require.Greater(t, reads(want), int64(2*fewReads))
	fixture.Restart()
	require.Less(t, reads(want), int64(fewReads), "what was read once is kept")
}
