package local

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
)

// client is a transactional producer, which does what the listener would for it. It outlives its server.
type client struct {
	source.TxnCaller
	sequences map[state.Partition]int32
}

func newClient(id string, v2 bool) *client {
	return &client{TxnCaller: source.TxnCaller{TransactionalID: id, Producer: source.Producer{ID: -1, Epoch: -1}, V2: v2}}
}

func (c *client) clone() *client { return &client{c.TxnCaller, maps.Clone(c.sequences)} }

func (c *client) become(p source.Producer, err error) error {
	if err == nil && p != c.Producer {
		c.Producer, c.sequences = p, map[state.Partition]int32{}
	}
	return err
}

func (c *client) init(r *fixture) error {
	return c.become(r.txns.InitProducer(c.TxnCaller, time.Minute))
}

func (c *client) end(r *fixture, commit bool) error { return c.become(r.txns.End(c.TxnCaller, commit)) }

// produce stores one record, and returns its offset once it is durable.
func (c *client) produce(r *fixture, name string, number int, record string) (offset int64, err error) {
	t, id := r.topic(name), state.Partition{Topic: name, Number: number}
	if !c.V2 {
		if err := r.txns.AddPartitions(c.TxnCaller, map[string][]int32{name: {int32(number)}}); err != nil {
			return 0, err
		}
	}
	set := r.encode(t, []string{record})
	set.JoinTransaction(c.Producer.ID, c.Producer.Epoch)
	batch.Batch(set.Data).SetProducer(c.Producer.ID, c.Producer.Epoch, c.sequences[id])
	writes := []source.Write{{Partition: number, Batches: set, Receipt: &producers.Receipt{}}}
	err = r.txns.Produce(c.TxnCaller, name, number, func() error {
		t.Append(r.t.Context(), writes, source.AppendOptions{})
		return writes[0].Err
	})
	if offset = writes[0].Receipt.Offset; err == nil {
		err = t.parts()[number].SyncTo(offset + 1)
	}
	if err == nil {
		c.sequences[id]++
	}
	return offset, err
}

func (c *client) commitOffset(r *fixture, offset int64) error {
	if !c.V2 {
		if err := r.txns.AddOffsets(c.TxnCaller); err != nil {
			return err
		}
	}
	if err := r.txns.CommitOffsets(c.TxnCaller, []source.Commit{{Group: "g", Topic: "in", Offset: offset}}); err != nil {
		return err
	}
	return r.txns.SyncOffsets()
}

// pipeline is three transactions, of which the second is aborted. Each writes to two partitions and moves a group.
// A step that has failed is repeated, as by a real client.
type pipeline struct {
	*client
	done int
}

const pipelineSteps = 1 + 3*4

func (p *pipeline) step(r *fixture) (err error) {
	switch round, within := (p.done-1)/4, (p.done-1)%4; {
	case p.done == 0:
		err = p.init(r)
	case within < 2:
		_, err = p.produce(r, "out", within, fmt.Sprintf("round%d=%s", round, strings.Repeat("v", 600)))
	case within == 2:
		err = p.commitOffset(r, int64(round+1))
	default:
		err = p.end(r, round != 1)
	}
	return err
}

// rounds returns the transactions that a store shows, and fails unless each is whole.
func (r *fixture) rounds() (shown []string) {
	r.t.Helper()
	var byPartition [2][]string
	for number := range 2 {
		records := r.read(r.topic("out"), number)
		for _, offset := range slices.Sorted(maps.Keys(records)) {
			if key, _, _ := strings.Cut(records[offset], "="); key != "old" {
				byPartition[number] = append(byPartition[number], key)
			}
		}
	}
	require.Equal(r.t, byPartition[0], byPartition[1])
	shown = byPartition[0]
	require.Equal(r.t, []string{"round0", "round2"}[:len(shown)], append([]string{}, shown...))
	require.Equal(r.t, []int64{0, 1, 3}[len(shown)], r.commits("in", "g")[0], "the group beside %v", shown)
	return shown
}

