package segment

import (
	"context"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
)

// checkLookups compares a sample of lookups by offset, time and position with the fixture's records.
func (f *fixture) checkLookups() {
	t, end := f.t, f.Summary().Next
	for i := 0; i < len(f.records); i += 29 {
		require.Equal(t, linesOf(f.records[i:]...), f.mustRead(f.records[i].Offset))

		timestamp := f.records[i].Timestamp
		first := slices.IndexFunc(f.records, func(rec batch.Record) bool { return rec.Timestamp >= timestamp })
		offset, found, err := f.OffsetForTime(context.Background(), testBase, end, timestamp, false)
		require.NoError(t, err)
		require.True(t, found)
		require.Equal(t, f.records[first].Offset, offset, "timestamp %d", timestamp)
	}
	_, found, err := f.OffsetForTime(context.Background(), testBase, end, f.Summary().MaxTimestamp+1, false)
	require.NoError(t, err)
	require.False(t, found)

	for _, measure := range []batch.Measure{batch.Lines(), doubled(new(int))} {
		index, err := f.PositionIndex(context.Background(), measure, testBase)
		require.NoError(t, err)
		var position int64
		for i, rec := range f.records {
			size := measure.Size(&rec)
			if i%13 == 0 {
				before, err := index.BytesBefore(t.Context(), rec.Offset+1)
				require.NoError(t, err)
				require.Equal(t, position+size, before, "%s of offset %d", measure.Name, rec.Offset)
				offset, start, err := index.RecordAt(context.Background(), position+size-1)
				require.NoError(t, err)
				require.Equal(t, [2]int64{rec.Offset, position}, [2]int64{offset, start})
			}
			position += size
		}
	}
}

func TestLookupsHoldInMemoryOnDiskAndAfterRecovery(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 150)
	f.checkLookups()
	stored := f.checkpoint()
	f.append(50)
	f.checkLookups()
	whole := f.Summary()

	f.reopen(stored)
	assert.Equal(t, whole.LineBytes, f.Summary().LineBytes)
	f.checkLookups()
	f.reopen(f.checkpoint())
	f.checkLookups()
	assert.Empty(t, f.warnings)
	assert.Empty(t, f.problems())
}

func TestAFailedAppendLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 2)
	before := f.Summary()
	var builder batch.Builder
	builder.Reset(batch.Shape{TargetBytes: 1 << 20}, 0)
	builder.Add(&batch.Record{Value: make([]byte, 64<<10)})
	f.disk.SetCapacity(f.disk.UsedBytes() + 8<<10)
	_, _, err := f.Append(*builder.Finish())
	require.ErrorIs(t, err, syscall.ENOSPC)
	assert.Equal(t, before, f.Summary())
	assert.Zero(t, f.ExcessBytes())

	f.append(1)
	assert.Equal(t, linesOf(f.records...), f.mustRead(testBase))
}

func TestFitStopsAtEachLimit(t *testing.T) {
	t.Parallel()
	var builder batch.Builder
	builder.Reset(batch.Shape{TargetBytes: 1}, 0) // a batch for each record
	for i := range int64(4) {
		builder.Add(&batch.Record{Timestamp: 100 * i, Value: []byte("v")})
	}
	set := *builder.Finish()
	one, roomy := int64(len(set.Data)/4), int64(1<<20)
	for name, c := range map[string]struct {
		limits Limits
		want   int64
	}{
		"room for all":               {Limits{Bytes: roomy, IndexBytes: roomy, AgeMs: roomy}, 4},
		"size":                       {Limits{Bytes: 3*one - 1, IndexBytes: roomy, AgeMs: roomy}, 2},
		"age":                        {Limits{Bytes: roomy, IndexBytes: roomy, AgeMs: 200}, 3},
		"index":                      {Limits{Bytes: roomy, IndexBytes: timeEntryBytes, AgeMs: roomy}, 1},
		"an empty segment takes one": {Limits{Bytes: 1, IndexBytes: roomy, AgeMs: roomy}, 1},
	} {
		assert.Len(t, newFixture(t, 0).Fit(set, c.limits).Data, int(c.want*one), name)
	}
}

func TestATornTailIsSetAside(t *testing.T) {
	t.Parallel()
	for _, into := range []int64{1, batch.HeaderBytes - 1, batch.HeaderBytes, 100} {
		f := newFixture(t, 5)
		stored := f.checkpoint()
		f.append(3)
		torn := f.file(f.Path())[f.starts[7]:][:into]
		f.truncate(f.starts[7] + into)

		f.reopen(stored)
		f.records, f.starts = f.records[:7*recordsPerBatch], f.starts[:7]
		assert.Equal(t, linesOf(f.records...), f.mustRead(testBase))
		require.Len(t, f.warnings, 1)
		assert.Contains(t, f.warnings[0], "set aside a torn tail")
		var aside [][]byte
		for path, content := range f.disk.Files() {
			if strings.HasSuffix(path, asideExt) {
				aside = append(aside, content)
			}
		}
		assert.Equal(t, [][]byte{torn}, aside)

		f.append(1)
		f.checkLookups()
	}
}

func TestAFileShorterThanItsSummaryIsDamage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 5)
	stored := f.checkpoint()
	f.truncate(f.starts[4])
	err := Open(f.newFolder(), stored).Recover()
	require.ErrorIs(t, err, fault.Damaged)
	assert.ErrorContains(t, err, "has shrunk")
}

