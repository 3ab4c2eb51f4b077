package archived

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
)

func isSoak() bool { return os.Getenv("TOPICFS_SOAK") == "1" }

// seeds gives a third as many under the race detector. scripts/test.sh runs them all without it.
func seeds(quick, soak uint64) uint64 {
	switch {
	case isSoak():
		return soak
	case sweepStride > 1:
		return quick / 3
	}
	return quick
}

// workload changes a folder in steps, each of which shows all at once.
type workload struct {
	*machine
	random *rand.Rand
	steps  int
}

var modelSettings = []string{
	"segment.bytes=2048", "file.delete.delay.ms=1s", "log.cleaner.backoff.ms=2s", "min.cleanable.dirty.ratio=0.1", "delete.retention.ms=3s",
}

func (w *workload) setUp() {
	log := w.create("log", 3, "local.retention.bytes=2048")
	w.create("out", 2)
	w.create("table", 1, "cleanup.policy=compact")
	require.NoError(w.world, log.CreateGroup(w.world.Context(), "g", []int64{0, 0, 0}))
}

func (w *workload) record() string {
	return fmt.Sprintf("k%d=%0*d", w.random.IntN(5), 1+w.random.IntN(700), w.steps)
}

func (w *workload) step() error {
	w.steps++
	ctx, r := w.world.Context(), w.random
	log, out, table := w.world.topic(w, "log"), w.world.topic(w, "out"), w.world.topic(w, "table")
	switch choice := r.IntN(100); {
	case choice < 35:
		return tryAppend(log, r.IntN(3), w.record(), w.record())
	case choice < 55:
		return tryAppend(table, 0, w.record())
	case choice < 60:
		return tryAppend(table, 0, fmt.Sprint("k", r.IntN(5)))
	case choice < 72:
		_, end, err := log.Partition(0).Bounds(ctx)
		writes := []source.Write{{Partition: 0, Batches: encode(w.record())}, {Partition: 1, Batches: encode(w.record())}}
		return errors.Join(err, w.Transact(ctx, []source.TopicWrites{{Topic: out, Writes: writes}}, &source.GroupCommit{Topic: log, Group: "g", To: map[int]source.GroupOffset{0: {Next: end}}}))
	case choice < 82:
		return w.transactAsClient(out, r.IntN(3) > 0)
	case choice < 85:
		start, end, err := log.Partition(1).Bounds(ctx)
		return errors.Join(err, log.Partition(1).DeleteBefore(ctx, start+(end-start)/2))
	case choice < 88:
		t := []source.Topic{log, out, table}[r.IntN(3)]
		_ = t.Partition(r.IntN(t.Info().Partitions)).Clean(ctx) // which fails while the store is away
		return nil
	case choice < 91:
		return out.Configure(ctx, "max.message.bytes", fmt.Sprint(100_000+w.steps))
	case choice < 93:
		return log.(source.StoreTopic).SetPermissions(ctx, "append", source.Permissions{UID: new(uint32(w.steps))})
	}
	extra, err := w.Topic(ctx, "extra")
	switch choice := r.IntN(5); {
	case err != nil:
		return w.CreateTopic(ctx, "extra", source.Access{Mode: 0o755})
	case choice == 0:
		return w.DeleteTopic(ctx, "extra")
	case choice == 1:
		return extra.Grow(ctx, extra.Info().Partitions+1)
	}
	return tryAppend(extra, r.IntN(extra.Info().Partitions), w.record())
}

// transactAsClient stays open for long enough that points have it half done.
func (w *workload) transactAsClient(out source.Topic, commit bool) (err error) {
	txns, caller := w.Transactions(), source.TxnCaller{TransactionalID: "app", Producer: source.Producer{ID: -1, Epoch: -1}, V2: true}
	caller.Producer, err = txns.InitProducer(caller, time.Minute)
	for sequence := int32(0); sequence < 4 && err == nil; sequence++ {
		err = produce(txns, caller, out, int(sequence%2), sequence/2, w.record())
		time.Sleep(time.Duration(w.random.IntN(700)) * time.Millisecond)
	}
	if err == nil {
		_, err = txns.End(caller, commit)
	}
	return err
}

func produce(txns source.TxnCoordinator, caller source.TxnCaller, t source.Topic, partition int, sequence int32, record string) error {
	return txns.Produce(caller, t.Info().Name, partition, func() error {
		set := encode(record)
		set.JoinTransaction(caller.Producer.ID, caller.Producer.Epoch)
		batch.Batch(set.Data).SetProducer(caller.Producer.ID, caller.Producer.Epoch, sequence)
		writes := []source.Write{{Partition: partition, Batches: set, Receipt: new(producers.Receipt)}}
		t.Append(context.Background(), writes, source.AppendOptions{})
		return writes[0].Err
	})
}

type moment struct {
	at      time.Time
	content content
}

// model holds an archive to all that its folder has shown.
type model struct {
	workload
	follower *Source
	// since has the folder's states from the last that the archive is known to have. past has some that history must give.
	since []content
	past  []moment
}