// checkResumed holds a store to what a pipeline was told before a fault, and then lets it finish.
func checkResumed(t *testing.T, fsys *disktest.FS, p pipeline) {
	t.Helper()
	_ = fsys.Remove(dataDir + "/topicfs.watermarks") // as a new boot id would void them
	followed := newFollower(t, fsys).rounds()
	r, err := openStill(t, fsys, mountSettings(t))
	require.NoError(t, err)
	defer r.Close()
	shown := r.rounds()
	require.Equal(t, shown, followed)
	require.GreaterOrEqual(t, len(shown), p.done/5-p.done/10+p.done/pipelineSteps, "a commit that was answered is durable")
	for p.client = p.clone(); p.done < pipelineSteps; p.done++ {
		require.NoError(t, p.step(r), "step %d", p.done)
	}
	require.Len(t, r.rounds(), 2)
	require.Len(t, newFixture(t, fsys.PowerCut(0)).rounds(), 2)
}

func beforePipeline(t *testing.T) (*fixture, *disktest.FS) {
	r, fsys := beforeTransaction(t)
	require.NoError(t, source.SetNextOffsets(t.Context(), r.topic("in"), "g", map[int]int64{0: 0}))
	require.NoError(t, errors.Join(r.state.Sync(), second(r.ClusterID())))
	return r, fsys
}

func second[T any](_ T, err error) error { return err }

// run stops at the first error. It also does the background work, so that this has its steps too.
func (p *pipeline) run(r *fixture, mu *sync.Mutex) {
	for p.done < pipelineSteps {
		next := pipeline{p.clone(), p.done}
		if next.step(r) != nil {
			return
		}
		mu.Lock()
		*p = pipeline{next.client, next.done + 1}
		mu.Unlock()
		switch p.done {
		case 4:
			r.state.compact(-1 << 20)
		case 7:
			r.txns.Maintain()
		case 10:
			r.checkpointAll()
		}
	}
}

func TestAClientsTransactionsAreWholeAndGoOnAfterACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, v2 := range []bool{false, true} {
		r, fsys := beforePipeline(t)
		var mu sync.Mutex
		p, steps := pipeline{client: newClient("id", v2)}, 0
		type moment struct {
			disk *disktest.FS
			pipeline
		}
		var moments []moment
		fsys.Hook(func(op disktest.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if steps++; op.Changes() && steps%min(stride(), 5) == 0 {
				moments = append(moments, moment{fsys.Killed(), p})
				for seed := range quickOrSoak(2, 30) {
					moments = append(moments, moment{fsys.PowerCut(uint64(seed * steps)), p})
				}
			}
			return nil
		})
		p.run(r, &mu)
		fsys.Hook(nil)
		require.Equal(t, pipelineSteps, p.done)
		for _, m := range moments {
			checkResumed(t, m.disk, m.pipeline)
		}
	}
}

func TestAClientsTransactionsAreWholeAndGoOnAfterAFailureAtEveryStep(t *testing.T) {
	t.Parallel()
	for i, fault := range faults() {
		for struck := true; struck; fault.At += stride() {
			r, fsys := beforePipeline(t)
			p, hasStruck := pipeline{client: newClient("id", i%4 < 2)}, fsys.Fail(fault)
			p.run(r, new(sync.Mutex))
			struck = hasStruck()
			fsys.Hook(nil)
			checkResumed(t, fsys.Killed(), p)
			checkResumed(t, fsys.PowerCut(uint64(fault.At)), p)
		}
	}
}

// opened returns a client with a transaction that has a record in out/0 and moves the group.
func opened(t *testing.T, r *fixture, v2 bool) *client {
	c := newClient("id", v2)
	require.NoError(t, errors.Join(c.init(r), second(c.produce(r, "out", 0, "open=1")), c.commitOffset(r, 2)))
	return c
}

