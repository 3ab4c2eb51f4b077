package view

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/source"
	"topicfs/internal/vfs/format"
)

func lastOf(t enginetest.T, parts []Part, count int64) []Part {
	for i := range parts {
		_, end, err := parts[i].Partition.Bounds(context.Background())
		require.NoError(t, err)
		parts[i].From = end
	}
	require.NoError(t, MoveBack(context.Background(), parts, count))
	return parts
}

func TestTheLastRecordsAreThoseThatEndTheMergedLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.IntRange(1, 4).Draw(t, "partitions")
		fixture := enginetest.InMemory(t, partitions, "cleanup.policy=compact")
		// Few distinct times make ties, and the clock's own lies on either side of them.
		first := rapid.SampledFrom([]int64{0, enginetest.Epoch - 100}).Draw(t, "first")
		for i := range rapid.IntRange(0, 60).Draw(t, "records") {
			fixture.Append(rapid.IntRange(0, partitions-1).Draw(t, "partition"), batch.Record{
				Timestamp: first + rapid.Int64Range(0, 6).Draw(t, "time"),
				Key:       fmt.Append(nil, rapid.IntRange(0, 9).Draw(t, "key")), Value: fmt.Append(nil, i),
			})
		}
		if rapid.Bool().Draw(t, "gaps") {
			fixture.Clean()
		}
		lines := func(parts []Part) [][]byte { return slices.Collect(bytes.Lines(merged(fixture, parts, format.Lines))) }
		all, count := lines(wholeTopic(fixture, format.Lines).Parts), rapid.IntRange(0, 70).Draw(t, "count")
		require.ElementsMatch(t, all[max(len(all)-count, 0):], lines(lastOf(t, wholeTopic(fixture, format.Lines).Parts, int64(count))))
	})
}

// streamCounter counts the offsets from each Stream's start to the partition's end.
type streamCounter struct {
	source.Reader
	offsets *atomic.Int64
}

func (p streamCounter) Stream(ctx context.Context, from int64, wake chan<- struct{}) (source.Scanner, error) {
	_, end, _ := p.Bounds(ctx)
	p.offsets.Add(end - from)
	return p.Reader.Stream(ctx, from, wake)
}

func TestFindingTheLastRecordsReadsNoOthers(t *testing.T) {
	for _, step := range []int64{0, 1, 1000} {
		fixture := enginetest.InMemory(t, 20)
		parts := wholeTopic(fixture, format.Lines).Parts
		var offsets atomic.Int64
		for i := range parts {
			fixture.Append(i, numbered("r", 100, enginetest.Epoch-200_000, step)...)
			parts[i].Partition = streamCounter{parts[i].Partition, &offsets}
		}
		lastOf(t, parts, 10)
		require.EqualValues(t, 10, offsets.Load(), "timestamps %d ms apart", step)
	}
}
