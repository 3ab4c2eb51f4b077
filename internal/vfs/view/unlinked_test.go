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
		rig := enginetest.InMemory(t, 3, "retention.ms=1h", "file.delete.delay.ms=0")
		interleave(rig, each)
		spec := wholeTopic(rig, format.Lines)
		file, c := openFile(t, spec)
		gone := sizeNow(t, file)
		rig.Advance(2 * time.Hour)
		rig.Clean()
		for _, number := range []int{2, 0} {
			rig.Append(number, numbered("new", 5, rig.Now().UnixMilli(), 1)...)
		}
		sizeNow(t, file)
		want := merged(rig, spec.Parts, spec.Format)
		for _, into := range []int{0, 150} {
			sameAs(t, want[into:])(readOn(c, gone+into, 4096))
		}
		_, err := readOn(c, gone-1, 4096)
		assert.ErrorIs(t, err, fault.Stale)
	}
}

func TestAReaderWhoKeptUpNeedsNothingOfAGapThatWasUnlinked(t *testing.T) {
	for _, first := range [][]batch.Record{nil, {line("stays")}} {
		rig := enginetest.InMemory(t, 1, "cleanup.policy=compact", "delete.retention.ms=1", "file.delete.delay.ms=0")
		rig.Append(0, append(first, batch.Record{Timestamp: enginetest.Epoch, Key: []byte("deleted")})...)
		for range 2 {
			rig.Clean()
			rig.Advance(time.Hour)
		}
		file, c := openFile(t, wholeTopic(rig, format.KV))
		text, err := readOn(c, 0, 4096)
		require.NoError(t, err)
		require.NotContains(t, string(text), "deleted")

		rig.Append(0, line("next"))
		sizeNow(t, file)
		require.NoError(t, rig.Topic.DeleteBefore(t.Context(), 0, int64(len(first)+1)))
		sameAs(t, []byte("k\tnext\n"))(readOn(c, len(text), 4096))
	}
}

func TestAStreamKeepsTheHeadThatItWasOpenedAt(t *testing.T) {
	rig := enginetest.InMemory(t, 1)
	rig.Append(0, line("a"))
	s := openStream(t, wholeTopic(rig, format.Lines))
	require.NoError(t, rig.Topic.DeleteBefore(t.Context(), 0, 1))
	sameAs(t, []byte("a\n"))(drain(s, 100))
}

func TestWhateverIsUnlinkedAReadIsRightOrStale(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		w.Configure("file.delete.delay.ms=0")
		w.grow(t)
		spec := w.drawSpec(t)
		file, c := openFile(t, spec)
		want := merged(w.Rig, spec.Parts, spec.Format)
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
