package consume

import (
	"context"
	"fmt"
	"time"

	"topicfs/internal/base/progress"
	"topicfs/internal/base/retry"
)

// afterFailure retries a batch, narrows it, sets its one record aside, or gives up.
func (w *worker) afterFailure(ctx context.Context, j *job, batch ranges, tried progress.Attempts, failed *failure) error {
	_, offsets, onePartition := batch.only()
	oneRecord, later := batch.count() == 1, failed.status == laterStatus
	if j.waits == nil {
		j.waits = retry.Backoff(w.opts.Backoff, max(w.opts.Backoff, time.Minute))
	}
	if !later || !w.opts.Follow {
		tried.Failures++
	}
	w.attempts.set(batch, tried)
	switch {
	case w.deadLetters != nil && !onePartition:
		w.say(batch, tried.Count, failed, "trying each partition alone")
		w.attempts.set(batch, progress.Attempts{Crashes: tried.Crashes})
		w.splitByPartition(j)
	// Halves get no retries until one record is left, since that would only multiply the wait.
	case later && w.opts.Follow, tried.Failures <= w.opts.Retries && (later || oneRecord || j.halves == 0):
		wait := j.waits.NextBackOff()
		w.say(batch, tried.Count, failed, "trying again in "+wait.String())
		j.due = time.Now().Add(wait)
	case w.deadLetters == nil || later:
		tried.Failures = 0 // the next worker gets all its retries
		w.attempts.set(batch, tried)
		return w.errUncommitted(batch, tried.Count, failed)
	case !oneRecord:
		w.say(batch, tried.Count, failed, "trying each half alone")
		w.attempts.set(batch, progress.Attempts{Crashes: tried.Crashes})
		j.halve(offsets.last)
	default:
		return w.setAside(ctx, j, batch, tried.Count, failed)
	}
	return nil
}

func (w *worker) say(batch ranges, attempt int, failed *failure, next string) {
	fmt.Fprintf(w.opts.Stderr, "topicfs: %s: %v (%s); %s\n", w.opts.Command[0], failed, w.group.describe(batch, attempt), next)
}

// setAside makes a dead letter of a batch of one record.
func (w *worker) setAside(ctx context.Context, j *job, batch ranges, attempts int, failed *failure) error {
	switch moved, err := w.deadLetter(ctx, j, batch, attempts, failed); {
	case err != nil:
		return w.errUncommitted(batch, attempts, fmt.Errorf("%w, and %w", failed, err))
	case !moved:
		w.say(batch, attempts, failed, "the record has been deleted meanwhile, so there is no dead letter")
		return w.skip(j)
	}
	w.say(batch, attempts, failed, "moved to "+w.opts.DeadLetter)
	w.advance(j)
	return nil
}

// A worker can die for any reason, and takes all its jobs with it. So a record is only suspected
// after its second crash. It becomes a dead letter if the worker then dies with nothing else to do.
const suspectCrashes = progress.MaxCrashes - 1

func (w *worker) isSuspect(batch ranges) bool {
	return w.deadLetters != nil && w.attempts.of(batch).Crashes >= suspectCrashes
}

// isolate reports whether a suspected batch may run as it is. Each worker halves it once, so that each crash narrows it down.
func (w *worker) isolate(ctx context.Context, j *job, batch ranges) (mayRun bool, err error) {
	partition, offsets, onePartition := batch.only()
	switch tried := w.attempts.of(batch); {
	case !onePartition:
		w.splitByPartition(j)
	case batch.count() > 1 && j.halves == 0:
		// The half that ran last has more attempts than the other, and so is a run of its own.
		j.halve(min(w.attempts.stored[partition].Within(offsets.first, offsets.last)[0].Last, offsets.last))
	case batch.count() == 1 && tried.Crashes >= progress.MaxCrashes:
		failed := &failure{fmt.Errorf("its worker died during %d attempts", tried.Crashes), killedStatus}
		return false, w.setAside(ctx, j, batch, tried.Count, failed)
	default:
		return true, nil
	}
	return false, nil
}
