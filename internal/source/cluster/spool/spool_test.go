package spool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// fakeOrigin is a partition in memory that counts what is fetched of it.
type fakeOrigin struct {
	batches              []storedBatch
	start, end           int64
	compacted, secretive bool
	fetched              int64
}

type storedBatch struct {
	batch.Batch
	visible bool
}

func valueAt(offset int64) string { return fmt.Sprintf("%099d", offset) }

func (o *fakeOrigin) add(records int, visible bool) {
	var builder batch.Builder
	builder.Reset(batch.Shape{TargetBytes: batch.MaxBytes}, o.end)
	for range records {
		builder.Add(&batch.Record{Timestamp: 1, Value: []byte(valueAt(builder.NextOffset()))})
	}
	o.batches, o.end = append(o.batches, storedBatch{builder.Finish().Data, visible}), builder.NextOffset()
}

func (o *fakeOrigin) addKiB(count int) *fakeOrigin {
	for range count {
		o.add(9, true)
	}
	return o
}

func (o *fakeOrigin) text(from, to int64) string {
	var text strings.Builder
	for _, b := range o.batches {
		for offset := max(b.BaseOffset(), from, o.start); b.visible && offset < min(b.NextOffset(), to); offset++ {
			text.WriteString(valueAt(offset) + "\n")
		}
	}
	return text.String()
}

func (o *fakeOrigin) Path() string         { return "t/0" }
func (o *fakeOrigin) Siblings() int        { return 1 }
func (o *fakeOrigin) Compacted() bool      { return o.compacted }
func (o *fakeOrigin) Remind()              {}
func (o *fakeOrigin) Feed(from int64) Feed { return &fakeFeed{o, from} }

func (o *fakeOrigin) Bounds(context.Context) (start, stable int64, err error) {
	return o.start, o.end, nil
}

func (o *fakeOrigin) StableEnd(context.Context) (int64, error) { return o.end, nil }

func (o *fakeOrigin) LogBytes(context.Context) (bytes int64, err error) {
	if o.secretive {
		return -1, nil
	}
	for _, b := range o.batches {
		bytes += int64(len(b.Batch))
	}
	return bytes, nil
}

func (o *fakeOrigin) ShareOfLog(ctx context.Context, from, to int64) (int64, error) {
	bytes, err := o.LogBytes(ctx)
	if bytes < 0 {
		return bytes, err
	}
	return int64(float64(bytes) * float64(to-from) / float64(o.end-o.start)), err
}

type fakeFeed struct {
	origin *fakeOrigin
	next   int64
}

func (f *fakeFeed) Close() {}

func (f *fakeFeed) NextStored(_ context.Context, end int64) (batch.Batch, bool, error) {
	if f.next < f.origin.start {
		return nil, false, fault.Stale.Errorf("deleted")
	}
	for _, b := range f.origin.batches {
		if b.NextOffset() > f.next && b.BaseOffset() < end {
			f.next = b.NextOffset()
			f.origin.fetched += int64(len(b.Batch))
			return b.Batch, b.visible, nil
		}
	}
	return nil, false, io.EOF
}