func TestATransactionTimesOutAcrossARestartAndItsProducerGoesOn(t *testing.T) {
	for _, v2 := range []bool{false, true} {
		r, fsys := beforePipeline(t)
		c := opened(t, r, v2)
		r.append(r.topic("out"), 0, "later=1")
		require.ErrorIs(t, r.IfNoMembers("g", nil), fault.Busy)

		r = must(openStill(t, fsys.Killed(), mountSettings(t)))
		r.advance(time.Minute - time.Millisecond)
		r.txns.Maintain()
		require.Len(t, r.read(r.topic("out"), 0), 1)
		status := must(r.topic("out").Partition(0).Status(t.Context()))
		assert.Equal(t, []source.OpenTransaction{{Producer: c.Producer, First: 1, ID: "id", Began: time.UnixMilli(epochMs)}}, status.Transactions)

		r.advance(time.Millisecond)
		r.txns.Maintain()
		require.Equal(t, map[int64]string{0: "old=0", 2: "later=1"}, r.read(r.topic("out"), 0))
		require.Contains(t, r.reports.String(), "open for over 1m0s")
		require.ErrorIs(t, second(c.produce(r, "out", 0, "late=1")), producers.ErrFenced)
		require.ErrorIs(t, c.end(r, true), producers.ErrFenced)
		require.Equal(t, int64(0), r.commits("in", "g")[0])

		require.NoError(t, errors.Join(c.init(r), second(c.produce(r, "out", 0, "anew=1")), c.end(r, true)))
		require.Len(t, r.read(r.topic("out"), 0), 3)
		require.NoError(t, r.Close())
	}
}

func TestALateRequestCannotReachTheNextTransaction(t *testing.T) {
	for _, v2 := range []bool{false, true} {
		r, _ := beforePipeline(t)
		c := opened(t, r, v2)
		late := c.clone()
		c.Connection++
		require.NoError(t, errors.Join(c.end(r, true), second(c.produce(r, "out", 0, "next=1")), c.commitOffset(r, 3)))

		want := source.ErrLateRequest
		if v2 {
			want = producers.ErrFenced
		}
		require.ErrorIs(t, late.end(r, true), want)
		require.ErrorIs(t, late.end(r, false), want)
		require.ErrorIs(t, r.txns.CommitOffsets(late.TxnCaller, []source.Commit{{Group: "g", Topic: "in", Offset: 2}}), want)
		require.ErrorIs(t, second(late.produce(r, "out", 1, "late=1")), want)
		require.NoError(t, c.end(r, false))
		require.Equal(t, [2]int{2, 1}, r.shown("out"))
	}
}

func TestANewInstanceFencesTheOldOneForGood(t *testing.T) {
	r, _ := beforePipeline(t)
	zombie, heir := opened(t, r, true), newClient("id", false)
	require.NoError(t, errors.Join(heir.init(r), second(heir.produce(r, "out", 0, "heir=1")), heir.end(r, true)))
	// The heir's epoch is one above the zombie's, as after a commit of the zombie's own.
	for _, err := range []error{zombie.end(r, true), zombie.end(r, false), zombie.init(r), zombie.commitOffset(r, 3)} {
		require.ErrorIs(t, err, producers.ErrFenced)
	}
	require.Equal(t, map[int64]string{0: "old=0", 3: "heir=1"}, r.read(r.topic("out"), 0))

	stranger := newClient("id", true)
	stranger.UID = 12345
	require.ErrorIs(t, stranger.init(r), source.ErrOthersTxn)
}

func TestAProducerWhoseEpochsRunOutGetsANewID(t *testing.T) {
	r, fsys := beforePipeline(t)
	c := newClient("id", true)
	require.NoError(t, c.init(r))
	c.Producer.Epoch = math.MaxInt16 - 1
	require.NoError(t, r.state.Update(func(_ *state.Tables, change *state.Change) error {
		change.SetTransaction(state.Transaction{ID: "id", Producer: c.Producer, State: source.TxnEmpty, TimeoutMs: 60_000})
		return nil
	}))
	r = newFixture(t, fsys.Killed())
	require.NoError(t, second(c.produce(r, "out", 0, "last=1")))
	retry := c.clone()
	require.NoError(t, errors.Join(c.end(r, true), retry.clone().end(r, true)))
	require.NotEqual(t, retry.Producer.ID, c.Producer.ID)
	require.NoError(t, retry.end(r, true))
	require.Equal(t, c.Producer, retry.Producer)
	require.NoError(t, errors.Join(second(c.produce(r, "out", 0, "first=1")), c.end(r, true)))
	require.Equal(t, [2]int{3, 1}, r.shown("out"))
}

