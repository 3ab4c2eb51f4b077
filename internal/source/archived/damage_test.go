package archived

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
	"topicfs/partition"
	"topicfs/segment"
)

// withAllKinds leaves an archive with whole segments, blocks, a pack, snapshots and points.
func withAllKinds(w *world) *machine {
	m := w.start()
	m.create("t", 1, "segment.bytes=5000000")
	m.fill("t", 0, 6000)
	time.Sleep(2 * time.Hour)
	for range 3 {
		m.fill("t", 0, 20)
		settle()
	}
	return m
}

func keysOfAllKinds(t *testing.T) (count int) {
	inWorld(t, nil, func(w *world) {
		withAllKinds(w)
		count = len(w.bucket.keys(""))
	})
	require.Greater(t, count, 7)
	return count
}

func TestCheckFindsAnyLostObjectAndTheWriterUploadsItAgain(t *testing.T) {
	skipUnderRace(t)
	t.Parallel()
	for i := range keysOfAllKinds(t) {
		inWorld(t, nil, func(w *world) {
			m := withAllKinds(w)
			key := w.bucket.keys("")[i]
			w.bucket.remove(key)
			_, _, err := w.tryRead(time.Now())
			points := w.bucket.keys("points/")
			// Nobody needs the first claim any more, and nothing tells that the last point was ever there.
			if isUnnoticed := strings.HasPrefix(key, "points/") && (key < points[0] || key > points[len(points)-1]); err == nil && !isUnnoticed {
				assert.NotEmpty(w, w.problems(), key)
			}
			time.Sleep(2 * time.Hour)
			assert.Equal(w, strings.HasPrefix(key, "snapshots/"), len(w.problems()) > 0, "%s: only history cannot be made again", key)
			assert.Equal(w, w.contentOf(m), w.contentAsOf(time.Time{}), key)
		})
	}
}

func TestNoFlippedBitIsReadAsRecords(t *testing.T) {
	skipUnderRace(t)
	t.Parallel()
	for i := range keysOfAllKinds(t) {
		inWorld(t, nil, func(w *world) {
			m := withAllKinds(w)
			want, key := w.contentOf(m), w.bucket.keys("")[i]
			m.die(0)
			if key == w.bucket.keys("points/")[0] {
				return // a claim counts only by being there
			}
			w.bucket.edit(key, func(object []byte) []byte { object[len(object)-9] ^= 4; return object })
			s, _, err := w.tryRead(time.Time{})
			if err == nil {
				assert.NotEmpty(w, w.problems(), key)
				var got content
				if got, err = tryContent(w.Context(), s); err == nil {
					assert.Equal(w, want, got, key)
					return
				}
			}
			assert.ErrorIs(w, err, fault.Damaged, key)
		})
	}
}

func TestASegmentStaysOnTheDiskIfTheStoreHasLostIt(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := withAllKinds(w)
		want := w.contentOf(m)
		for _, key := range w.bucket.keys("segments/") {
			w.bucket.remove(key)
		}
		require.NoError(w, w.topic(m, "t").Configure(w.Context(), "local.retention.bytes", "0"))
		time.Sleep(10 * time.Minute)
		assert.Contains(w, m.log.String(), "stays on the disk")
		assert.NotContains(w, m.disk.Files(), m.dir+"/t-0/00000000000000000000.log", "once it has been uploaded again")
		assert.Equal(w, want["t/0"], w.contentOf(m)["t/0"])
	})
}

func TestAnArchiveWithoutItsMarkerIsRestored(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := withAllKinds(w)
		want := w.contentOf(m)
		m.die(0)
		w.bucket.remove(archive.MarkerName)
		assert.Equal(w, want, w.contentOf(w.restore(local.RestoreOptions{})))
		assert.Empty(w, w.problems())
	})
}