func newCache(t *testing.T, limit int64) *Cache {
	c := New(t.TempDir(), limit, func(err error) { t.Error(err) })
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

// readOn grows a range, and returns its text from an offset on, its end and its size.
func readOn(t *testing.T, r *Range, from int64) (text string, end, size int64) {
	t.Helper()
	end, size, err := r.Grow(t.Context())
	require.NoError(t, err)
	scanner := r.Scan(from)
	defer scanner.Close()
	var records batch.Reader
	var lines []byte
	for {
		b, err := scanner.Next(t.Context(), end)
		if errors.Is(err, io.EOF) {
			return string(lines), end, size
		}
		require.NoError(t, err)
		var rec batch.Record
		for records.Reset(b); records.Next(&rec); {
			if rec.Offset >= from && rec.Offset < end {
				lines = append(append(lines, rec.Value...), '\n')
			}
		}
	}
}

// check reads a range whole, and returns the bytes fetched for it.
func check(t *testing.T, c *Cache, o *fakeOrigin, from, to int64) int64 {
	t.Helper()
	before := o.fetched
	r, err := c.Open(t.Context(), o, from, to, batch.Lines())
	require.NoError(t, err)
	defer r.Close()
	text, _, size := readOn(t, r, r.Start())
	require.True(t, o.text(from, to) == text, "offsets %d-%d: %d bytes, not %d", from, to, len(text), len(o.text(from, to)))
	require.EqualValues(t, len(text), size)
	return o.fetched - before
}

func bytesOnDisk(t *testing.T, c *Cache) (total int64) {
	logs, err := filepath.Glob(filepath.Join(c.home.dir, "*", "*.log*"))
	require.NoError(t, err)
	for _, log := range logs {
		info, err := os.Stat(log)
		require.NoError(t, err)
		total += info.Size()
	}
	return total
}

func TestRangesShowWhatTheBrokerHasThroughAnyChange(t *testing.T) {
	const limit = 256 << 10
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 1))
		c, o := newCache(t, limit), &fakeOrigin{compacted: seed%2 == 0, secretive: seed%3 == 0}
		o.add(1, true)
		for range 150 {
			switch random.IntN(8) {
			case 0:
				o.start = min(o.start+random.Int64N(30), o.end-1)
			case 1:
				if doomed := random.IntN(len(o.batches)); o.compacted && doomed < len(o.batches)-1 {
					o.batches = slices.Delete(o.batches, doomed, doomed+1)
				}
			default:
				o.add(1+random.IntN(12), random.IntN(5) > 0)
			}
			from, to := random.Int64N(o.end+5), int64(source.NoEnd)
			if random.IntN(2) == 0 {
				to = from + random.Int64N(100)
			}
			check(t, c, o, from, to)
			require.LessOrEqual(t, bytesOnDisk(t, c), c.used)
			require.LessOrEqual(t, c.used, int64(limit))
		}
		c.Forget(o, fault.Stale)
		assert.Zero(t, c.used, "all that was counted is given back")
	}
}

func TestOnlyWhatIsNewIsFetched(t *testing.T) {
	for _, compacted := range []bool{false, true} {
		c, o := newCache(t, 1<<20), (&fakeOrigin{compacted: compacted}).addKiB(100)
		assert.EqualValues(t, len(o.batches[10].Batch), check(t, c, o, 91, 95))
		check(t, c, o, 0, source.NoEnd)
		assert.Zero(t, check(t, c, o, 500, 600))
		o.addKiB(1)
		assert.EqualValues(t, len(o.batches[100].Batch), check(t, c, o, 3, source.NoEnd))
	}
}

func TestAGapWiderThanABatchCanCover(t *testing.T) {
	o := new(fakeOrigin).addKiB(1)
	o.end += 5 << 31
	check(t, newCache(t, 1<<20), o.addKiB(1), 0, source.NoEnd)
}

func TestRangesThatDoNotFitAreRefusedUnfetched(t *testing.T) {
	for _, secretive := range []bool{false, true} {
		c := newCache(t, 1<<20)
		kept, first, second := new(fakeOrigin).addKiB(100), (&fakeOrigin{secretive: secretive}).addKiB(700), (&fakeOrigin{secretive: secretive}).addKiB(700)
		check(t, c, kept, 0, source.NoEnd)
		r, err := c.Open(t.Context(), first, 0, source.NoEnd, batch.Lines())
		require.NoError(t, err)
		_, err = c.Open(t.Context(), second, 0, source.NoEnd, batch.Lines())
		require.ErrorIs(t, err, fault.Unseekable)
		assert.Contains(t, fault.RemedyOf(err), "t/0/offset/-1000")
		assert.Less(t, first.fetched+second.fetched, int64(140<<10), "a sample of each at most")
		assert.Zero(t, check(t, c, kept, 0, source.NoEnd), "a refusal evicts nothing")

		readOn(t, r, 0)
		r.Close()
		check(t, c, second, 0, source.NoEnd)
	}
}

func TestAWrongEstimateNeverGivesAShortFile(t *testing.T) {
	c, o := newCache(t, 128<<10), new(fakeOrigin).addKiB(200)
	o.end += 1 << 20
	r, err := c.Open(t.Context(), o.addKiB(1), 0, 1800, batch.Lines())
	require.NoError(t, err)
	defer r.Close()
	_, _, err = r.Grow(t.Context())
	assert.ErrorIs(t, err, fault.Unseekable)
}