func requireOneOf(w *world, states []content, c content) {
	w.Helper()
	if !slices.ContainsFunc(states, func(was content) bool { return maps.Equal(was, c) }) {
		require.Equal(w, states[len(states)-1], c, "it is none of the %d states that the folder has had", len(states))
	}
}

func (m *model) compare() {
	w := m.world
	settle()
	now := w.contentOf(m)
	require.Equal(w, m.since[len(m.since)-1], now, "the folder")
	require.Equal(w, now, w.contentOf(m.follower), "the follower")
	require.Equal(w, now, w.contentAsOf(time.Time{}), "a new reader")
	m.since, m.past = []content{now}, append(m.past, moment{time.Now(), now})
	time.Sleep(time.Millisecond)
}

// recent returns a moment that history must still have.
func (m *model) recent(history time.Duration) moment {
	m.past = slices.DeleteFunc(m.past, func(p moment) bool { return time.Since(p.at) > history-time.Minute })
	return m.past[m.random.IntN(len(m.past))]
}

func (m *model) event(history time.Duration) {
	w, r := m.world, m.random
	switch choice := r.IntN(100); {
	case choice < 20:
		m.compare()
	case choice < 30:
		m.compare()
		then := m.recent(history)
		require.Equal(w, then.content, w.contentAsOf(then.at), "as of %v", then.at)
	case choice < 38:
		require.NoError(w, m.follower.Close()) // which would ask twice a second
		time.Sleep(time.Duration(r.Int64N(int64(history))))
		m.follower, _ = w.read(time.Time{})
	case choice < 46:
		require.NoError(w, m.Close())
		m.machine = (&machine{world: w, disk: m.disk, dir: m.dir}).open()
	case choice < 54:
		// Each partition keeps its own prefix in a power cut, so the folder's state is taken as it comes.
		m.machine = m.die(r.Uint64()).open()
		require.NotContains(w, m.log.take(), "index") // it may tell of torn tails
		m.since = []content{w.contentOf(m)}
		m.compare()
	case choice < 64:
		m.die(0)
		m.machine = w.restore(local.RestoreOptions{All: r.IntN(2) == 0})
		requireOneOf(w, m.since, w.contentOf(m))
		m.since = []content{w.contentOf(m)}
	case choice < 70:
		m.compare()
		then := m.recent(history)
		m.die(0)
		m.machine = w.restore(local.RestoreOptions{AsOf: then.at, All: r.IntN(2) == 0})
		m.since = []content{then.content}
		m.compare()
	case choice < 78:
		require.Empty(w, w.problems())
	default:
		time.Sleep(time.Duration(r.IntN(2000)) * time.Millisecond)
	}
}

func TestAnArchiveShowsAndRestoresWhatItsFolderHasShown(t *testing.T) {
	t.Parallel()
	for seed := range seeds(12, 400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			history := []time.Duration{5 * time.Minute, 3 * time.Hour}[seed%2]
			inWorld(t, append(slices.Clip(modelSettings), fmt.Sprint("archive.history.ms=", history.Milliseconds())), func(w *world) {
				m := &model{workload: workload{machine: w.start(), random: rand.New(rand.NewPCG(seed, 1))}}
				m.setUp()
				m.follower, _ = w.read(time.Time{})
				m.since = []content{w.contentOf(m)}
				m.compare()
				for range 200 {
					require.NoError(w, m.step())
					m.since = append(m.since, w.contentOf(m))
					if m.random.IntN(4) == 0 {
						require.Empty(w, m.log.String())
						m.event(history)
					}
				}
				m.compare()
			})
		})
	}
}

// lost is a count of requests that stands for all.
const lost = 1 << 40

// runStory makes an archive, and takes it through cleaning, eviction, checkpoints, expiry and a restart. A mishap strikes at the nth
// request, and at so many after it. It returns the folder's states from the last that was acknowledged, or none if none was, and whether it came to the mishap.
func runStory(w *world, n, count int64, m mishap) (folder *machine, states []content, struck bool) {
	var requests atomic.Int64
	load := &workload{machine: w.newMachine(disktest.New()), random: rand.New(rand.NewPCG(7, 7))}
	load.options()
	load.link.when(func(request, _ string) mishap {
		// The test must still be able to read the folder of a machine that is lost.
		if at := requests.Add(1); at >= n && at-n < count && (count < lost || request != "get") {
			return m
		}
		return none
	})
	isDead := func() bool { return count == lost && requests.Load() >= n }
	open := func() {
		for try := 0; load.tryOpen() != nil && !isDead(); try++ {
			require.Less(w, try, 10)
		}
	}
	if open(); isDead() {
		return load.machine, nil, true
	}
	load.setUp()
	isAcknowledged := false
	for step := 0; step < 40 && !isDead(); step++ {
		before, err := tryContent(w.Context(), load)
		if err != nil {
			require.GreaterOrEqual(w, requests.Load(), n, err)
		} else if states = append(states, before); step%4 == 0 && w.topic(load, "log").Partition(0).Sync(w.Context()) == nil {
			states, isAcknowledged = states[len(states)-1:], true
		}
		_ = load.step() // one that has waited for the archive in vain is stored all the same
		switch time.Sleep(300 * time.Millisecond); step {
		case 15, 35:
			time.Sleep(time.Minute)
		case 25:
			_ = load.Close()
			open()
		}
	}
	if struck = requests.Load() >= n; !isAcknowledged {
		return load.machine, nil, struck
	}

	if last, err := tryContent(w.Context(), load); err == nil {
		states = append(states, last)
	}
	return load.machine, states, struck
}

