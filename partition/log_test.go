package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
)

func TestLookupsAgreeWithAModelWhateverTheLayout(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			f := newFixture(t, fmt.Sprint("segment.bytes=", []int{1024, 30_000, 1 << 30}[seed%3]),
				fmt.Sprint("index.interval.bytes=", []int{0, 100, 4096, 1 << 20}[seed%4]))
			var model []record
			for step := range 60 {
				switch start, end := f.Bounds(); random.IntN(12) {
				case 0:
					f.reopen()
				case 1:
					f.open(f.disk.Killed())
				case 2:
					require.NoError(t, f.Roll())
				case 3:
					model = f.compact(model, func(record) bool { return random.IntN(3) > 0 })
				case 4:
					start += random.Int64N((end-start)/3 + 1)
					require.NoError(t, f.DeleteBefore(start))
					model = between(model, start, noEnd)
				default:
					records := make([]record, 1+random.IntN(40))
					for i := range records {
						records[i] = record{timestamp: int64(step*10 + random.IntN(50)), value: strings.Repeat("v", random.IntN(200))}
					}
					model = append(model, f.append(records...)...)
				}
				checkLookups(f, model, random)
				require.Equal(t, totalsOf(f.Segments()), f.Totals())
				require.Empty(t, f.warnings)
			}
			require.NoError(t, f.Close())
			assert.Zero(t, f.disk.OpenFiles())
		})
	}
}

func checkLookups(f *fixture, model []record, random *rand.Rand) {
	t, ctx := f.t, f.t.Context()
	_, end := f.Bounds()
	timestamp := random.Int64N(700)
	late := func(r record) bool { return r.timestamp >= timestamp }
	offset, found, err := f.OffsetForTime(context.Background(), timestamp)
	require.NoError(t, err)
	if i := slices.IndexFunc(model, late); i >= 0 {
		require.Equal(t, model[i].offset, offset)
	} else {
		require.True(t, !found && offset == end)
	}

	from := random.Int64N(end + 2)
	to := from + random.Int64N(end+2)
	want := between(model, from, to)
	for _, measure := range []batch.Measure{batch.Lines(), wide()} {
		r := f.Range(from, to, measure)
		_, size, err := r.Grow(ctx)
		require.NoError(t, err)
		require.Equal(t, sizeOf(measure, want), size)
		got, err := drain(t, r.Scan(from), r.Start(), to)
		require.NoError(t, err)
		require.True(t, slices.Equal(want, got))
		if len(want) == 0 {
			continue
		}
		i := random.IntN(len(want))
		start := sizeOf(measure, want[:i])
		position, err := r.PositionOf(ctx, want[i].offset)
		require.NoError(t, err)
		require.Equal(t, start, position)
		offset, position, err = r.RecordAt(ctx, start+random.Int64N(sizeOf(measure, want[i:i+1])))
		require.NoError(t, err)
		require.Equal(t, []int64{want[i].offset, start}, []int64{offset, position})

		offset, err = r.OffsetForTime(ctx, want[i].offset, to, timestamp)
		require.NoError(t, err)
		if j := slices.IndexFunc(want[i:], late); j >= 0 {
			require.Equal(t, want[i+j].offset, offset)
		} else {
			require.Equal(t, to, offset)
		}
	}
}

func bases(f *fixture) (bases []int64) {
	for _, s := range f.Segments() {
		bases = append(bases, s.Base)
	}
	return bases
}

func TestRolls(t *testing.T) {
	t.Run("on size, and a larger record gets a segment to itself", func(t *testing.T) {
		f := newFixture(t, "segment.bytes=1024")
		for _, size := range []int{400, 400, 400, 5000, 1} {
			f.append(record{value: strings.Repeat("v", size)})
		}
		assert.Equal(t, []int64{0, 2, 3, 4}, bases(f))
	})
	t.Run("on age", func(t *testing.T) {
		f := newFixture(t, "segment.ms=100")
		for _, timestamp := range []int64{1000, 1100, 5, 1101} {
			f.append(record{timestamp: timestamp})
		}
		assert.Equal(t, []int64{0, 3}, bases(f))
	})
	t.Run("on a full index", func(t *testing.T) {
		f := newFixture(t, "segment.index.bytes=48", "index.interval.bytes=0")
		f.fill(9)
		assert.Equal(t, []int64{0, 4, 8}, bases(f))
	})
	t.Run("before a relative offset overflows", func(t *testing.T) {
		f := newFixture(t)
		_, _, err := f.Append(encode(0, math.MaxInt32, nil))
		require.NoError(t, err)
		want := f.fill(2)
		assert.Equal(t, []int64{0, math.MaxInt32 + 1}, bases(f))
		assert.Equal(t, want, f.read(0))
	})
}

