package view

import (
	"bytes"
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/source"
	"topicfs/internal/vfs/format"
)

func TestDamageStopsAReaderAndSparesTheRest(t *testing.T) {
	for _, f := range []format.Format{format.Lines, format.JSONL} {
		fixture := enginetest.InMemory(t, 1)
		fixture.Append(0, numbered("a", 2000, enginetest.Epoch, 0)...)
		spec := wholeTopic(fixture, f)
		want := merged(fixture, spec.Parts, f)
		require.NoError(t, fixture.Memory.Flip("/data/t-0/00000000000000000000.log", 100_000, 1))

		file, c := openFile(t, spec)
		before, err := readOn(c, 0, 128<<10)
		require.ErrorIs(t, err, fault.Damaged)
		require.Greater(t, len(before), 70_000)
		sameAs(t, want[:len(before)])(before, nil)
		again, err := readOn(c, len(before), 10)
		assert.Empty(t, again)
		assert.ErrorIs(t, err, fault.Damaged)
		sameAs(t, want[len(want)-5000:])(readOn(c, sizeNow(t, file)-5000, 4096))

		stream := openStream(t, spec)
		streamed, err := drain(stream, 128<<10)
		require.ErrorIs(t, err, fault.Damaged)
		sameAs(t, before)(streamed, nil)
		_, err = drain(stream, 10)
		assert.ErrorIs(t, err, fault.Damaged)
	}
}

func TestAReaderWhoseBytesWereUnlinkedIsTold(t *testing.T) {
	for _, partitions := range []int{1, 2} {
		fixture := enginetest.InMemory(t, partitions, "segment.bytes=4KiB", "retention.ms=1h", "file.delete.delay.ms=0")
		fixture.Append(0, numbered("old", 500, enginetest.Epoch, 0)...)
		spec := wholeTopic(fixture, format.Lines)
		file, slow := openFile(t, spec)
		_, follower := openFile(t, spec)
		stream := openStream(t, spec)
		_, err := slow.ReadAt(t.Context(), make([]byte, 10), 0)
		require.NoError(t, err)
		old, err := readOn(follower, 0, 4096)
		require.NoError(t, err)

		fixture.Advance(2 * time.Hour)
		fixture.Clean()
		assert.False(t, file.Current())
		_, err = readOn(slow, 10, 4096)
		assert.ErrorIs(t, err, fault.Stale)
		_, err = drain(stream, 4096)
		assert.ErrorIs(t, err, fault.Stale)

		fixture.Append(0, batch.Record{Timestamp: batch.NoTimestamp, Value: []byte("new")})
		require.Equal(t, len(old)+len("new\n"), sizeNow(t, follower.file))
		sameAs(t, []byte("new\n"))(readOn(follower, len(old), 4096))
	}
}

// mismeasured is a partition whose ranges get every size wrong.
type mismeasured struct {
	source.Reader
	by int64
}

func (m mismeasured) OpenRange(ctx context.Context, from, to int64, right batch.Measure) (source.Range, error) {
	wrong := batch.Measure{Name: "wrong", Size: func(rec *batch.Record) int64 { return right.Size(rec) + m.by }}
	return m.Reader.OpenRange(ctx, from, to, wrong)
}

func TestSizesThatDisagreeWithTheContentGiveAnError(t *testing.T) {
	for _, by := range []int64{-1, 1} {
		fixture := enginetest.InMemory(t, 1)
		fixture.Append(0, numbered("a", 10, enginetest.Epoch, 0)...)
		spec := wholeTopic(fixture, format.Lines)
		spec.Parts[0].Partition = mismeasured{fixture.Partition(0), by}
		file, c := openFile(t, spec)
		text, err := readOn(c, 0, 4096)
		if err == nil {
			fixture.Append(0, numbered("b", 1, enginetest.Epoch, 0)...)
			sizeNow(t, file)
			_, err = readOn(c, len(text), 4096)
		}
		assert.ErrorIs(t, err, fault.Damaged)
	}
}

