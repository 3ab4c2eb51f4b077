package view

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func TestBytesAfterAnUnlinkedHeadCanBeSought(t *testing.T) {
	for _, each := range []int{3, 1000} {
		fixture := enginetest.InMemory(t, 3, "retention.ms=1h", "file.delete.delay.ms=0")
		interleave(fixture, each)
		spec := wholeTopic(fixture, format.Lines)
		file, c := openFile(t, spec)
		gone := sizeNow(t, file)
		fixture.Advance(2 * time.Hour)
		fixture.Clean()
		for _, number := range []int{2, 0} {
			fixture.Append(number, numbered("new", 5, fixture.Now().UnixMilli(), 1)...)
		}
		sizeNow(t, file)
		want := merged(fixture, spec.Parts, spec.Topics[0].Format)
		for _, into := range []int{0, 150} {
			sameAs(t, want[into:])(readOn(c, gone+into, 4096))
		}
		_, err := readOn(c, gone-1, 4096)
		assert.ErrorIs(t, err, fault.Stale)
	}
}

func TestAReaderWhoKeptUpNeedsNothingOfAGapThatWasUnlinked(t *testing.T) {
	for _, first := range [][]batch.Record{nil, {line("stays")}} {
		fixture := enginetest.InMemory(t, 1, "cleanup.policy=compact", "delete.retention.ms=1", "file.delete.delay.ms=0")
		fixture.Append(0, append(first, batch.Record{Timestamp: enginetest.Epoch, Key: []byte("deleted")})...)
		for range 2 {
			fixture.Clean()
			fixture.Advance(time.Hour)
		}
		file, c := openFile(t, wholeTopic(fixture, format.KV))
		text, err := readOn(c, 0, 4096)
		require.NoError(t, err)
		require.NotContains(t, string(text), "deleted")

		fixture.Append(0, line("next"))
		sizeNow(t, file)
		require.NoError(t, fixture.Topic.DeleteBefore(t.Context(), 0, int64(len(first)+1)))
		sameAs(t, []byte("k\tnext\n"))(readOn(c, len(text), 4096))
	}
}

func TestAStreamKeepsTheHeadThatItWasOpenedAt(t *testing.T) {
	fixture := enginetest.InMemory(t, 1)
	fixture.Append(0, line("a"))
	s := openStream(t, wholeTopic(fixture, format.Lines))
	require.NoError(t, fixture.Topic.DeleteBefore(t.Context(), 0, 1))
	sameAs(t, []byte("a\n"))(drain(s, 100))
}

func TestWhateverIsUnlinkedAReadIsRightOrStale(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		w.Configure("file.delete.delay.ms=0")
		w.grow(t)
		spec := w.drawSpec(t)
		file, c := openFile(t, spec)
		want := merged(w.Fixture, spec.Parts, spec.Topics[0].Format)
		for range 3 {
			w.clean(t)
			position := rapid.IntRange(0, len(want)).Draw(t, "position")
			got, err := readOn(c, position, 4096)
			if err != nil {
				require.ErrorIs(t, err, fault.Stale)
			} else {
				require.Len(t, got, len(want)-position)
			}
			sameAs(t, want[position:][:len(got)])(got, nil)
		}
		require.Equal(t, len(want), sizeNow(t, file))
	})
}
