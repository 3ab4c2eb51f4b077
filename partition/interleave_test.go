package partition

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk/disktest"
	"topicfs/segment"
)

// interleaving runs operations on a log inside one another's I/O steps, and keeps
// the disk as it was before each step, with what had been promised by then.
type interleaving struct {
	*fixture
	cleanMu sync.Mutex // the log's owner runs one cleaning at a time
	nested  sync.WaitGroup

	mu       sync.Mutex
	random   *rand.Rand
	steps    int
	plan     map[int]string // the operation that starts inside each step
	written  map[int64]string
	promised promised
	crashes  []crashedDisk
	errs     []error
}

// promised bounds what a log may hold after a power cut.
type promised struct {
	durableEnd, durableStart int64
	triedStart, triedCompact int64
}

type crashedDisk struct {
	promised
	disk   *disktest.FS
	before disktest.Op
}

func interleavedOperations() map[string]func(*interleaving) error {
	return map[string]func(*interleaving) error{
		"append":              func(in *interleaving) error { return in.appendSome(1) },
		"append across rolls": func(in *interleaving) error { return in.appendSome(8) },
		"paused append":       (*interleaving).appendWithPause,
		"roll":                func(in *interleaving) error { return in.Roll() },
		"sync":                func(in *interleaving) error { return in.makeDurable(in.Sync) },
		"checkpoint":          func(in *interleaving) error { return in.makeDurable(in.Checkpoint) },
		"delete":              (*interleaving).deleteSome,
		"compact":             (*interleaving).dropOddOffsets,
	}
}

func (in *interleaving) locked(change func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change()
}

func (in *interleaving) newRecords(count int) (records []record) {
	in.locked(func() {
		for range count {
			records = append(records, record{timestamp: 1, value: fmt.Sprintf("%0*d", 100+in.random.IntN(200), in.random.Int64())})
		}
	})
	return records
}

func (in *interleaving) noteWritten(first int64, records []record) {
	in.locked(func() {
		for i, r := range records {
			in.written[first+int64(i)] = r.value
		}
	})
}

func (in *interleaving) appendSome(count int) error {
	records := in.newRecords(count)
	first, _, err := in.Append(encode(0, 0, records))
	in.noteWritten(first, records)
	return err
}

// appendWithPause adds a step where an append has no I/O but can lose the processor:
// after a fresh segment's end has moved, and before the log's.
func (in *interleaving) appendWithPause() error {
	records := in.newRecords(1)
	in.appendMu.Lock()
	defer in.appendMu.Unlock()
	if in.active.segment.Base() < in.end.Load() {
		if err := in.roll(); err != nil {
			return err
		}
	}
	w := Write{Log: in.Log, Batches: encode(0, 0, records)}
	if err := w.check(); err != nil {
		return err
	}
	if w.write(); w.Err != nil {
		return w.Err
	}
	in.noteWritten(w.First, records)
	w.active.segment.Publish(w.active.batches)
	in.step(disktest.Op{Name: "pause"})
	in.end.Store(w.active.next)
	in.advanceStable()
	in.markDirty(false)
	return nil
}

func (in *interleaving) makeDurable(sync func() error) error {
	_, end := in.Bounds()
	err := sync()
	in.locked(func() { in.promised.durableEnd = max(in.promised.durableEnd, end) })
	return err
}

func (in *interleaving) deleteSome() error {
	in.cleanMu.Lock()
	defer in.cleanMu.Unlock()
	start, end := in.Bounds()
	in.locked(func() {
		start = min(start+1+in.random.Int64N(6), end)
		in.promised.triedStart = start
	})
	err := in.DeleteBefore(start)
	in.locked(func() { in.promised.durableStart = start })
	return errors.Join(err, in.Purge(time.Now()))
}

func (in *interleaving) dropOddOffsets() error {
	in.cleanMu.Lock()
	defer in.cleanMu.Unlock()
	segments := in.Segments()
	from, to := segments[0].Base, segments[len(segments)-1].Base
	if from == to {
		return nil
	}
	start, _ := in.Bounds()
	records, err := drain(in.t, in.Stream(from), start, to)
	if err != nil {
		return err
	}
	rewrite, err := in.Rewrite(from, to)
	if err != nil {
		return err
	}
	in.locked(func() { in.promised.triedCompact = to })
	records = slices.DeleteFunc(records, func(r record) bool { return r.offset%2 == 1 })
	err = rewrite.Append(encode(from, to, records))
	return errors.Join(err, in.CommitRewrites(in.t.Context(), []*Rewrite{rewrite}, to), in.Purge(time.Now()))
}

func (in *interleaving) run(name string) {
	if err := interleavedOperations()[name](in); err != nil {
		in.locked(func() { in.errs = append(in.errs, fmt.Errorf("%s: %w", name, err)) })
	}
}