func TestALostPointAllowsOnlyARestoreFromBeforeIt(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := withAllKinds(w)
		m.die(0)
		points := w.bucket.keys("points/")
		w.bucket.remove(points[len(points)-2])
		want := w.contentAsOf(time.Time{})

		next := w.newMachine(disktest.New())
		err := next.tryRestore(local.RestoreOptions{})
		require.ErrorIs(w, err, fault.Damaged)
		_, text, _ := strings.Cut(fault.RemedyOf(err), "--as-of ")
		asOf, err := time.Parse(archive.TimeLayout, text)
		require.NoError(w, err)
		require.NoError(w, next.tryRestore(local.RestoreOptions{AsOf: asOf}))
		assert.Equal(w, want, w.contentOf(next.open()))
		next.append("t", 0, "k=new")
		settle()
		assert.Equal(w, w.contentOf(next), w.contentAsOf(time.Time{}))
		assert.Empty(w, w.problems())
	})
}

func TestBytesThatTheDiskDamagesDoNotReplaceTheArchives(t *testing.T) {
	t.Parallel()
	inWorld(t, []string{"log.pack.enable=false"}, func(w *world) {
		m := w.start()
		topic := m.create("t", 1)
		m.fill("t", 0, 1000)
		settle()
		want := w.contentOf(m)
		require.NoError(w, m.disk.Flip(m.dir+"/t-0/00000000000000000000.log", 500_000, 1))
		require.NoError(w, topic.Partition(0).Roll(w.Context()))
		time.Sleep(2 * time.Hour)
		assert.Len(w, w.bucket.keys("segments/"), 1)
		assert.Equal(w, want, w.contentAsOf(time.Time{}))
		assert.Empty(w, w.problems())
	})
}

func TestBytesThatWereDamagedFirstHoldNothingElseBack(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		m.link.always(refused)
		m.create("t", 1)
		settle()
		m.fill("t", 0, 1000)
		require.NoError(w, m.disk.Flip(m.dir+"/t-0/00000000000000000000.log", 500_000, 1))
		m.link.always(none)
		settle()
		require.Equal(w, archive.Current, m.status().State)
		s, _ := w.read(time.Time{})
		count := 0
		for _, err := range source.Records(w.Context(), w.topic(s, "t").Partition(0), 600, 1000) {
			require.NoError(w, err)
			count++
		}
		assert.Equal(w, 400, count)
		require.Len(w, w.problems(), 1)
		assert.ErrorContains(w, w.problems()[0], "was already damaged")
	})
}

func TestARepairKeepsTheSegmentsThatHaveLeftTheDisk(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		topic := m.create("t", 1, "segment.bytes=100000", "local.retention.bytes=0")
		m.fill("t", 0, 400)
		settle()
		want := w.contentOf(m)
		require.NoError(w, m.Close())
		repair := func() (problems []error) {
			opts := m.options()
			logs := partition.Options{Pool: segment.NewPool(m.disk, 16), Settings: topic.Info().Settings, Now: time.Now, Warn: func(error) {}}
			checker := segment.Checker{Progress: func(int64) {}, Problem: func(err error) { problems = append(problems, err) }}
			if err := local.Repair(w.Context(), m.dir, logs, opts.ForArchive(), checker); err != nil {
				problems = append(problems, err)
			}
			return problems
		}
		require.Empty(w, repair())
		assert.Equal(w, want, w.contentOf(m.open()))
		require.NoError(w, m.Close())

		whole := m.disk
		for _, lost := range []string{"t-0/topicfs/manifest", "t.topic"} {
			m.disk = whole.Killed()
			require.NoError(w, m.disk.Remove(m.dir+"/"+lost))
			problems := repair()
			require.Len(w, problems, 1, lost)
			assert.Contains(w, fault.RemedyOf(problems[0]), "restore")
		}
	})
}

func TestATopicThatCannotBeReadStaysInTheArchive(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"t.topic", "t-0/topicfs/manifest"} {
		inWorld(t, nil, func(w *world) {
			m := withAllKinds(w)
			want := w.contentOf(m)["t/0"]
			require.NoError(w, m.Close())
			content := m.disk.Files()[m.dir+"/"+file]
			require.NoError(w, m.disk.Flip(m.dir+"/"+file, 3, 1))
			require.NoError(w, m.disk.Flip(m.dir+"/"+file, len(content)/2+3, 1))
			m.open().create("other", 1)
			time.Sleep(30 * 24 * time.Hour)
			got := w.contentAsOf(time.Time{})
			assert.Equal(w, want, got["t/0"], file)
			assert.Contains(w, got, "other")
		})
	}
}
