package archived

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
)

func TestABusySecondCostsOnePutAndAnIdleOneNothing(t *testing.T) {
	skipUnderRace(t)
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		m.create("t", 50)
		write := func(seconds int) {
			for i := range seconds * 10 {
				for number := range 5 {
					m.append("t", i%10*5+number, "k=v")
				}
				time.Sleep(100 * time.Millisecond)
				require.Less(w, m.status().Lag, 1100*time.Millisecond)
			}
		}
		write(2)
		m.link.taken()
		write(200)
		counts := m.link.taken()
		assert.InDelta(w, 200, counts["put"], 1)
		assert.Len(w, counts, 1, "a round only puts")

		write(1600)
		counts = m.link.taken()
		assert.Less(w, counts["put"], 1630)
		assert.Less(w, counts["list"], 15)
		assert.Less(w, len(w.bucket.keys("points/")), 320)

		time.Sleep(2 * time.Hour)
		assert.Len(w, w.bucket.keys("points/"), 1, "only the claim is left")
		assert.Less(w, len(w.bucket.keys("packs/")), 4, "small extents are joined")
		m.link.taken()
		time.Sleep(30 * 24 * time.Hour)
		assert.Empty(w, m.link.taken())
		assert.Equal(w, w.contentOf(m), w.contentAsOf(time.Time{}))

		require.NoError(w, m.Close())
		m.open()
		settle()
		assert.Equal(w, map[string]int{"get": 1, "list": 2}, m.link.taken(), "a start with nothing new")
	})
}

// docs/archive.md works out a month's cost from these.
func TestAnHourTakesTheRequestsThatTheManualGives(t *testing.T) {
	if testing.Short() {
		t.Skip("its 360,000 appends are too slow for -short")
	}
	skipUnderRace(t)
	t.Parallel()
	for name, c := range map[string]struct {
		partitions, hours int
		every             time.Duration
		puts, lists       int
	}{
		"quiet": {1, 24, time.Minute, 64, 2},
		"busy":  {100, 1, time.Second, 3645, 23},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inWorld(t, nil, func(w *world) {
				m := w.start()
				m.create("t", c.partitions)
				settle()
				m.link.taken()
				for range time.Duration(c.hours) * time.Hour / c.every {
					for number := range c.partitions {
						m.append("t", number, "k=v")
					}
					time.Sleep(c.every)
				}
				counts := m.link.taken()
				assert.InEpsilon(w, c.puts*c.hours, counts["put"], 0.01)
				assert.InEpsilon(w, c.lists*c.hours, counts["list"], 0.1)
				assert.Zero(w, counts["get"])
			})
		})
	}
}

func TestAClosedSegmentBecomesKafkasFile(t *testing.T) {
	t.Parallel()
	inWorld(t, []string{"log.pack.enable=false"}, func(w *world) {
		m := w.start()
		m.create("t", 1, "segment.bytes=5000000")
		for range 6 {
			m.fill("t", 0, 2000)
			time.Sleep(time.Second)
		}
		settle()
		files, logs := m.disk.Files(), 0
		for _, key := range w.bucket.keys("segments/t-0/") {
			if base, _, _ := strings.Cut(path.Base(key), "."); strings.HasSuffix(key, ".log") {
				logs++
				w.bucket.edit(key, func(object []byte) []byte {
					assert.True(w, string(files[m.dir+"/t-0/"+base+".log"]) == string(object), key)
					return object
				})
			}
		}
		assert.Equal(w, 2, logs)
	})
}

func TestAReaderOfManyPartitionsFetchesEachSmallPointOnce(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		const partitions, points = 50, 20
		m := w.start()
		m.create("t", partitions)
		for range points {
			settle()
			for number := range partitions {
				m.append("t", number, "k=v")
			}
		}
		settle()
		s, link := w.read(time.Now())
		link.taken()
		assert.Equal(w, w.contentOf(m), w.contentOf(s))
		assert.Equal(w, map[string]int{"get": points}, link.taken())

		// A restored folder has none of these bytes on its disk, and must still join their blocks.
		wanted := w.contentOf(m)
		w.restore(local.RestoreOptions{})
		settle()
		s, link = w.read(time.Now())
		link.taken()
		assert.Equal(w, wanted, w.contentOf(s))
		assert.Equal(w, map[string]int{"get": partitions}, link.taken())

	})
}

