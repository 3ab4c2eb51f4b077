package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// quickOrSoak picks a test's size: scripts/soak.sh asks for the long form.
func quickOrSoak(quick, soak int) int {
	if os.Getenv("TOPICFS_SOAK") == "1" {
		return soak
	}
	return quick
}

// stride is how many steps a sweep advances by. It is a prime, so that a sample does not fall in step with a loop.
func stride() int {
	if testing.Short() {
		return 23
	}
	return longStride
}

// crash is a moment at which the process might have died.
type crash struct {
	before    disktest.Op
	ledger    ledger
	disk      *disktest.FS
	powerLost bool
}

func (c crash) withoutPower(seed uint64) crash {
	c.disk, c.powerLost = c.disk.PowerCut(seed), true
	return c
}

// crashesOf returns the state before each change that run makes to a disk, and after the last.
func crashesOf(fsys *disktest.FS, snapshot func() (ledger, *disktest.FS), run func()) (crashes []crash) {
	var mu sync.Mutex
	note := func(op disktest.Op) {
		mu.Lock()
		defer mu.Unlock()
		promised, killed := snapshot()
		crashes = append(crashes, crash{before: op, ledger: promised, disk: killed})
	}
	fsys.Hook(func(op disktest.Op) error {
		if op.Changes() {
			note(op)
		}
		return nil
	})
	run()
	fsys.Hook(nil)
	note(disktest.Op{Name: "the end"})
	return crashes
}

func workloadCrashes(t *testing.T, mount *settings.Mount) []crash {
	w := newWorkload(t, mount)
	crashes := crashesOf(w.disk, w.snapshot, w.run)
	require.Empty(t, w.errs)
	require.Empty(t, w.fixture.reports.String())
	require.Less(t, len(w.fixture.read(w.fixture.topic("keyed"), 0)), 10, "the workload compacts")
	require.NoError(t, w.fixture.Close())
	return crashes
}

// recoverFrom checks the promises after a start, and that the store is fit for use.
func recoverFrom(t testing.TB, c crash, mount *settings.Mount) error {
	fsys := c.disk.Killed()
	r, err := openStill(t, fsys, mount)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := errors.Join(c.ledger.audit(r, c.powerLost), checkTidy(r)); err != nil {
		return fmt.Errorf("%w\n%s", err, r.reports.String())
	}
	return checkCarriesOn(t, r, fsys, mount)
}

func checkTidy(r *fixture) error {
	r.emptyTrash()
	want := []string{markerName, lockName, reserveName, state.FolderName}
	for _, t := range r.allTopics() {
		want = append(want, t.name+liveSuffix)
		for _, p := range t.parts() {
			want = append(want, partition.FolderName(t.name, p.number))
		}
	}
	if strings.Contains(r.reports.String(), "was lowered") { // which is a write
		want = append(want, "topicfs.watermarks")
	}
	slices.Sort(want)
	if got := r.rootNames(); !slices.Equal(got, want) {
		return fmt.Errorf("the folder holds %v, not %v", got, want)
	}
	return nil
}

// checkCarriesOn appends and syncs, and cuts the power again: all that recovery
// showed must last, and no group may come back to skip the new records.
func checkCarriesOn(t testing.TB, r *fixture, fsys *disktest.FS, mount *settings.Mount) error {
	ctx := context.Background()
	w := &workload{t: t, disk: fsys, fixture: r, ledger: ledger{}}
	for _, each := range r.allTopics() {
		info := each.Info()
		commits, _ := source.NextOffsets(ctx, each, sweptGroup)
		w.note(each, func(p *promises) {
			*p = promises{name: each.name, existence: offsetRange{1, 1, 1}}
			p.partitions.settle(int64(info.Partitions))
			p.setting.settle(info.Settings.IndexIntervalBytes)
			for number, commit := range commits {
				p.group.settle(1)
				p.logs[number].commit.settle(commit)
			}
			if commits == nil {
				p.group.try(2) // its removal was never acknowledged, and may be undone
				for number := range info.Partitions {
					_, end, _ := each.Partition(number).Bounds(ctx)
					p.logs[number].commit.try(end)
				}
			}
			for number := range info.Partitions {
				start, _, _ := each.Partition(number).Bounds(ctx)
				p.logs[number].start.try(start)
			}
		})
		for number := range info.Partitions {
			w.append(each.name, number, 1)
			w.sync(each.name, number)
		}
	}
	after, err := openStill(t, fsys.PowerCut(0), mount)
	if err = errors.Join(append(w.errs, err)...); err != nil {
		return fmt.Errorf("after recovery: %w", err)
	}
	defer after.Close()
	if err := w.ledger.audit(after, true); err != nil {
		return fmt.Errorf("after recovery and a power cut: %w\n%s", err, after.reports.String())
	}
	return nil
}

// failures gathers a sweep's findings, so that one run shows each kind.
type failures []string