func TestAFollowedRangeOutlastsTheCache(t *testing.T) {
	const limit = 128 << 10
	c, o := newCache(t, limit), new(fakeOrigin).addKiB(1)
	r, err := c.Open(t.Context(), o, 0, source.NoEnd, batch.Lines())
	require.NoError(t, err)
	defer r.Close()
	seen, next, _ := readOn(t, r, 0)
	for _, burst := range []int{50, 50, 50, 500, 1} {
		for o.addKiB(burst); next < o.end; {
			text, end, size := readOn(t, r, next)
			require.Greater(t, end, next)
			seen, next = seen+text, end
			require.EqualValues(t, len(seen), size)
			require.LessOrEqual(t, bytesOnDisk(t, c), int64(limit))
		}
	}
	assert.True(t, o.text(0, o.end) == seen)
	assert.False(t, r.Current())
	_, _, err = r.RecordAt(t.Context(), 1)
	assert.ErrorIs(t, err, fault.Stale)
	check(t, c, o, 0, 500) // a follower does not keep the cache to itself
}

func TestALookAheadCostsALaggingReaderNothing(t *testing.T) {
	c, o := newCache(t, 128<<10), new(fakeOrigin).addKiB(1)
	r, err := c.Open(t.Context(), o, 0, source.NoEnd, batch.Lines())
	require.NoError(t, err)
	defer r.Close()
	_, next, _ := readOn(t, r, 0)
	for taken := next; o.end < 2000; {
		o.addKiB(40)
		end, _, err := r.Grow(t.Context())
		require.NoError(t, err)
		if end > taken {
			scanner := r.Scan(taken)
			_, err = scanner.Next(t.Context(), end)
			require.NoError(t, err)
			scanner.Close()
		}
		taken = end
	}
	text, end, _ := readOn(t, r, next)
	assert.True(t, o.text(next, end) == text)
}

func TestAFollowerGoesOnBesideARangeThatFillsTheCache(t *testing.T) {
	c, o, large := newCache(t, 1<<20), new(fakeOrigin).addKiB(1), new(fakeOrigin).addKiB(1100)
	r, err := c.Open(t.Context(), o, 0, source.NoEnd, batch.Lines())
	require.NoError(t, err)
	defer r.Close()
	_, next, _ := readOn(t, r, 0)
	for to := large.end; ; to -= 9 {
		if largest, err := c.Open(t.Context(), large, 0, to, batch.Lines()); err == nil {
			defer largest.Close()
			break
		}
	}
	for o.addKiB(200); next < o.end; {
		_, end, _ := readOn(t, r, next)
		require.Greater(t, end, next)
		next = end
	}
}

func TestRecordsThatTheClusterLostAreNotShown(t *testing.T) {
	c, o := newCache(t, 1<<20), new(fakeOrigin).addKiB(3)
	check(t, c, o, 0, source.NoEnd)
	o.batches, o.end = o.batches[:2], 18
	r, err := c.Open(t.Context(), o, 0, source.NoEnd, batch.Lines())
	require.NoError(t, err)
	_, _, err = r.Grow(t.Context())
	assert.ErrorIs(t, err, fault.Stale)
	r.Close()
	check(t, c, o, 0, source.NoEnd)
}

func TestAReaderWhomRetentionOvertookGetsAnError(t *testing.T) {
	c, o := newCache(t, 1<<20), new(fakeOrigin).addKiB(1)
	r, err := c.Open(t.Context(), o, 0, source.NoEnd, batch.Lines())
	require.NoError(t, err)
	defer r.Close()
	readOn(t, r, 0)
	assert.True(t, r.Current())
	o.addKiB(2).start = 18
	_, _, err = r.Grow(t.Context())
	assert.ErrorIs(t, err, fault.Stale)
	assert.False(t, r.Current())
	check(t, c, o, 0, source.NoEnd)
}

func TestAnUnusableFolderLeavesStreaming(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	c := New(file, 1<<20, func(err error) { t.Error(err) })
	_, err := c.Open(t.Context(), new(fakeOrigin).addKiB(1), 0, 1, batch.Lines())
	assert.ErrorIs(t, err, fault.Unseekable)
	assert.Contains(t, fault.RemedyOf(err), "--cache-dir")
}

func TestAnEmptiedCacheFolderIsFilledAgain(t *testing.T) {
	c, o := newCache(t, 1<<20), new(fakeOrigin).addKiB(200)
	check(t, c, o, 0, source.NoEnd)
	require.NoError(t, os.RemoveAll(c.home.parent))
	assert.Positive(t, check(t, c, o.addKiB(200), 0, source.NoEnd))
}
