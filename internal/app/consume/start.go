package consume

import (
	"context"
	"errors"
	"slices"
	"time"
)

// startJobs gives each free slot a job that is due. It reports whether there may be more to start at once.
func (w *worker) startJobs(ctx context.Context) (busy bool, err error) {
	started := len(w.running)
	if len(w.free) > 0 {
		busy, err = w.prepareJobs(ctx)
	}
	w.locks.keepOnly(partitionsOf(w.jobs...))
	ready := slices.Clone(w.running[started:])
	if err == nil && len(ready) > 0 {
		// This also fails if the group would take no commit, so that no work is done in vain or twice.
		if err = w.storeAttempts(); err == nil {
			err = w.group.files.pause()
		}
	}
	if err != nil {
		for _, a := range ready {
			w.attempts.set(a.in.offsets, a.before)
			w.retire(a)
		}
		return false, errBetweenBatches{err}
	}
	for _, a := range ready {
		w.launch(ctx, a)
	}
	return busy && len(w.free) > 0 && ctx.Err() == nil, nil
}

func (w *worker) prepareJobs(ctx context.Context) (busy bool, err error) {
	if busy, err = w.claimer.claim(ctx); err != nil {
		return false, err
	}
	w.nextDue = time.Time{}
	for _, j := range slices.Clone(w.jobs) {
		switch {
		case len(w.free) == 0 || len(w.running) > 0 && w.running[0].isSuspect:
			return false, nil
		case j.isRunning || j.isBlocked():
			continue
		case time.Now().Before(j.due):
			w.nextDue = earliest(w.nextDue, j.due)
			continue
		case len(w.running) > 0 && w.isSuspect(j.waiting[0]):
			return false, nil // nothing else starts, or it might never be alone
		}
		wasBegun := j.begun
		j.begun = true
		hadRecords, err := w.prepare(ctx, j)
		if err != nil {
			return false, err
		}
		// If a fresh claim held no record, claiming again at once would spin. Any other step may have made way for more.
		busy = busy || !j.isRunning && (hadRecords || wasBegun || !j.isOver)
	}
	return busy, nil
}

// prepare gathers a job's next batch, and gives it a slot unless there is something else to do with it.
func (w *worker) prepare(ctx context.Context, j *job) (hadRecords bool, err error) {
	in, err := w.nextInput(ctx, j)
	if err != nil {
		return false, err
	}
	if len(in.offsets) == 0 {
		return false, errors.Join(in.file.Close(), w.skip(j))
	}
	isSuspect := w.isSuspect(in.offsets)
	if isSuspect {
		if mayRun, err := w.isolate(ctx, j, in.offsets); !mayRun {
			return true, errors.Join(err, in.file.Close())
		}
	}
	last := len(w.free) - 1
	a := &attempt{job: j, slot: w.free[last], in: in, before: w.attempts.of(in.offsets), isSuspect: isSuspect}
	if a.env, err = w.variables(a); err != nil {
		return true, errors.Join(err, in.file.Close())
	}
	w.attempts.set(in.offsets, a.ifCrashed())
	w.free, w.running, j.isRunning = w.free[:last], append(w.running, a), true
	return true, nil
}

// retire gives back what an attempt has held.
func (w *worker) retire(a *attempt) {
	go func() { _ = a.in.file.Close() }() // freeing the pages of a full batch takes milliseconds
	a.slot.printed.reset()
	w.running = slices.DeleteFunc(w.running, func(other *attempt) bool { return other == a })
	w.free, a.job.isRunning = append(w.free, a.slot), false
}
