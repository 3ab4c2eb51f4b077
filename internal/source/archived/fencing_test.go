package archived

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
)

func (m *machine) requireFenced(why string) {
	w, ctx := m.world, m.world.Context()
	w.Helper()
	require.Equal(w, archive.Fenced, m.status().State)
	require.ErrorContains(w, m.status().Trouble, why)
	topic := w.topic(m, "t")
	for name, err := range map[string]error{
		"append":        tryAppend(topic, 0, "k=v"),
		"create":        m.CreateTopic(ctx, "new", source.Access{}),
		"delete":        m.DeleteTopic(ctx, "t"),
		"configure":     topic.Configure(ctx, "retention.ms", "1"),
		"delete-before": topic.Partition(0).DeleteBefore(ctx, 1),
		"clean":         topic.Partition(0).Clean(ctx),
		"group":         topic.CreateGroup(ctx, "g", []int64{0}),
		"transaction":   m.Transact(ctx, []source.TopicWrites{{Topic: topic, Writes: []source.Write{{Batches: encode("k=v")}}}}, nil),
	} {
		assert.ErrorIs(w, err, fault.ReadOnly, name)
	}
}

func TestARestoreFencesAWriterHoweverLongThatSleeps(t *testing.T) {
	t.Parallel()
	inWorld(t, []string{"archive.history.ms=1m"}, func(w *world) {
		old := w.start()
		old.create("t", 1, "archive.sync=true")
		old.append("t", 0, "k=first")
		settle()
		time.Sleep(2 * time.Hour)
		next := w.restore(local.RestoreOptions{})
		for range 5 {
			next.append("t", 0, "k=next")
			time.Sleep(2 * time.Hour)
		}
		keys := w.bucket.keys("")

		old.append("t", 0, "k=zombie")
		require.ErrorIs(w, w.topic(old, "t").Partition(0).Sync(w.Context()), fault.ReadOnly)
		old.requireFenced(next.dir)
		time.Sleep(2 * time.Hour)
		assert.Equal(w, keys, w.bucket.keys(""))
		assert.ErrorContains(w, old.Close(), "not in the archive")

		old.link.always(refused)
		old.open().requireFenced(next.dir)
		assert.Contains(w, w.contentOf(old)["t/0"], "zombie", "its records can still be rescued")
		assert.NoError(w, old.Close())
	})
}

func TestOfRestoresThatRaceABusyWriterOneWinsAndLosesNothing(t *testing.T) {
	t.Parallel()
	for seed := range 20 {
		inWorld(t, []string{"archive.sync=true"}, func(w *world) {
			old := w.start()
			old.create("t", 1)
			settle()
			var all sync.WaitGroup
			var mu sync.Mutex
			var acknowledged []string
			write := func(m *machine, count int) {
				for i := range count {
					record := fmt.Sprintf("k=%s-%d.", m.dir, i)
					if topic := w.topic(m, "t"); tryAppend(topic, 0, record) != nil || topic.Partition(0).Sync(w.Context()) != nil {
						return
					}
					mu.Lock()
					acknowledged = append(acknowledged, record)
					mu.Unlock()
				}
			}
			// The old writer is much nearer to the store.
			old.link.latency.Store(int64(2 * time.Millisecond))
			all.Go(func() { write(old, 100_000) })
			racers := []*machine{w.newMachine(disktest.New()), w.newMachine(disktest.New())}
			for i, m := range racers {
				m.options()
				m.link.latency.Store(int64(time.Duration(9+seed*i) * time.Millisecond))
				all.Go(func() {
					time.Sleep(time.Duration(seed*(1-i)*13) * time.Millisecond)
					if m.tryRestore(local.RestoreOptions{}) == nil && m.tryOpen() == nil {
						write(m, 50)
					}
				})
			}
			all.Wait()
			old.requireFenced("has taken over")
			writers := 0
			for _, m := range racers {
				if m.Store != nil && tryAppend(w.topic(m, "t"), 0, "k=last") == nil && w.topic(m, "t").Partition(0).Sync(w.Context()) == nil {
					writers++
				}
			}
			require.Equal(w, 1, writers, "seed %d", seed)
			archived := w.contentAsOf(time.Time{})["t/0"]
			for _, record := range acknowledged {
				require.Contains(w, archived, record)
			}
			require.Empty(w, w.problems())
		})
	}
}

func TestOfTwoCopiesOfAFolderTheFirstToWriteKeepsTheArchive(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		first := w.start()
		first.create("t", 1)
		first.append("t", 0, "k=both")
		require.NoError(w, first.Close())
		second, third := first.copyAs("second").open(), first.copyAs("third").open()
		first.open()
		settle()
		second.append("t", 0, "k=second")
		time.Sleep(2 * time.Hour)
		for _, m := range []*machine{first, third} {
			_ = tryAppend(w.topic(m, "t"), 0, "k=loser") // unless it has found out by its upkeep
			settle()
			m.requireFenced("second")
		}
		assert.Equal(w, w.contentOf(second), w.contentAsOf(time.Time{}))
	})
}