var storySettings = append(slices.Clip(modelSettings), "archive.history.ms=20s", "archive.sync=true")

// eachRequest runs a test for every so many requests of a story, or for each in a soak, until it reports that there was none.
func eachRequest(t *testing.T, settings []string, stride int64, run func(w *world, n int64) (struck bool)) {
	if isSoak() {
		stride = 1
	}
	n := int64(1)
	for struck := true; struck && !t.Failed(); n += stride {
		inWorld(t, settings, func(w *world) {
			defer func() {
				if w.Failed() {
					w.Logf("at request %d", n)
				}
			}()
			struck = run(w, n)
		})
	}
	require.Greater(t, n, int64(10))
}

func TestAMishapAtAnyRequestOnlyDelaysTheArchive(t *testing.T) {
	t.Parallel()
	for _, m := range []mishap{refused, answerLost, arriveLate, cutShort, garbled, stalled} {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			eachRequest(t, storySettings, sweepStride, func(w *world, n int64) bool {
				folder, _, struck := runStory(w, n, 1+n%2, m)
				folder.link.always(none)
				time.Sleep(3 * time.Minute)
				require.Equal(w, "current", string(folder.status().State), folder.log.String())
				require.Equal(w, w.contentOf(folder), w.contentAsOf(time.Time{}))
				require.Empty(w, w.problems())
				return struck
			})
		})
	}
}

func TestALossOfTheMachineAtAnyRequestCostsNothingAcknowledged(t *testing.T) {
	t.Parallel()
	eachRequest(t, storySettings, sweepStride, func(w *world, n int64) bool {
		_, states, struck := runStory(w, n, lost, refused)
		m := w.newMachine(disktest.New())
		if err := m.tryRestore(local.RestoreOptions{}); states != nil {
			require.NoError(w, err)
			requireOneOf(w, states, w.contentOf(m.open()))
		} else if err != nil {
			require.ErrorIs(w, err, fault.NotFound)
			return struck
		}
		require.Empty(w, w.problems())
		return struck
	})
}

func TestARestoreThatFailsAtAnyStepCanBeRunAgain(t *testing.T) {
	t.Parallel()
	prepare := func(w *world) content {
		load := &workload{machine: w.start(), random: rand.New(rand.NewPCG(3, 3))}
		load.setUp()
		for range 25 {
			require.NoError(w, load.step())
		}
		settle()
		defer load.die(0)
		return w.contentOf(load)
	}
	finish := func(w *world, m *machine, want content, err error) {
		if err != nil {
			// A folder that opens must be whole, or must have been left without a trace of the archive.
			opts := m.options()
			opts.Archive, opts.ReadOnly = "", true
			if store, openErr := local.Open(w.Context(), m.dir, opts); openErr == nil {
				require.NoError(w, store.Close())
			} else {
				require.NoError(w, m.tryRestore(local.RestoreOptions{}), "after %v", err)
			}
		}
		require.Equal(w, want, w.contentOf(m.open()))
		m.append("log", 0, "k=new")
		require.NoError(w, m.Close())
	}
	t.Run("request", func(t *testing.T) {
		t.Parallel()
		eachRequest(t, modelSettings, 1, func(w *world, n int64) bool {
			want, m := prepare(w), w.newMachine(disktest.New())
			var requests atomic.Int64
			m.options()
			m.link.when(func(string, string) mishap {
				return map[bool]mishap{true: []mishap{refused, answerLost}[n%2]}[requests.Add(1) >= n]
			})
			err := m.tryRestore(local.RestoreOptions{All: true})
			m.link.always(none)
			finish(w, m, want, err)
			return requests.Load() >= n
		})
	})
	t.Run("power cut", func(t *testing.T) {
		t.Parallel()
		eachRequest(t, modelSettings, 3*sweepStride, func(w *world, n int64) bool {
			want, m := prepare(w), w.newMachine(disktest.New())
			var operations atomic.Int64
			var left atomic.Pointer[disktest.FS]
			m.disk.Hook(func(op disktest.Op) error {
				if op.Changes() && operations.Add(1) == n {
					left.Store(m.disk.PowerCut(uint64(n)))
					m.link.always(refused)
				}
				return nil
			})
			_ = m.tryRestore(local.RestoreOptions{All: n%2 == 0})
			if left.Load() == nil {
				return false
			}
			finish(w, &machine{world: w, disk: left.Load(), dir: m.dir}, want, errors.New("a power cut"))
			return true
		})
	})
}
