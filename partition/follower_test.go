package partition

import (
	"errors"
	"io/fs"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// justChanged is a disk on which no listing is ever known to hold.
type justChanged struct{ disk.FS }

type justChangedInfo struct{ fs.FileInfo }

func (justChangedInfo) ModTime() time.Time { return time.Now() }

func (d justChanged) Stat(path string) (fs.FileInfo, error) {
	info, err := d.FS.Stat(path)
	return justChangedInfo{info}, err
}

func (f *fixture) openFollower() *Log {
	opts := f.options()
	opts.Pool, opts.ReadOnly = segment.NewPool(justChanged{f.disk}, 2), true
	log, err := Open(testDir, opts)
	require.NoError(f.t, err)
	return log
}

func TestReadOnlyLogKeepsUpWithAWriter(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		f := newFixture(t, "segment.bytes=1024")
		defer f.Close()
		follower := f.openFollower()
		defer func() { require.NoError(rt, follower.Close()) }()
		var written, model []record
		stream, streamed := follower.Stream(0), int64(0)

		rt.Repeat(map[string]func(*rapid.T){
			"append": func(rt *rapid.T) {
				for range rapid.IntRange(1, 20).Draw(rt, "count") {
					added := f.append(record{timestamp: 1, value: strconv.Itoa(len(written))})
					written, model = append(written, added...), append(model, added...)
				}
			},
			"roll":       func(rt *rapid.T) { require.NoError(rt, f.Roll()) },
			"checkpoint": func(rt *rapid.T) { require.NoError(rt, f.Checkpoint()) },
			"purge":      func(rt *rapid.T) { require.NoError(rt, f.Purge(time.Now())) },
			"restart":    func(*rapid.T) { f.reopen() },
			"compact": func(rt *rapid.T) {
				every := rapid.Int64Range(1, 4).Draw(rt, "every")
				model = f.compact(model, func(r record) bool { return r.offset%every == 0 })
			},
			"delete": func(rt *rapid.T) {
				offset := rapid.Int64Range(0, int64(len(written))).Draw(rt, "offset")
				require.NoError(rt, f.DeleteBefore(offset))
				model = between(model, offset, noEnd)
			},
			"look": func(rt *rapid.T) {
				start, end := f.Bounds()
				if err := follower.CatchUp(); err != nil {
					require.ErrorIs(rt, err, fault.Stale)
					require.Less(rt, streamed, start, "only retention may overtake a reader")
					follower.Discard(err)
					follower = f.openFollower()
					stream, streamed = follower.Stream(start), start
				}
				followerStart, followerEnd := follower.Bounds()
				require.Equal(rt, []int64{start, end}, []int64{followerStart, followerEnd})
				fresh, err := drain(t, follower.Stream(start), start, noEnd)
				require.NoError(rt, err)
				require.Equal(rt, between(model, 0, noEnd), fresh)
				_, size, err := follower.Range(start, noEnd, wide()).Grow(t.Context())
				require.NoError(rt, err)
				require.Equal(rt, sizeOf(wide(), model), size)
				_, size, err = follower.Range(start, noEnd, batch.Lines()).Grow(t.Context())
				require.NoError(rt, err)
				require.Equal(rt, sizeOf(batch.Lines(), model), size)
				require.Equal(rt, totalsOf(f.Segments()), follower.Totals())

				// A stream that was open all along may also see what has since been cleaned.
				got, err := drain(t, stream, streamed, noEnd)
				if errors.Is(err, fault.Stale) && streamed < start {
					stream, streamed = follower.Stream(end), end
					return
				}
				require.NoError(rt, err)
				require.Subset(rt, got, between(model, streamed, noEnd))
				require.Subset(rt, written[streamed:], got)
				streamed = end
			},
		})
		require.Empty(rt, f.warned())
	})
}

func TestReadOnlyRangeNeverTakesTheCleanersOutputForItsInput(t *testing.T) {
	f := newFixture(t, "segment.bytes=1024")
	before := f.fill(100)
	require.NoError(t, f.Checkpoint())
	pinned := f.openFollower().Range(0, noEnd, batch.Lines())
	_, _, err := pinned.Grow(t.Context())
	require.NoError(t, err)

	f.compact(before, func(r record) bool { return r.offset%2 == 1 })
	got, err := drain(t, pinned.Scan(0), 0, noEnd)
	require.NoError(t, err)
	require.Equal(t, before, got)

	require.NoError(t, f.Purge(time.Now()))
	got, err = drain(t, pinned.Scan(0), 0, noEnd)
	require.ErrorIs(t, err, fault.Stale)
	require.Empty(t, got)
}

func TestAFollowersCheckSkipsWhatIsCleanedMeanwhile(t *testing.T) {
	f := newFixture(t, "segment.bytes=1024")
	model := f.fill(100)
	require.NoError(t, f.Checkpoint())
	follower := f.openFollower()
	f.compact(model, func(r record) bool { return r.offset%2 == 1 })
	checker := segment.Checker{Progress: func(int64) {}, Problem: func(err error) { t.Error(err) }}
	require.NoError(t, follower.Check(t.Context(), checker, true))
	require.NoError(t, f.Purge(time.Now()))
	require.NoError(t, follower.Check(t.Context(), checker, true))
}

func TestIdleReadOnlyLogHoldsNoFileOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		want := f.fill(3)
		require.NoError(t, f.Close())
		follower := f.openFollower()
		defer follower.Close()
		for range 2 {
			got, err := drain(t, follower.Stream(0), 0, noEnd)
			require.NoError(t, err)
			require.Equal(t, want, got)
			require.Positive(t, f.disk.OpenFiles())
			time.Sleep(time.Minute)
			require.Zero(t, f.disk.OpenFiles())
		}
	})
}
