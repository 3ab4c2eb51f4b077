package local

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/producers"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

const producersFile = dataDir + "/t-0/topicfs/producers"

// sent is a client's batch of one record.
type sent struct {
	id       int64
	sequence int32
}

// record has one of few keys, so that compaction drops most.
func (s sent) record() string {
	return fmt.Sprintf("k%d=%d/%d%s", s.sequence%3, s.id, s.sequence, strings.Repeat(".", 40))
}

func (r *fixture) trySend(s sent) (producers.Receipt, error) {
	var receipt producers.Receipt
	t, err := r.find("t")
	if err != nil {
		return receipt, err
	}
	writes := []source.Write{{Batches: r.encode(t, []string{s.record()}), Receipt: &receipt}}
	batch.Batch(writes[0].Batches.Data).SetProducer(s.id, 0, s.sequence)
	t.Append(context.Background(), writes, source.AppendOptions{})
	return receipt, writes[0].Err
}

// send wants a batch to lie at an offset, as a duplicate or not.
func (r *fixture) send(s sent, offset int64, duplicate bool) {
	r.t.Helper()
	receipt, err := r.trySend(s)
	require.NoError(r.t, err)
	require.Equal(r.t, producers.Receipt{Offset: offset, Timestamp: receipt.Timestamp, Duplicate: duplicate}, receipt, s)
}

// producing has three producers write through checkpoints and every kind of cleaning. It goes on after errors.
type producing struct {
	mu   sync.Mutex
	acks map[sent]int64
	ids  []int64
}

func (p *producing) snapshot() *producing {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &producing{acks: maps.Clone(p.acks), ids: slices.Clone(p.ids)}
}

func (p *producing) run(r *fixture) {
	ctx, part := context.Background(), r.topic("t").parts()[0]
	next := map[int64]int32{}
	write := func(id int64, count int) {
		for range count {
			s := sent{id, next[id]}
			if receipt, err := r.trySend(s); err == nil {
				p.mu.Lock()
				p.acks[s], next[id] = receipt.Offset, s.sequence+1
				p.mu.Unlock()
			}
		}
	}
	if id, err := r.NewProducerID(); err == nil {
		p.mu.Lock()
		p.ids = append(p.ids, id)
		p.mu.Unlock()
	}
	write(1, 3)
	_ = part.Sync(ctx)
	write(2, 16)
	_ = part.checkpoint()
	write(3, 12)
	_ = errors.Join(part.Roll(ctx), part.Clean(ctx))
	write(1, 2)
	_, end, _ := part.Bounds(ctx)
	_ = part.DeleteBefore(ctx, end)
	write(2, 2)
}

// audit sends each producer's last five batches again. Those that the log kept must be known.
func (p *producing) audit(t testing.TB, fsys *disktest.FS, mount *settings.Mount, powerLost bool) error {
	r, err := openStill(t, fsys, mount)
	if err != nil {
		return err
	}
	defer r.Close()
	if id, err := r.NewProducerID(); err != nil || slices.Contains(p.ids, id) {
		return errors.Join(err, fmt.Errorf("the id %d was given out again", id))
	}
	_, end, err := r.topic("t").Partition(0).Bounds(context.Background())
	if err != nil {
		return err
	}
	order := slices.SortedFunc(maps.Keys(p.acks), func(a, b sent) int { return int(p.acks[a] - p.acks[b]) })
	for _, s := range order {
		// One more may be stored, but not yet acknowledged.
		if _, old := p.acks[sent{s.id, s.sequence + 4}]; old && p.acks[s] < end {
			continue
		}
		receipt, err := r.trySend(s)
		if kept := p.acks[s] < end; err != nil || receipt.Duplicate != kept || receipt.Offset != p.acks[s] || !kept && !powerLost {
			return errors.Join(err, fmt.Errorf("%v, stored at %d in a log that ends at %d, got %+v", s, p.acks[s], end, receipt))
		}
	}
	return nil
}

func TestProducersHoldThroughACrashOrFailureAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"delete", "compact"} {
		mount := mountSettings(t, "segment.bytes=1024", "cleanup.policy="+policy)
		start := func() (*disktest.FS, *fixture, *producing) {
			fsys := disktest.New()
			r, err := openStill(t, fsys, mount)
			require.NoError(t, err)
			r.create("t")
			return fsys, r, &producing{acks: map[sent]int64{}}
		}
		var failed failures
		audit := func(p *producing, fsys *disktest.FS, step int, what any) {
			failed.add(p.audit(t, fsys.Killed(), mount, false), "%s: killed at step %d, %v", policy, step, what)
			for round := range quickOrSoak(2, 30) {
				failed.add(p.audit(t, fsys.PowerCut(uint64(round*(1000+step))), mount, true), "%s: power cut at step %d, %v", policy, step, what)
			}
		}
		fsys, r, p := start()
		var promised []*producing
		crashes := crashesOf(fsys, func() (ledger, *disktest.FS) {
			promised = append(promised, p.snapshot())
			return nil, fsys.Killed()
		}, func() { p.run(r) })
		require.Len(t, p.acks, 35)
		require.NoError(t, r.Close())
		for step := 0; step < len(crashes); step += stride() {
			audit(promised[step], crashes[step].disk, step, crashes[step].before)
		}
		for _, fault := range faults() {
			for struck := true; struck; fault.At += quickOrSoak(3, 1) * stride() {
				fsys, r, p := start()
				wasStruck := fsys.Fail(fault)
				p.run(r)
				struck = wasStruck()
				fsys.Hook(nil)
				audit(p, fsys, fault.At, fault)
				_ = r.Close() // a partition whose sync failed says so again
			}
		}
		failed.check(t)
	}
}

