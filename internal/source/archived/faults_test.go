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
