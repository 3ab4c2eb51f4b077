package archived

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/archive"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
	"topicfs/partition"
	"topicfs/segment"
)

func TestWhileTheStoreIsAwayWorkGoesOnAndNothingUnarchivedIsDropped(t *testing.T) {
	t.Parallel()
	inWorld(t, []string{"segment.bytes=50000", "log.retention.check.interval.ms=1s", "log.cleaner.backoff.ms=1s"}, func(w *world) {
		m := w.start()
		m.create("expires", 1, "retention.ms=1000")
		m.create("evicts", 1, "local.retention.bytes=0")
		table := m.create("table", 1, "cleanup.policy=compact")
		m.fill("evicts", 0, 200)
		settle()
		m.link.always(refused)
		for _, name := range []string{"expires", "evicts", "table"} {
			m.fill(name, 0, 200)
		}
		time.Sleep(time.Hour)
		status := m.status()
		assert.Equal(w, archive.Failing, status.State)
		assert.ErrorIs(w, status.Trouble, errMishap)
		assert.InDelta(w, time.Hour, status.Lag, float64(time.Second))
		assert.Equal(w, 1, strings.Count(m.log.String(), "falls behind"))
		assert.ErrorContains(w, table.Partition(0).Clean(w.Context()), "clean has left what is not archived")
		require.ErrorIs(w, m.Close(), fault.Timeout)

		// A command does not wait for the store, and does not fail for it.
		opts := m.options()
		opts.NoCleaning = true
		command, err := local.Open(w.Context(), m.dir, opts)
		require.NoError(w, err)
		require.NoError(w, tryAppend(w.topic(command, "evicts"), 0, "k=command"))
		began := time.Now()
		require.NoError(w, command.Close())
		assert.Less(w, time.Since(began), time.Second)
		assert.Contains(w, m.log.String(), "not yet in the archive")

		m.open() // still without the store
		m.append("evicts", 0, "k=more")
		time.Sleep(time.Minute)
		for name, from := range map[string]int64{"expires": 0, "table": 0, "evicts": 200} {
			count := 0
			for _, err := range source.Records(w.Context(), w.topic(m, name).Partition(0), from, from+200) {
				require.NoError(w, err)
				count++
			}
			assert.Equal(w, 200, count, name)
		}

		m.link.always(none)
		settle()
		assert.Equal(w, archive.Current, m.status().State)
		assert.Empty(w, w.contentOf(m)["expires/0"])
		assert.True(w, w.bucket.holds("00199"))
		assert.Equal(w, w.contentOf(m), w.contentAsOf(time.Time{}))
	})
}

func TestASyncWaitsForTheArchiveOnlyIfAsked(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		loose, strict := m.create("loose", 1), m.create("strict", 1, "archive.sync=true")
		require.NoError(w, strict.CreateGroup(w.Context(), "g", []int64{0}))
		each := m.create("each", 1, "archive.sync=true", "flush.messages=1")
		require.NoError(w, each.CreateGroup(w.Context(), "g", []int64{0}))
		caller := source.TxnCaller{TransactionalID: "app", Producer: source.Producer{ID: -1, Epoch: -1}}
		var err error
		caller.Producer, err = m.Transactions().InitProducer(caller, 15*time.Minute)
		require.NoError(w, err)
		require.NoError(w, m.Transactions().AddPartitions(caller, map[string][]int32{"strict": {0}}))
		syncs := map[string]func(source.Topic) error{
			"fsync": func(t source.Topic) error { return t.Partition(0).Sync(w.Context()) },
			"acks=all": func(t source.Topic) error {
				_, _, end, _ := t.Partition(0).(source.StorePartition).Offsets()
				return t.Partition(0).(source.StorePartition).SyncTo(end)
			},
			"transaction": func(t source.Topic) error {
				return m.Transact(w.Context(), []source.TopicWrites{{Topic: t, Writes: []source.Write{{Batches: encode("k=v")}}}}, nil)
			},
		}
		onlyStrict := map[string]func(source.Topic) error{
			"group":                       func(t source.Topic) error { return t.SyncGroup(w.Context(), "g") },
			"flush.messages":              func(source.Topic) error { return tryAppend(each, 0, "k=v") },
			"flush.messages, for a group": func(source.Topic) error { return source.SetNextOffsets(w.Context(), each, "g", map[int]int64{0: 0}) },
			"commit":                      func(source.Topic) error { _, err := m.Transactions().End(caller, true); return err },
		}
		for _, all := range []map[string]func(source.Topic) error{syncs, onlyStrict} {
			for name, sync := range all {
				m.link.always(refused)
				m.append("loose", 0, "k=v")
				m.append("strict", 0, "k="+name)
				if syncs[name] != nil {
					assert.NoError(w, sync(loose), name)
				}
				assert.ErrorIs(w, sync(strict), fault.Timeout, name)
				assert.ErrorIs(w, sync(strict), fault.Timeout, "%s, again", name)
				m.link.always(none)
				assert.NoError(w, sync(strict), name)
				assert.Contains(w, w.contentAsOf(time.Time{})["strict/0"], name)
			}
		}
	})
}