func TestConcurrentRetriesStoreOnce(t *testing.T) {
	r := newFixture(t, disktest.New(), "segment.bytes=2048")
	topic := r.create("t")
	for sequence := range int32(100) {
		var tries sync.WaitGroup
		for range 3 {
			tries.Go(func() { _, _ = r.trySend(sent{1, sequence}) })
		}
		tries.Go(func() { _ = topic.parts()[0].checkpoint() })
		tries.Wait()
		r.send(sent{1, sequence}, int64(sequence), true)
	}
	require.Len(t, r.read(topic, 0), 100)
}

func TestARetryWaitsForTheSyncThatIsDue(t *testing.T) {
	r := newFixture(t, disktest.New())
	topic := r.create("t")
	r.send(sent{1, 0}, 0, false)
	require.NoError(t, topic.Configure(t.Context(), "flush.messages", "1"))
	r.send(sent{1, 0}, 0, true)
	require.True(t, topic.parts()[0].isSynced())
}

// The log is put back to an earlier state, and written on by a version that knows no producers.
func TestTheSnapshotIsCheckedAgainstTheLog(t *testing.T) {
	for _, written := range []int64{0, 1, 5} {
		fsys := disktest.New()
		r := newFixture(t, fsys)
		r.create("t")
		r.send(sent{1, 0}, 0, false)
		require.NoError(t, r.Close())
		earlier := fsys.Killed()

		r = newFixture(t, fsys)
		r.send(sent{1, 1}, 1, false)
		r.send(sent{2, 0}, 2, false)
		require.NoError(t, r.Close())
		later, err := disk.ReadFile(fsys, producersFile)
		require.NoError(t, err)

		r = newFixture(t, earlier)
		for range written {
			r.append(r.topic("t"), 0, "other=record")
		}
		require.NoError(t, errors.Join(r.Close(), disk.WriteAtomic(earlier, producersFile, later)))
		r = newFixture(t, earlier)
		for _, duplicate := range []bool{false, true} {
			r.send(sent{1, 0}, 0, true)
			r.send(sent{2, 0}, written+1, duplicate)
			r.send(sent{1, 1}, written+2, duplicate)
			r = newFixture(t, earlier.Killed())
		}
	}
}

func TestADamagedSnapshotIsMadeAgainFromTheLog(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys)
	r.create("t")
	r.send(sent{1, 0}, 0, false)
	require.NoError(t, errors.Join(r.Close(), disk.WriteAtomic(fsys, producersFile, []byte("noise"))))
	r = newFixture(t, fsys)
	r.send(sent{1, 0}, 0, true)
	require.Contains(t, r.reports.String(), "made again from the log")
}

func TestOnlyALogWithProducersHasTheirFile(t *testing.T) {
	fsys := disktest.New()
	r := newFixture(t, fsys, "producer.id.expiration.ms=1h")
	topic := r.create("t")
	hasFile := func() bool {
		r.append(topic, 0, "plain=record")
		require.NoError(t, topic.parts()[0].checkpoint())
		_, err := fsys.Stat(producersFile)
		return err == nil
	}
	require.False(t, hasFile())
	r.send(sent{1, 0}, 1, false)
	require.True(t, hasFile())
	r.advance(time.Hour)
	require.False(t, hasFile())
	r.send(sent{1, 7}, 4, false)
	newFixture(t, fsys.Killed()).send(sent{1, 7}, 4, true)
}

func TestProducerIDsAreNeverReused(t *testing.T) {
	fsys := disktest.New()
	var last int64
	for range 3 {
		r := newFixture(t, fsys)
		for range producerIDBlock + 1 {
			id, err := r.NewProducerID()
			require.NoError(t, err)
			require.Greater(t, id, last)
			last = id
			r.advance(-time.Second)
		}
		fsys = fsys.PowerCut(0)
	}
}

// In the fixture, compaction has left no trace of producer 1 in the log, and the
// last batch of producer 2 lies past the snapshot. It is never made again.
func TestTheProducersFixtureOpens(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/producers-1")))
	r, err := tryRig(t, dir, Options{Disk: disk.OS{}, Settings: mountSettings(t)})
	require.NoError(t, err)
	defer r.Close()
	r.send(sent{1, 1}, 1, true)
	r.send(sent{2, 3}, 5, true)
	r.send(sent{2, 4}, 6, true)
	_, err = r.trySend(sent{1, 3})
	require.ErrorIs(t, err, producers.ErrOutOfOrder)
	r.send(sent{1, 2}, 7, false)
	id, err := r.NewProducerID()
	require.NoError(t, err)
	require.EqualValues(t, epochMs*1000+producerIDBlock, id)
	require.Empty(t, r.reports.String())
}