// The bytes lie in a whole segment, in packs or in points, by their age.
func TestAColdRecordTakesAtMostThreeRequests(t *testing.T) {
	t.Parallel()
	inWorld(t, []string{"log.pack.enable=false"}, func(w *world) {
		m := w.start()
		m.create("t", 1, "segment.bytes=8000000")
		for range 450 {
			m.fill("t", 0, 40)
			time.Sleep(time.Second)
		}
		m.die(0)
		require.NotEmpty(w, w.bucket.keys("packs/"))
		for offset := int64(0); offset < 18000; offset += 997 {
			s, link := w.read(time.Now())
			link.taken()
			ranged, err := w.topic(s, "t").Partition(0).OpenRange(w.Context(), offset, offset+1, batch.Lines())
			require.NoError(w, err)
			_, size, err := ranged.Grow(w.Context())
			require.NoError(w, err)
			require.EqualValues(w, 999, size)
			_, err = ranged.Scan(offset).Next(w.Context(), offset+1)
			require.NoError(w, err)
			synctest.Wait()
			require.LessOrEqual(w, link.taken()["get"], 3, "offset %d", offset)
		}
	})
}

// seeks asks a partition all that a view can, at places that depend only on the seed.
func seeks(t *testing.T, p source.Partition, from, to time.Time) (answers []string) {
	ctx, random := t.Context(), rand.New(rand.NewPCG(1, 1))
	note := func(values ...int64) { answers = append(answers, fmt.Sprint(values)) }
	must := func(value int64, err error) int64 { require.NoError(t, err); return value }
	start, end, err := p.Bounds(ctx)
	require.NoError(t, err)
	keyed := batch.Measure{Name: "keyed1", Size: func(r *batch.Record) int64 { return int64(len(r.Key)+len(r.Value)) + r.Offset%7 }}
	for range 20 {
		first := start + random.Int64N(end-start)
		for _, measure := range []batch.Measure{batch.Lines(), keyed} {
			ranged, err := p.OpenRange(ctx, first, first+random.Int64N(3000)+40, measure)
			require.NoError(t, err)
			last, size, err := ranged.Grow(ctx)
			require.NoError(t, err)
			offset, at, err := ranged.RecordAt(ctx, random.Int64N(max(size, 1)))
			require.True(t, err == nil || size == 0, err)
			note(last, size, offset, at, must(ranged.PositionOf(ctx, (first+last)/2)))
		}
		since := from.UnixMilli() + random.Int64N(to.Sub(from).Milliseconds())
		offset, _, err := p.OffsetForTime(ctx, since)
		window, inWindow := batch.Window{From: since, To: since + 300}, int64(0)
		spans, spansErr := p.Spans(ctx, start, end, batch.Filter{Window: window})
		for _, span := range spans {
			for rec, err := range source.Records(ctx, p, span.From, span.To) {
				if must(0, err); rec.Timestamp >= window.From && rec.Timestamp < window.To {
					inWindow++
				} else {
					require.False(t, span.Whole)
				}
			}
		}
		note(must(offset, errors.Join(err, spansErr)), inWindow)
	}
	status, err := p.Status(source.WithFirstTimestamp(ctx))
	require.NoError(t, err)
	note(status.StartOffset, status.EndOffset, status.Bytes, status.FirstTimestamp, status.LastTimestamp)
	return answers
}