func TestGrowthInOrderAddsNoEpochs(t *testing.T) {
	fixture := enginetest.InMemory(t, 3)
	file, _ := openFile(t, wholeTopic(fixture, format.Lines))
	for i := range 30 {
		fixture.Append(i%3, numbered("a", 1, enginetest.Epoch+int64(i/3), 0)...)
		sizeNow(t, file)
	}
	assert.True(t, file.Current())

	for range 5 {
		fixture.Append(0, numbered("late", 1, enginetest.Epoch, 0)...)
		sizeNow(t, file)
	}
	assert.False(t, file.Current())
	assert.Len(t, file.layout.list, 2)
}

func TestEndlessDisorderTakesBoundedMemory(t *testing.T) {
	parts := []*pinnedPart{{rank: 0}, {rank: 1}}
	var e layout
	for i := range int64(3 * maxLateExtents) {
		e.add([]extent{{part: parts[i%2], from: location{i / 2, i / 2}, to: location{i/2 + 1, i/2 + 1}}}, false)
	}
	assert.LessOrEqual(t, len(e.list), maxLateExtents+1)
	for _, position := range []int64{0, e.size - maxLateExtents/2, e.size - 1} {
		found, err := e.at(position)
		require.NoError(t, err)
		assert.Equal(t, position, found.start)
	}
	_, err := e.at(1)
	assert.ErrorIs(t, err, fault.Stale)
}

func countReads(fixture *enginetest.Fixture) *atomic.Int64 {
	reads := new(atomic.Int64)
	fixture.Memory.Hook(func(op disktest.Op) error {
		if op.Name == "read" && strings.HasSuffix(op.Path, ".log") {
			reads.Add(1)
		}
		return nil
	})
	return reads
}

// interleave gives each partition so many records, with timestamps that take turns.
func interleave(fixture *enginetest.Fixture, each int) {
	for number := range fixture.Topic.Info().Partitions {
		fixture.Append(number, numbered("a", each, enginetest.Epoch-int64(each), 1)...)
	}
}

func TestSeeksDoNotGetDearerWithTheData(t *testing.T) {
	var cost []int64
	for _, each := range []int{2000, 40_000} {
		fixture := enginetest.InMemory(t, 4)
		interleave(fixture, each)
		file, c := openFile(t, wholeTopic(fixture, format.Lines))
		size, reads := sizeNow(t, file), countReads(fixture)
		for _, position := range []int{size / 3, size - 1000} {
			_, err := c.ReadAt(t.Context(), make([]byte, 1000), int64(position))
			require.NoError(t, err)
		}
		cost = append(cost, reads.Load())
	}
	assert.LessOrEqual(t, cost[1], 2*cost[0], "disk reads: %v", cost)
}

func TestReadingBackwardsSeldomSeeks(t *testing.T) {
	const block = 8000
	fixture := enginetest.InMemory(t, 4)
	interleave(fixture, 10_000)
	spec := wholeTopic(fixture, format.Lines)
	want := merged(fixture, spec.Parts, spec.Topics[0].Format)
	_, c := openFile(t, spec)
	got, reads := make([]byte, len(want)), countReads(fixture)
	for position := len(want) - block; position >= 0; position -= block {
		_, err := c.ReadAt(t.Context(), got[position:position+block], int64(position))
		require.NoError(t, err)
	}
	assert.True(t, bytes.Equal(want, got))
	assert.Less(t, reads.Load(), int64(len(want)/block))
}

func TestOnlySomeOfManyPartitionsHoldBuffers(t *testing.T) {
	const maxBuffered = maxBatchBytes / windowBytes
	fixture := enginetest.InMemory(t, maxBuffered+30)
	interleave(fixture, 5)
	spec := wholeTopic(fixture, format.JSONL)
	want := merged(fixture, spec.Parts, spec.Topics[0].Format)
	stream, first := openStream(t, spec), make([]byte, len(want)/2)
	_, err := stream.Read(t.Context(), first)
	require.NoError(t, err)
	holding := 0
	for _, f := range stream.parts {
		if f.scanner != nil {
			holding++
		}
	}
	assert.LessOrEqual(t, holding, maxBuffered+1)
	rest, err := drain(stream, 4096)
	sameAs(t, want)(append(first, rest...), err)
	_, c := openFile(t, spec)
	sameAs(t, want)(readOn(c, 0, 4096))
}