func TestDamageCostsOnlyItsOwnBatch(t *testing.T) {
	t.Parallel()
	const bad = 20
	// The CRC covers neither the base offset nor the length.
	for name, into := range map[string]int64{"base offset": 7, "length": 11, "record": batch.HeaderBytes + 9} {
		f := newFixture(t, 40)
		stored := f.checkpoint()
		require.NoError(t, f.disk.Flip(f.Path(), int(f.starts[bad]+into), 0x10))
		f.reopen(stored)
		before, after := f.records[:bad*recordsPerBatch], f.records[(bad+1)*recordsPerBatch:]

		lines, err := f.read(testBase)
		assert.Equal(t, linesOf(before...), lines, name)
		require.ErrorIs(t, err, fault.Damaged, name)
		assert.ErrorContains(t, err, "offsets 1060-1062", name)
		assert.Equal(t, linesOf(after...), f.mustRead(after[0].Offset), name)
		assert.Len(t, f.problems(), 1, name)

		var batches, damaged int
		for _, err := range f.Scan(testBase).All(t.Context(), math.MaxInt64) {
			if IsDamage(err) {
				damaged++
				continue
			}
			require.NoError(t, err, name)
			batches++
		}
		assert.Equal(t, [2]int{39, 1}, [2]int{batches, damaged}, name)
	}
}

func TestABadIndexIsRebuiltAsItWas(t *testing.T) {
	t.Parallel()
	const stem = "00000000000000001000"
	spoilers := map[string]func(*disktest.FS, string) error{
		"flipped": func(fsys *disktest.FS, path string) error { return fsys.Flip(path, 5, 0x01) },
		"missing": (*disktest.FS).Remove,
	}
	for _, path := range []string{"/t-0/" + stem + ".index", "/t-0/" + stem + ".timeindex", "/t-0/topicfs/" + stem + ".0.lines1"} {
		for name, spoil := range spoilers {
			f := newFixture(t, 100)
			stored := f.checkpoint()
			good := f.file(path)
			require.NoError(t, spoil(f.disk, path))
			f.reopen(stored)
			assert.Len(t, f.problems(), 1, "%s %s", name, path)

			f.checkLookups()
			require.Len(t, f.warnings, 1, "%s %s", name, path)
			assert.Contains(t, f.warnings[0], "rebuilt the segment's indexes")
			assert.Equal(t, good, f.file(path), "%s %s", name, path)
		}
	}
}

func TestAPositionIndexIsMeasuredOnceUnlessItsFileGoesBad(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 100)
	measure := func() (size int64, calls int) {
		index, err := f.PositionIndex(context.Background(), doubled(&calls), testBase)
		require.NoError(t, err)
		size, err = index.BytesBefore(t.Context(), f.Summary().Next)
		require.NoError(t, err)
		return size, calls
	}
	want, calls := measure()
	assert.Equal(t, len(f.records), calls)
	stored := f.checkpoint()

	f.reopen(stored)
	size, calls := measure()
	assert.Equal(t, want, size)
	assert.Zero(t, calls)

	path := f.positionsPath("doubled1")
	require.NoError(t, f.disk.Flip(path, 3, 0x01))
	require.ErrorIs(t, CheckExtra(f.disk, path), fault.Damaged)
	f.reopen(stored)
	f.checkLookups()
}

func TestSpansCoverAWindowAndLeaveOutDistantBlocks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 2000)
	window := batch.Window{From: 30_000, To: 31_000}
	spans := func() []batch.Span {
		found, err := f.AppendSpans(t.Context(), nil, testBase, math.MaxInt64, window)
		require.NoError(t, err)
		return found
	}
	want := spans()
	require.Len(t, want, 1)
	assert.Less(t, want[0].To-want[0].From, int64(len(f.records)/2))
	for _, rec := range f.records {
		if window.From <= rec.Timestamp && rec.Timestamp < window.To {
			require.True(t, want[0].From <= rec.Offset && rec.Offset < want[0].To, "offset %d", rec.Offset)
		}
	}

	stored := f.checkpoint()
	f.reopen(stored)
	assert.Equal(t, want, spans(), "from the file")
	require.NoError(t, f.disk.Remove(f.positionsPath(blocksExt)))
	f.reopen(stored)
	assert.Equal(t, want, spans(), "from the log")
}

func TestAnExtentHoldsWholeBatchesUpToItsLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 60)
	from := f.records[10*recordsPerBatch+1].Offset
	for maxBytes, endBatch := range map[int64]int{1: 11, f.starts[50] - f.starts[10]: 50, f.starts[50] - f.starts[10] - 1: 49} {
		extent, err := f.Extent(context.Background(), from, math.MaxInt64, maxBytes)
		require.NoError(t, err)
		require.Len(t, extent.Pieces, 1)
		assert.Equal(t, f.starts[10], extent.Pieces[0].Position)
		assert.Equal(t, f.starts[endBatch]-f.starts[10], extent.Size)
		assert.Equal(t, f.records[endBatch*recordsPerBatch].Offset, extent.Next)
		assert.Equal(t, extent.Next-from, extent.Records)
	}
}