func TestAnOlderCopyOfAFolderCannotReplaceWhatTheArchiveHas(t *testing.T) {
	t.Parallel()
	for name, since := range map[string]func(*machine){
		"records": func(m *machine) { m.append("t", 0, "k=newer") },
		"topic":   func(m *machine) { m.create("newer", 1) },
		"group": func(m *machine) {
			require.NoError(m.world, m.world.topic(m, "t").CreateGroup(m.world.Context(), "newer", []int64{1}))
		},
	} {
		for _, how := range []string{"put back", "written on", "beside the original"} {
			t.Run(name+" "+how, func(t *testing.T) {
				inWorld(t, nil, func(w *world) {
					m := w.start()
					m.create("t", 1)
					m.append("t", 0, "k=both")
					require.NoError(w, m.Close())
					backup := &machine{world: w, disk: m.disk.Killed(), dir: m.dir}
					if how == "beside the original" {
						backup = m.copyAs("backup").open()
					}
					since(m.open())
					time.Sleep(2 * time.Hour)
					want := w.contentOf(m)
					m.die(0)

					switch backup.options(); how {
					case "put back":
						backup.open()
					case "written on":
						backup.link.always(refused)
						backup.open().append("t", 0, "k=other")
						require.NoError(w, w.topic(backup, "t").CreateGroup(w.Context(), "other", []int64{1}))
						require.NoError(w, w.topic(backup, "t").CreateGroup(w.Context(), "more", []int64{1}))
						fallthrough
					default:
						backup.append("t", 0, "k=other")
						backup.link.always(none)
						settle()
					}
					backup.requireFenced("has what this folder lacks")
					assert.Equal(w, want, w.contentAsOf(time.Time{}))
				})
			})
		}
	}
}

func TestWhatCannotBeAFoldersArchiveIsRefused(t *testing.T) {
	t.Parallel()
	for want, prepare := range map[string]func(*world, *machine){
		"is the archive of another data folder": func(w *world, _ *machine) { require.NoError(w, w.start().Close()) },
		"is no archive, and holds":              func(w *world, _ *machine) { w.bucket.edit("photo.jpg", func([]byte) []byte { return []byte("x") }) },
		"ignores If-None-Match":                 func(_ *world, m *machine) { m.link.ignoresConditions = true },
	} {
		inWorld(t, nil, func(w *world) {
			m := w.newMachine(disktest.New())
			opts := m.options()
			prepare(w, m)
			keys := w.bucket.keys("")
			assert.ErrorContains(w, m.tryOpen(), want)
			assert.Equal(w, keys, w.bucket.keys(""))

			opts.Archive = ""
			store, err := local.Open(w.Context(), m.dir, opts)
			require.NoError(w, err)
			_, hasArchive := store.ArchiveStatus()
			assert.False(w, hasArchive, want)
			assert.NoError(w, store.Close())
		})
	}
}

func TestARestoreThatIsRefusedFencesNobody(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		m.create("t", 1)
		settle()
		next := w.newMachine(disktest.New())
		assert.ErrorContains(w, next.tryRestore(local.RestoreOptions{AsOf: time.Now().Add(-time.Hour)}), "begins at")
		next.link.ignoresConditions = true
		assert.ErrorContains(w, next.tryRestore(local.RestoreOptions{}), "ignores If-None-Match")
		next.link.ignoresConditions = false
		require.NoError(w, disk.WriteAtomic(next.disk, next.dir+"/notes.txt", nil))
		assert.ErrorContains(w, next.tryRestore(local.RestoreOptions{}), "is not empty")
		m.append("t", 0, "k=v")
		settle()
		assert.Equal(w, archive.Current, m.status().State)
	})
}

func TestARestoredCopyIsStillNotCleaned(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		topic := m.create("t", 1).(source.StoreTopic)
		m.append("t", 0, "k=v")
		settle()
		require.NoError(w, topic.Demote())
		require.NoError(w, disk.WriteMirrored(m.disk, m.dir+"/t-0/topicfs/"+source.CopyCheckpointName, []byte("{}")))
		for _, awaits := range []bool{true, false} {
			require.NoError(w, m.Close())
			m = w.restore(local.RestoreOptions{})
			topic = w.topic(m, "t").(source.StoreTopic)
			got, err := topic.AwaitsPromotion()
			require.NoError(w, err)
			assert.Equal(w, awaits, got)
			require.NoError(w, topic.Promote())
		}
		assert.Empty(w, m.log.String())
	})
}
