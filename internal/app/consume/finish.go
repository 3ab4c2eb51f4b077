package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"topicfs/internal/app/consume/supervisor"
	"topicfs/internal/base/progress"
)

// finishAttempts settles what has come of the commands that have ended. Those that have succeeded share their commits.
func (w *worker) finishAttempts(ctx context.Context) (err error) {
	ended := slices.DeleteFunc(slices.Clone(w.running), func(a *attempt) bool { return !a.hasEnded.Load() })
	var succeeded []*attempt
	for _, a := range ended {
		if a.err == nil {
			// A signal does not stop this.
			a.read, a.records, a.err = w.gatherer.readWhole(context.WithoutCancel(ctx), a.in)
		}
		if a.err == nil {
			succeeded = append(succeeded, a)
		}
	}
	for len(succeeded) > 0 {
		count := w.countSharing(succeeded)
		w.commit(ctx, succeeded[:count])
		succeeded = succeeded[count:]
	}
	for _, a := range ended {
		err = cmp.Or(err, w.settle(ctx, a))
		if w.retire(a); !a.job.isOver {
			w.claimer.stepped(a.job)
		}
	}
	w.locks.keepOnly(partitionsOf(w.jobs...))
	return err
}

// countSharing returns how many of the first attempts may share a commit.
func (w *worker) countSharing(attempts []*attempt) (count int) {
	if w.output != nil && w.output.apart {
		return 1 // a refusal of one output would come after others were stored
	}
	for size := 0; count < len(attempts); count++ {
		if size += attempts[count].slot.printed.size; size > outputBatchBytes && count > 0 {
			break
		}
	}
	return count
}

// commit commits what some commands have read, with their output. It leaves any error in the attempts.
func (w *worker) commit(ctx context.Context, attempts []*attempt) {
	commits := func(separator string) (text []byte) {
		for _, a := range attempts {
			text = append(text, a.job.commits(a.read, separator)...)
		}
		return text
	}
	var err error
	if w.output == nil {
		if err = w.commitTo("commit", commits("\n")); err != nil {
			err = errMaybeCommitted{err}
		}
	} else {
		if a, j := attempts[0], attempts[0].job; w.opts.Source == nil && len(w.jobs) == 1 && len(j.waiting) > 1 && j.isFresh() && maps.Equal(a.read, a.in.offsets) {
			defer w.gatherAhead(ctx, j.waiting[1], w.limitsOf(j))()
		}
		err = w.explainOutput(w.storeAndCommit(w.output, commits, func() (stages []*stage) {
			for _, a := range attempts {
				stages = append(stages, a.slot.printed.stageAll(w.output, w.group.files))
			}
			return stages
		}))
	}
	for _, a := range attempts {
		// Nothing was stored, and only one of them may be to blame.
		if a.err = err; err != nil && len(attempts) > 1 && !errors.As(err, new(errMaybeCommitted)) {
			w.commit(ctx, []*attempt{a})
		}
	}
}

// settle moves a job on after an attempt. An error ends the worker.
func (w *worker) settle(ctx context.Context, a *attempt) error {
	j, batch := a.job, a.in.offsets
	if a.err == nil {
		a.slot.supervisor.Release()
		w.attempts.set(batch.after(a.read), progress.Attempts{Crashes: a.before.Crashes})
		j.noteRead(a.records)
		j.narrow(a.read)
		w.advance(j)
		return nil
	}
	a.slot.supervisor.EndLeftovers()
	tried := a.before
	tried.Count++
	if failed, isFailure := errors.AsType[*failure](a.err); isFailure {
		return w.afterFailure(ctx, j, batch, tried, failed)
	}
	if !errors.Is(a.err, supervisor.ErrGone) {
		w.attempts.set(batch, tried)
	}
	switch {
	case errors.Is(a.err, errBatchChanged):
		return nil
	case errors.As(a.err, new(errMaybeCommitted)):
		return fmt.Errorf("the batch (%s) was handled but may not be committed, so it may come again: %w", w.group.describe(batch, tried.Count), a.err)
	}
	return w.errUncommitted(batch, tried.Count, a.err)
}

func (w *worker) errUncommitted(batch ranges, attempt int, cause error) error {
	return fmt.Errorf("%s: %w; nothing of the batch is committed (%s)", w.opts.Command[0], cause, w.group.describe(batch, attempt))
}