func (f *failures) add(err error, format string, args ...any) {
	if err != nil {
		*f = append(*f, fmt.Sprintf(format, args...)+": "+err.Error())
	}
}

func (f failures) check(t *testing.T) {
	t.Helper()
	if len(f) > 0 {
		t.Fatalf("%d failures, the first of them:\n%s", len(f), strings.Join(f[:min(len(f), 5)], "\n"))
	}
}

func TestCrashAtEveryStep(t *testing.T) {
	t.Parallel()
	mount := sweptSettings(t)
	var failed failures
	crashes := workloadCrashes(t, mount)
	for step := 0; step < len(crashes); step += stride() {
		c := crashes[step]
		failed.add(recoverFrom(t, c, mount), "killed at step %d, before %v", step, c.before)
		for round := range quickOrSoak(2, 30) {
			seed := uint64(round * (1000 + step))
			failed.add(recoverFrom(t, c.withoutPower(seed), mount), "power cut %d at step %d, before %v", seed, step, c.before)
		}
	}
	t.Logf("%d steps", len(crashes))
	failed.check(t)
}

// faults are the ways in which an operation is made to fail.
func faults() (all []disktest.Fault) {
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.ENOSPC, syscall.EMFILE} {
		all = append(all, disktest.Fault{Errno: errno}, disktest.Fault{Errno: errno, Lasting: true})
	}
	return all
}

func TestFailureAtEveryStep(t *testing.T) {
	t.Parallel()
	mount := sweptSettings(t)
	for _, fault := range faults() {
		t.Run(fmt.Sprintf("%v lasting=%v", fault.Errno, fault.Lasting), func(t *testing.T) {
			var failed failures
			for ; ; fault.At += stride() {
				w := newWorkload(t, mount)
				struck := w.disk.Fail(fault)
				w.run()
				if !struck() {
					w.disk.Hook(nil)
					require.NoError(t, w.fixture.Close())
					break
				}
				failed.add(w.checkAfterFault(uint64(fault.At)), "operation %d, with errors %.300s", fault.At, fmt.Sprint(w.errs))
			}
			t.Logf("%d steps", fault.At)
			failed.check(t)
		})
	}
}

func (w *workload) checkAfterFault(seed uint64) error {
	w.disk.Hook(nil)
	promised, killed := w.snapshot()
	c := crash{ledger: promised, disk: killed}
	err := errors.Join(recoverFrom(w.t, c, w.settings), recoverFrom(w.t, c.withoutPower(seed), w.settings))
	if w.fixture != nil {
		_ = w.fixture.Close() // a partition whose sync failed says so again
	}
	if open := w.disk.OpenFiles(); open > 0 {
		err = errors.Join(err, fmt.Errorf("%d files were left open", open))
	}
	return err
}

// KAFKA-10471: nothing that a start does may make the next one trust too much.
func TestCrashOrFailureAtEveryStepOfRecovery(t *testing.T) {
	t.Parallel()
	mount := sweptSettings(t)
	var failed failures
	crashes := workloadCrashes(t, mount)
	for step := len(crashes) - 1; step >= 0; step -= quickOrSoak(37, 1) * stride() {
		for _, first := range []crash{crashes[step], crashes[step].withoutPower(uint64(step))} {
			where := fmt.Sprintf("after a crash at step %d, before %v, with power lost=%v", step, first.before, first.powerLost)
			failed.add(crashRecovery(t, first, mount), "%s", where)
			failed.add(failRecovery(t, first, mount), "%s", where)
		}
	}
	failed.check(t)
}

func startAndStop(t testing.TB, fsys *disktest.FS, mount *settings.Mount) {
	if r, err := openStill(t, fsys, mount); err == nil {
		r.emptyTrash()
		_ = r.Close()
	}
}

func crashRecovery(t testing.TB, first crash, mount *settings.Mount) error {
	fsys := first.disk.Killed()
	snapshot := func() (ledger, *disktest.FS) { return first.ledger, fsys.Killed() }
	for step, c := range crashesOf(fsys, snapshot, func() { startAndStop(t, fsys, mount) }) {
		c.powerLost = first.powerLost
		if err := errors.Join(recoverFrom(t, c, mount), recoverFrom(t, c.withoutPower(uint64(step)), mount)); err != nil {
			return fmt.Errorf("and another before %v: %w", c.before, err)
		}
	}
	return nil
}

func failRecovery(t testing.TB, first crash, mount *settings.Mount) error {
	for at := 0; ; at++ {
		c := first
		c.disk = first.disk.Killed()
		struck := c.disk.Fail(disktest.Fault{At: at, Errno: syscall.EIO, Lasting: at%2 == 1})
		startAndStop(t, c.disk, mount)
		if !struck() {
			return nil
		}
		if err := recoverFrom(t, c, mount); err != nil {
			return fmt.Errorf("and a failure of operation %d: %w", at, err)
		}
	}
}
