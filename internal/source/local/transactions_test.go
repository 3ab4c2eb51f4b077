package local

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
)

// The transaction of these tests moves a group from 1 to 3, and adds four records to each of two
// partitions that had one. Each record fills a segment.
const recordsInTransaction = 4

func beforeTransaction(t *testing.T) (*fixture, *disktest.FS) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "num.partitions=2")
	r.stopJobs()
	in, out := r.create("in"), r.create("out", "segment.bytes=1024")
	r.append(in, 0, "a=1", "b=2", "c=3")
	require.NoError(t, in.Partition(0).Sync(t.Context()))
	require.NoError(t, in.CreateGroup(t.Context(), "g", []int64{1, 0}))
	for number := range 2 {
		r.append(out, number, "old=0")
		require.NoError(t, out.Partition(number).Sync(t.Context()))
	}
	return r, fsys
}

func (r *fixture) transact() error {
	out := r.topic("out")
	var records []string
	for i := range recordsInTransaction {
		records = append(records, fmt.Sprintf("k%d=%s", i, strings.Repeat("v", 600)))
	}
	writes := []source.Write{{Partition: 0, Batches: r.encode(out, records)}, {Partition: 1, Batches: r.encode(out, records)}}
	commit := &source.GroupCommit{Topic: r.topic("in"), Group: "g", To: map[int]source.GroupOffset{0: {Next: 3}}}
	return r.Transact(r.t.Context(), []source.TopicWrites{{Topic: out, Writes: writes}}, commit)
}

// committed fails unless all of the transaction is there, or none.
func (r *fixture) committed() bool {
	r.t.Helper()
	offsets, err := source.NextOffsets(r.t.Context(), r.topic("in"), "g")
	require.NoError(r.t, err)
	require.Contains(r.t, []int64{1, 3}, offsets[0])
	want := 1
	if offsets[0] == 3 {
		want += recordsInTransaction
	}
	for number := range 2 {
		records := r.read(r.topic("out"), number)
		maps.DeleteFunc(records, func(_ int64, record string) bool { return record == "later=1" })
		require.Len(r.t, records, want, "the group stands at %d", offsets[0])
	}
	return offsets[0] == 3
}

// crashesDuring returns what a kill or a power cut would leave before each step of work.
func crashesDuring(fsys *disktest.FS, seeds uint64, work func()) []*disktest.FS {
	var left []*disktest.FS
	var mu sync.Mutex
	fsys.Hook(func(op disktest.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Changes() {
			left = append(left, fsys.Killed())
			for seed := range seeds {
				left = append(left, fsys.PowerCut(seed*uint64(len(left))))
			}
		}
		return nil
	})
	work()
	fsys.Hook(nil)
	mu.Lock() // background work may still be in the hook
	defer mu.Unlock()
	return slices.Clone(left)
}

func TestATransactionIsWholeOrAbsentAfterACrashAtEveryStep(t *testing.T) {
	r, fsys := beforeTransaction(t)
	crashes := crashesDuring(fsys, 4, func() {
		require.NoError(t, r.transact())
		assert.True(t, newFixture(t, fsys.PowerCut(0)).committed(), "it is durable when it returns")
		r.txns.Settle()
		r.checkpointAll()
	})

	outcomes := map[bool]int{}
	for i, crashed := range crashes {
		var after *fixture
		var nested []*disktest.FS
		if i%20 == 0 {
			nested = crashesDuring(crashed, 2, func() { after = newFixture(t, crashed) })
		} else {
			after = newFixture(t, crashed)
		}
		committed := after.committed()
		if outcomes[committed]++; !committed {
			require.NoError(t, after.transact())
			require.True(t, newFixture(t, crashed.PowerCut(uint64(i))).committed())
		}
		for _, again := range nested {
			newFixture(t, again).committed()
		}
	}
	assert.Len(t, outcomes, 2)
}

func TestATransactionIsWholeOrAbsentAfterAFailureAtEveryStep(t *testing.T) {
	for _, lasting := range []bool{false, true} {
		for step, struck := 1, true; struck; step++ {
			r, fsys := beforeTransaction(t)
			var mu sync.Mutex
			steps := 0
			fsys.Hook(func(op disktest.Op) error {
				mu.Lock()
				defer mu.Unlock()
				if !op.Changes() {
					return nil
				}
				if steps++; steps == step || lasting && steps > step {
					return syscall.EIO
				}
				return nil
			})
			err := r.transact()
			fsys.Hook(nil)
			struck = steps >= step
			later := r.tryAppend(r.topic("out"), 1, "later=1")
			killed := newFixture(t, fsys.Killed())
			if later.Err == nil { // it must be neither cut off with the transaction, nor held back by it
				require.Equal(t, "later=1", killed.read(killed.topic("out"), 1)[later.FirstOffset], "step %d", step)
			}
			for _, after := range []*fixture{killed, newFixture(t, fsys.PowerCut(uint64(step)))} {
				require.True(t, after.committed() || err != nil, "step %d", step)
			}
		}
	}
}

func TestAWriteBesideAFilesTransactionCanBeReadWhenItReturns(t *testing.T) {
	r, fsys := beforeTransaction(t)
	out, syncing, written := r.topic("out"), make(chan struct{}), make(chan map[int64]string, 1)
	var once sync.Once
	fsys.Hook(func(op disktest.Op) error {
		if op.Name == "sync" && strings.Contains(op.Path, state.FolderName) {
			once.Do(func() {
				close(syncing)
				// The write is stored while the transaction waits for the disk, which shows that no append lock is held.
				eventually(t, "the write", func() bool { return must(out.parts()[0].open()).End() == 2+recordsInTransaction })
			})
		}
		return nil
	})
	go func() {
		<-syncing
		assert.NoError(t, r.tryAppend(out, 0, "later=1").Err)
		written <- must(tryRead(out.Partition(0)))
	}()
	require.NoError(t, r.transact())
	assert.Equal(t, "later=1", (<-written)[1+recordsInTransaction])
}