func TestArchiveSyncIsRefusedWithoutAnArchive(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.newMachine(disktest.New())
		opts := m.options()
		opts.Archive = ""
		store, err := local.Open(w.Context(), m.dir, opts)
		require.NoError(w, err)
		m.Store = store
		assert.ErrorContains(w, m.create("t", 1).Configure(w.Context(), "archive.sync", "true"), "has no archive")
		require.NoError(w, store.Close())

		w.settings = []string{"archive.sync=true"}
		opts = m.options()
		opts.Archive = ""
		_, err = local.Open(w.Context(), m.dir, opts)
		assert.ErrorContains(w, err, "has no archive")
	})
}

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

func TestAFullDiskIsFreedByLocalRetention(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		disk := disktest.New()
		disk.SetCapacity(3 << 20)
		m := w.newMachine(disk).open()
		topic := m.create("t", 1, "segment.bytes=200000")
		record, stored := "k="+strings.Repeat("x", 20000), int64(0)
		for ; tryAppend(topic, 0, record) == nil; stored++ {
		}
		require.ErrorIs(w, tryAppend(topic, 0, record), syscall.ENOSPC)
		require.NoError(w, topic.Configure(w.Context(), "local.retention.bytes", "400000"))
		settle()
		for range 1000 {
			require.NoError(w, tryAppend(topic, 0, record))
			stored++
			time.Sleep(50 * time.Millisecond)
		}
		assert.EqualValues(w, stored, strings.Count(w.contentOf(m)["t/0"], "\n"))
	})
}

func TestARestoreKnowsItsProducersAndEndsTheirTransactions(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		m := w.start()
		m.create("t", 2)
		send := func(m *machine, sequence int32) producers.Receipt {
			var receipt producers.Receipt
			writes := []source.Write{{Partition: 1, Batches: encode("k=v"), Receipt: &receipt}}
			batch.Batch(writes[0].Batches.Data).SetProducer(42, 0, sequence)
			w.topic(m, "t").Append(w.Context(), writes, source.AppendOptions{})
			require.NoError(w, writes[0].Err)
			return receipt
		}
		cluster, err := m.ClusterID()
		require.NoError(w, err)
		caller := source.TxnCaller{TransactionalID: "app", Producer: source.Producer{ID: -1, Epoch: -1}, V2: true}
		caller.Producer, err = m.Transactions().InitProducer(caller, 15*time.Minute)
		require.NoError(w, err)
		require.NoError(w, produce(m.Transactions(), caller, w.topic(m, "t"), 0, 0, "k=first half"))
		m.append("t", 0, "k=behind it")
		for sequence := range int32(3) {
			send(m, sequence)
			settle()
		}
		m.link.always(refused)
		require.NoError(w, produce(m.Transactions(), caller, w.topic(m, "t"), 0, 1, "k=second half"))
		assert.NotContains(w, w.contentAsOf(time.Time{})["t/0"], "behind it", "a follower waits for the transaction")
		assert.Contains(w, w.contentAsOf(time.Now())["t/0"], "behind it")
		m.die(0)

		restored := w.restore(local.RestoreOptions{})
		assert.Equal(w, producers.Receipt{Offset: 1, Timestamp: send(restored, 1).Timestamp, Duplicate: true}, send(restored, 1))
		for range 3 { // whichever epoch the client had reached
			_, err = restored.Transactions().End(caller, true)
			assert.ErrorIs(w, err, source.ErrUnknownProducer)
			caller.Producer.Epoch++
		}
		assert.Regexp(w, `^1 \d+ k=behind it\n$`, w.contentOf(restored)["t/0"])
		assert.Positive(w, restored.LeaderEpoch())
		again, err := restored.ClusterID()
		require.NoError(w, err)
		assert.Equal(w, cluster, again)
	})
}