func TestAMarkerThatCannotBeWrittenDoesNotJoinTwoTransactions(t *testing.T) {
	r, fsys := beforePipeline(t)
	c := opened(t, r, false)
	fsys.Hook(func(op disktest.Op) error {
		if op.Name == "write" && strings.Contains(op.Path, "out-0") {
			return syscall.EIO
		}
		return nil
	})
	require.NoError(t, c.end(r, false))
	require.Contains(t, r.reports.String(), "holds back the readers of out/0")
	fsys.Hook(nil)
	require.NoError(t, errors.Join(second(c.produce(r, "out", 0, "next=1")), c.end(r, true)))
	require.Equal(t, map[int64]string{0: "old=0", 3: "next=1"}, r.read(r.topic("out"), 0))
}

func TestAPartitionThatIsAwayAfterAPowerCutTearsNoTransaction(t *testing.T) {
	r, fsys := beforePipeline(t)
	c := newClient("id", true)
	require.NoError(t, errors.Join(c.init(r), second(c.produce(r, "out", 0, "open=1"))))
	fsys = fsys.PowerCut(0)
	require.NoError(t, fsys.Rename(r.path("out-0"), r.path("away")))
	r = newFixture(t, fsys)
	require.ErrorIs(t, second(c.produce(r, "out", 1, "open=1")), producers.ErrFenced)
	require.NoError(t, fsys.Rename(r.path("away"), r.path("out-0")))
	r.append(r.topic("out"), 0, "later=1")
	require.Equal(t, map[int64]string{0: "old=0", 3: "later=1"}, r.read(r.topic("out"), 0))
}

func TestALaterOffsetOverrulesOneThatATransactionHolds(t *testing.T) {
	r, fsys := beforePipeline(t)
	c, other := opened(t, r, true), newClient("other", true)
	_, pending, err := r.topic("in").GroupCommits(t.Context(), "g", []int32{0, 1})
	require.NoError(t, err)
	require.Equal(t, []int32{0}, pending)
	require.NoError(t, errors.Join(other.init(r), other.commitOffset(r, 3), r.state.log.Compact()))
	r = newFixture(t, fsys.Killed())
	require.NoError(t, errors.Join(other.end(r, true), c.end(r, true)))
	require.Equal(t, int64(3), r.commits("in", "g")[0])

	require.NoError(t, c.commitOffset(r, 2))
	require.NoError(t, errors.Join(r.StoreCommits(t.Context(), []source.Commit{{Group: "g", Topic: "in", Offset: 1}}), c.end(r, true)))
	require.Equal(t, int64(1), r.commits("in", "g")[0])
}

func TestAnIdleTransactionalIDExpires(t *testing.T) {
	r, fsys := beforePipeline(t)
	idle := newClient("idle", true)
	require.NoError(t, idle.init(r))
	r.advance(7 * 24 * time.Hour)
	require.NoError(t, newClient("new", true).init(r))
	require.ErrorIs(t, idle.end(r, false), source.ErrUnknownProducer)
	require.Len(t, newFixture(t, fsys.Killed()).txns.List(), 1)
}

func TestATransactionEndsOnAFullDisk(t *testing.T) {
	for _, commit := range []bool{false, true} {
		r, fsys := beforePipeline(t)
		c := opened(t, r, true)
		fsys.SetCapacity(fsys.UsedBytes())
		require.NoError(t, c.end(r, commit))
		status := must(r.topic("out").Partition(0).Status(t.Context()))
		require.Equal(t, [2]int64{3, 3}, [2]int64{status.StableOffset, status.EndOffset})
	}
}
