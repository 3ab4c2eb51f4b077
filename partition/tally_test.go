package partition

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

func totalsOf(segments []segment.Summary) Totals {
	sum := Totals{Segments: len(segments), MaxTimestamp: batch.NoTimestamp}
	for _, s := range segments {
		sum.Bytes, sum.MaxTimestamp = sum.Bytes+s.Bytes, max(sum.MaxTimestamp, s.MaxTimestamp)
	}
	return sum
}

// fillSegments closes so many segments of three records each.
func (f *fixture) fillSegments(count int) (records []record) {
	for range count {
		records = append(records, f.fill(3)...)
		require.NoError(f.t, f.Roll())
	}
	return records
}

func (f *fixture) grownLines(from, to int64) *Range {
	r := f.Range(from, to, batch.Lines())
	_, _, err := r.Grow(f.t.Context())
	require.NoError(f.t, err)
	return r
}

// requireLines checks a range's size, its records, and the position of each in both directions.
func requireLines(t *testing.T, r *Range, want []record) {
	_, size, err := r.Grow(t.Context())
	require.NoError(t, err)
	require.Equal(t, sizeOf(batch.Lines(), want), size)
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(len(want)) {
		start := sizeOf(batch.Lines(), want[:i])
		position, err := r.PositionOf(t.Context(), want[i].offset)
		require.NoError(t, err)
		require.Equal(t, start, position)
		offset, position, err := r.RecordAt(t.Context(), start+1)
		require.NoError(t, err)
		require.Equal(t, []int64{want[i].offset, start}, []int64{offset, position})
	}
	got, err := drain(t, r.Scan(0), r.Start(), noEnd)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestOpeningALongLogAllocatesNoMoreThanAShortOne(t *testing.T) {
	allocations := func(segments int) float64 {
		f := newFixture(t)
		f.fillSegments(segments)
		f.reopen()
		return testing.AllocsPerRun(10, func() { f.grownLines(0, noEnd) })
	}
	assert.InDelta(t, allocations(5), allocations(300), 0)
}

func TestARunKeepsItsPlaceAsTheRangeGrows(t *testing.T) {
	f := newFixture(t)
	model := f.fillSegments(6)
	r, closed := f.grownLines(1, noEnd), f.grownLines(1, 12)
	requireLines(t, r, model[1:])
	model = append(model, f.fillSegments(3)...)
	requireLines(t, r, model[1:])
	requireLines(t, closed, model[1:12])
	assert.Len(t, closed.pieces, 2, "reading has split the run")
}

func TestARunGoesOnInPackedSegments(t *testing.T) {
	f := newFixture(t)
	model := f.fillSegments(6)
	sought, scanned := f.grownLines(0, noEnd), f.grownLines(0, noEnd)
	for _, base := range []int64{6, 15} {
		rewrite, err := f.Repack(t.Context(), base)
		require.NoError(t, err)
		require.NoError(t, rewrite.Append(encode(base, base+3, between(model, base, base+3))))
		require.NoError(t, f.CommitRewrites(t.Context(), []*Rewrite{rewrite}, 0))
	}
	require.NoError(t, f.Purge(time.Now()))

	got, err := drain(t, scanned.Scan(0), 0, noEnd)
	require.NoError(t, err)
	assert.Equal(t, model, got)
	model = append(model, f.fillSegments(1)...)
	requireLines(t, sought, model)
	requireLines(t, scanned, model)
}

func TestARunOutlivesCleaningUntilTheFilesGo(t *testing.T) {
	f := newFixture(t)
	model := f.fillSegments(6)
	r := f.grownLines(0, noEnd)
	require.NoError(t, f.DeleteBefore(9))
	requireLines(t, r, model)
	requireLines(t, f.grownLines(0, noEnd), model[9:])

	require.NoError(t, f.Purge(time.Now()))
	_, err := drain(t, r.Scan(6), 6, noEnd)
	require.ErrorIs(t, err, fault.Stale)
	got, err := drain(t, r.Scan(9), 9, noEnd)
	require.NoError(t, err)
	assert.Equal(t, model[9:], got)

	compacted := f.compact(model[9:], func(r record) bool { return r.offset%2 == 0 })
	requireLines(t, f.grownLines(0, noEnd), compacted)
}

func TestARunsTimestampBoundIsOfItsOwnSegments(t *testing.T) {
	f := newFixture(t)
	for _, timestamp := range []int64{90, 10, 30, 20, 80} {
		f.append(record{timestamp: timestamp})
		require.NoError(t, f.Roll())
	}
	assert.EqualValues(t, 30, f.grownLines(1, 4).TimestampBound())
}