func TestOpenReadersOutliveCleaningUntilTheFilesGo(t *testing.T) {
	f := newFixture(t, "segment.bytes=1024")
	model := f.fill(5)
	pinned, unmeasured, stream := f.Range(0, noEnd, wide()), f.Range(0, noEnd, wide()), f.Stream(0)
	_, _, err := pinned.Grow(t.Context())
	require.NoError(t, err)

	model = append(model, f.fill(60)...)
	compacted := f.compact(model, func(r record) bool { return r.offset%10 == 0 })
	assert.False(t, pinned.Current())
	_, size, err := pinned.Grow(t.Context())
	require.NoError(t, err)
	assert.Equal(t, sizeOf(wide(), model), size, "even what came after the open is there uncompacted")
	got, err := drain(t, pinned.Scan(0), 0, noEnd)
	require.NoError(t, err)
	assert.Equal(t, model, got)

	require.NoError(t, f.Purge(time.Now()))
	_, err = drain(t, pinned.Scan(0), 0, noEnd)
	assert.ErrorIs(t, err, fault.Stale)
	_, size, err = unmeasured.Grow(t.Context())
	require.NoError(t, err)
	assert.Positive(t, size, "so that a reader gets as far as the error")
	got, err = drain(t, stream, 0, noEnd)
	require.NoError(t, err)
	assert.Equal(t, compacted, got, "a stream passes over what compaction dropped")

	stream = f.Stream(0)
	require.NoError(t, f.DeleteBefore(65))
	require.NoError(t, f.Purge(time.Now()))
	_, err = drain(t, stream, 0, noEnd)
	assert.ErrorIs(t, err, fault.Stale, "but never over what retention took")
}

func TestARangeLateInASegmentMeasuresOnlyItself(t *testing.T) {
	f := newFixture(t)
	var model []record
	for range 50 {
		model = append(model, f.append(slices.Repeat([]record{{value: strings.Repeat("v", 500)}}, 100)...)...)
	}
	measured := 0
	counting := batch.Measure{Name: "counting1", Size: func(r *batch.Record) int64 { measured++; return wide().Size(r) }}
	grow := func(from int64) {
		measured = 0
		_, size, err := f.Range(from, noEnd, counting).Grow(t.Context())
		require.NoError(t, err)
		assert.Equal(t, sizeOf(wide(), model[from:]), size)
	}
	grow(4990)
	assert.Less(t, measured, 100)
	grow(0)
	f.reopen()
	grow(0)
	assert.Zero(t, measured, "the position index is remembered")
}

// countSlowFlushes makes each flush take a second, and counts them.
func countSlowFlushes(f *fixture) *atomic.Int32 {
	var flushes atomic.Int32
	f.disk.Hook(func(op disktest.Op) error {
		if op.Name == "sync" {
			flushes.Add(1)
			time.Sleep(time.Second)
		}
		return nil
	})
	return &flushes
}

func TestConcurrentSyncsShareAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		flushes := countSlowFlushes(f)
		var writers sync.WaitGroup
		for range 16 {
			writers.Go(func() {
				f.fill(1)
				assert.NoError(t, f.Sync())
			})
		}
		writers.Wait()
		assert.Contains(t, []int32{1, 2}, flushes.Load())
		f.open(f.disk.PowerCut(0))
		assert.Len(t, f.read(0), 16)
	})
}

// Without a pause before each flush, the writers would take turns in two groups, and so need two flushes for each round.
func TestSteadyWritersShareOneFlushAndALoneOneNeverPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rounds = 200
		f := newFixture(t, "segment.bytes=1048576")
		flushes := countSlowFlushes(f)
		write := func() {
			for range rounds {
				_, _, err := f.Append(encode(0, 0, []record{{}}))
				assert.NoError(t, errors.Join(err, f.Sync()))
			}
		}
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(write)
		}
		writers.Wait()
		assert.Less(t, flushes.Load(), int32(rounds*16/10))

		write()
		assert.Zero(t, f.syncer.pause())
	})
}

func TestAFailedSyncStopsWritesButNotReads(t *testing.T) {
	f := newFixture(t)
	want := f.fill(3)
	f.disk.Hook(func(op disktest.Op) error {
		if op.Name == "sync" {
			return syscall.EIO
		}
		return nil
	})
	require.ErrorIs(t, f.Sync(), fault.Damaged)
	f.disk.Hook(nil)
	assert.ErrorIs(t, f.Sync(), fault.Damaged)
	_, stored, err := f.Append(encode(0, 0, []record{{}}))
	assert.ErrorIs(t, err, fault.Damaged)
	assert.Zero(t, stored)
	assert.Equal(t, want, f.read(0))
}