// step holds its caller while a planned operation runs, until that ends or needs a lock.
func (in *interleaving) step(op disktest.Op) {
	var name string
	in.locked(func() {
		if in.plan == nil {
			return
		}
		name = in.plan[in.steps]
		in.steps++
		in.crashes = append(in.crashes, crashedDisk{in.promised, in.disk.Killed(), op})
	})
	if name == "" {
		return
	}
	started := make(chan []byte)
	in.nested.Go(func() {
		started <- goroutineHeader()
		in.run(name)
	})
	awaitEndOrBlock(<-started)
}

// goroutineHeader returns how the caller's part of a stack dump starts.
func goroutineHeader() []byte {
	dump := make([]byte, 64)
	runtime.Stack(dump, false)
	return dump[:bytes.IndexByte(dump, '[')+1]
}

// awaitEndOrBlock reads stack dumps, the only place where Go shows a wait for a mutex.
func awaitEndOrBlock(header []byte) {
	dump := make([]byte, 64<<10)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		runtime.Gosched()
		_, state, alive := bytes.Cut(dump[:runtime.Stack(dump, true)], header)
		if !alive || bytes.HasPrefix(state, []byte("sync.Mutex")) {
			return
		}
		if stack, _, _ := bytes.Cut(state, []byte("\n\n")); bytes.HasPrefix(stack, []byte("chan receive")) &&
			!bytes.Contains(stack, []byte(".step(")) {
			return // it waits for a sync in progress
		}
	}
}

// audit opens a crashed disk, and holds it to the promises.
func (in *interleaving) audit(c crashedDisk, seed uint64) error {
	after := &fixture{t: in.t, settings: in.settings}
	after.open(c.disk.PowerCut(seed))
	defer after.Discard(os.ErrClosed)
	start, end := after.Bounds()
	if end < c.durableEnd || start < c.durableStart || start > c.triedStart {
		return fmt.Errorf("the log holds %d-%d after %+v", start, end, c.promised)
	}
	for _, warning := range after.warnings {
		if !strings.Contains(warning, "aside") { // which is what becomes of unsynced bytes
			return errors.New(warning)
		}
	}
	records, err := drain(in.t, after.Stream(start), start, noEnd)
	for offset := start; offset < end && err == nil; offset++ {
		if len(records) > 0 && records[0].offset == offset && records[0].value == in.written[offset] {
			records = records[1:]
		} else if offset%2 == 0 || offset >= c.triedCompact {
			err = fmt.Errorf("offset %d is missing or wrong", offset)
		}
	}
	problems := []error{err}
	err = after.Check(in.t.Context(), segment.Checker{Progress: func(int64) {}, Problem: func(err error) { problems = append(problems, err) }}, false)
	return errors.Join(append(problems, err)...)
}

// interleave runs inner inside one step of outer, and a third operation some steps
// later. The seed picks that one, and what the log has been through before.
func interleave(t *testing.T, seed uint64, outer, inner string, step, cuts int) (reached bool) {
	names := slices.Sorted(maps.Keys(interleavedOperations()))
	random := rand.New(rand.NewPCG(seed, 0))
	in := &interleaving{fixture: newFixture(t, "segment.bytes=1024"), random: rand.New(rand.NewPCG(seed, 1)), written: map[int64]string{}}
	in.run("append across rolls")
	for range random.IntN(4) {
		in.run(names[random.IntN(len(names))])
	}
	in.run("append")

	random = rand.New(rand.NewPCG(seed, uint64(step)))
	in.plan = map[int]string{step: inner, step + 1 + random.IntN(12): names[random.IntN(len(names))]}
	where := fmt.Sprintf("seed %d, %s with %v", seed, outer, in.plan)
	in.disk.Hook(func(op disktest.Op) error {
		if op.Changes() {
			in.step(op)
		}
		return nil
	})
	in.run(outer)
	in.nested.Wait()
	in.disk.Hook(nil)
	require.Empty(t, in.errs, where)
	require.Empty(t, in.warned(), where)

	last := crashedDisk{in.promised, in.disk.Killed(), disktest.Op{Name: "the end"}}
	require.NoError(t, in.audit(last, 0), "%s, with a power cut at the end", where)
	later := append(in.crashes[min(step, len(in.crashes)):], last)
	for range cuts {
		c, cut := later[random.IntN(len(later))], random.Uint64()
		require.NoError(t, in.audit(c, cut), "%s, with power cut %d before %v", where, cut, c.before)
	}
	require.NoError(t, in.Close())
	return in.steps > step
}

func TestEveryOperationInsideEveryStepOfAnother(t *testing.T) {
	seeds, cuts := uint64(1), 3
	if os.Getenv("TOPICFS_SOAK") == "1" {
		seeds, cuts = 20, 15
	}
	stride := 1
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		stride = 7 // the race detector makes the whole sweep too slow
	}
	if testing.Short() {
		stride = 13
	}
	names, runs := slices.Sorted(maps.Keys(interleavedOperations())), 0
	for round := range seeds {
		for i, outer := range names {
			for j, inner := range names {
				for step := j % stride; interleave(t, round<<16|uint64(i<<8|j), outer, inner, step, cuts); step += stride {
					runs++
				}
			}
		}
	}
	t.Logf("%d interleavings", runs)
}
