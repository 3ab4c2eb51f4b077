package archived

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/archive"
	"topicfs/internal/source/local"
)

func TestWhatIsRemovedStaysForTheHistoryAndIsThenReallyDeleted(t *testing.T) {
	t.Parallel()
	for name, clockOff := range map[string]time.Duration{"right clock": 0, "a year ahead": 365 * 24 * time.Hour, "a year behind": -365 * 24 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, nil, func(w *world) {
				m := w.start()
				m.create("kept", 1)
				m.create("deleted", 1)
				cut, table := m.create("cut", 1), m.create("table", 1, "cleanup.policy=compact")
				// They share points, and then a pack.
				for _, name := range []string{"deleted", "cut", "table"} {
					m.append(name, 0, "k=secret of "+name)
					m.fill("kept", 0, 100)
				}
				time.Sleep(2 * time.Hour)
				before, wanted := time.Now(), w.contentOf(m)
				time.Sleep(time.Second)

				m.append("deleted", 0, "k=last words")
				require.NoError(w, m.DeleteTopic(w.Context(), "deleted"))
				require.NoError(w, cut.Partition(0).DeleteBefore(w.Context(), 1))
				m.append("table", 0, "k=public")
				require.NoError(w, table.Partition(0).Clean(w.Context()))
				settle()
				m.clockOff.Store(int64(clockOff))
				m.link.skew.Store(int64(-clockOff))
				m.append("kept", 0, "k=later")

				time.Sleep(7*24*time.Hour - time.Minute)
				assert.Equal(w, wanted, w.contentAsOf(before))
				assert.True(w, w.bucket.holds("last words"))

				time.Sleep(2 * time.Hour)
				assert.False(w, w.bucket.holds("secret") || w.bucket.holds("last words"))
				_, _, err := w.tryRead(before)
				assert.ErrorContains(w, err, "the history of s3://bucket/prefix begins at")
				assert.Equal(w, w.contentOf(m), w.contentAsOf(time.Time{}))
				assert.Empty(w, w.problems())
				assert.Less(w, len(w.bucket.keys("snapshots/")), 4)
			})
		})
	}
}

func TestTheHistorysLengthIsRemembered(t *testing.T) {
	t.Parallel()
	inWorld(t, []string{"archive.history.ms=30d"}, func(w *world) {
		m := w.start()
		m.create("t", 1)
		m.append("t", 0, "k=secret")
		require.NoError(w, m.DeleteTopic(w.Context(), "t"))
		require.NoError(w, m.Close())
		w.settings = nil
		w.restore(local.RestoreOptions{})
		time.Sleep(29 * 24 * time.Hour)
		assert.True(w, w.bucket.holds("secret"))
		time.Sleep(2 * 24 * time.Hour)
		assert.False(w, w.bucket.holds("secret"))
	})
}

func TestAFullStoreIsFreedAsHistoryExpires(t *testing.T) {
	skipUnderRace(t)
	t.Parallel()
	for name, free := range map[string]func(m *machine){
		"in time": func(*machine) { time.Sleep(time.Hour) },
		"by a shorter history": func(m *machine) {
			require.ErrorContains(m.world, m.Close(), "the store is full")
			m.world.settings = []string{"archive.history.ms=0"}
			m.open()
			time.Sleep(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, []string{"archive.history.ms=2h"}, func(w *world) {
				m := w.start()
				m.create("old", 1)
				m.create("t", 1)
				// These share a point, which can go only once there is room to move what is left of it.
				m.append("old", 0, "k=secret")
				m.fill("t", 0, 100)
				settle()

				m.fill("old", 0, 1000)
				require.NoError(w, m.DeleteTopic(w.Context(), "old"))
				settle()
				w.bucket.capacity.Store(w.bucket.bytes() + 50_000)
				m.fill("t", 0, 200)
				time.Sleep(90 * time.Minute)
				require.ErrorContains(w, m.status().Trouble, "the store is full")

				free(m)
				assert.Equal(w, archive.Current, m.status().State)
				assert.Equal(w, w.contentOf(m), w.contentAsOf(time.Time{}))
				assert.False(w, w.bucket.holds("secret"))
				assert.Empty(w, w.problems())
			})
		})
	}
}