func TestSizesAndSeeksStayTheSameOffTheDisk(t *testing.T) {
	t.Parallel()
	inWorld(t, []string{"log.pack.enable=false", "segment.bytes=6000000"}, func(w *world) {
		m, began := w.start(), time.Now()
		load := &workload{machine: m, random: rand.New(rand.NewPCG(5, 5))}
		topic := m.create("t", 2)
		for i := range 8 {
			m.fill("t", 0, 2000)
			require.NoError(w, load.transactAsClient(topic, i%2 == 0))
		}
		require.NoError(w, topic.Partition(0).DeleteBefore(w.Context(), 123))
		ended := time.Now()
		settle()
		want := seeks(w.T, topic.Partition(0), began, ended)
		follower := &machine{world: w, disk: m.disk, dir: m.dir}
		opts := follower.options()
		opts.ReadOnly, opts.Archive = true, ""
		beside, err := local.Open(w.Context(), m.dir, opts)
		require.NoError(w, err)
		defer beside.Close()
		require.Equal(w, want, seeks(w.T, w.topic(beside, "t").Partition(0), began, ended))
		open, err := topic.Partition(0).Stream(w.Context(), 0, nil)
		require.NoError(w, err)
		_, err = open.Next(w.Context(), source.NoEnd)
		require.NoError(w, err)

		before := m.disk.UsedBytes()
		require.NoError(w, topic.Configure(w.Context(), "local.retention.ms", "1"))
		time.Sleep(6 * time.Minute)
		require.Less(w, m.disk.UsedBytes(), before-16_000_000)

		var last int64
		for rec, err := range batch.Scan(w.Context(), open, 0, source.NoEnd) {
			require.NoError(w, err)
			last = rec.Offset
		}
		require.Greater(w, last, int64(16000), "a reader that was under way")
		require.Equal(w, want, seeks(w.T, topic.Partition(0), began, ended), "evicted")
		require.Equal(w, want, seeks(w.T, w.topic(beside, "t").Partition(0), began, ended), "beside the writer")
		archived, _ := w.read(time.Time{})
		require.Equal(w, want, seeks(w.T, w.topic(archived, "t").Partition(0), began, ended), "the archive")
		m.die(0)
		for _, all := range []bool{false, true} {
			restored := w.restore(local.RestoreOptions{All: all})
			require.Equal(w, want, seeks(w.T, w.topic(restored, "t").Partition(0), began, ended), "restored")
			require.Equal(w, all, restored.disk.UsedBytes() > 16_000_000)
			require.Empty(w, restored.log.String())
			restored.die(0)
		}
	})
}

func TestABacklogGoesUpInPartsThatARestartKeeps(t *testing.T) {
	t.Parallel()
	inWorld(t, []string{"log.pack.enable=false"}, func(w *world) {
		m := w.start()
		m.link.always(refused)
		m.create("t", 3, "segment.bytes=12000000")
		for number, count := range []int{23000, 11000, 3000} {
			m.fill("t", number, count)
		}
		want := w.contentOf(m)
		// The point that says where the bytes lie is stored, and the one with the image is not.
		hasUploaded, hasCommitted := false, false
		m.link.when(func(_, key string) mishap {
			m.link.mu.Lock()
			defer m.link.mu.Unlock()
			if hasCommitted {
				return refused
			}
			hasUploaded, hasCommitted = hasUploaded || strings.HasPrefix(key, "packs/"), hasUploaded && strings.HasPrefix(key, "points/")
			return none
		})
		settle()
		require.NotEqual(w, want, w.contentAsOf(time.Time{}))
		objects := len(w.bucket.keys("segments/")) + len(w.bucket.keys("packs/"))

		m = m.die(0).open()
		settle()
		require.Equal(w, want, w.contentAsOf(time.Time{}))
		require.Equal(w, objects, len(w.bucket.keys("segments/"))+len(w.bucket.keys("packs/")))
	})
}

func TestAReadThatWaitsCanBeInterruptedAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		topic := m.create("t", 1, "segment.bytes=100000", "local.retention.bytes=0")
		m.fill("t", 0, 400)
		settle()
		m.link.always(stalled)
		readFrom := func(ctx context.Context, offset int64) error {
			for _, err := range source.Records(ctx, topic.Partition(0), offset, offset+1) {
				return err
			}
			return errors.New("no record")
		}
		ctx, interrupt := context.WithCancel(w.Context())
		interrupted, patient := make(chan error), make(chan error)
		go func() { interrupted <- readFrom(ctx, 5) }()
		go func() { patient <- readFrom(w.Context(), 6) }()
		synctest.Wait()

		began := time.Now()
		m.append("t", 0, "k=new")
		require.NoError(w, topic.Partition(0).Sync(w.Context()))
		require.NoError(w, readFrom(w.Context(), 400))
		_, err := topic.Partition(0).Status(w.Context())
		require.NoError(w, err)
		interrupt()
		require.ErrorIs(w, <-interrupted, context.Canceled)
		require.Equal(w, began, time.Now())

		require.ErrorIs(w, <-patient, fault.Timeout)
		m.link.always(none)
		require.NoError(w, readFrom(w.Context(), 5))
	})
}
