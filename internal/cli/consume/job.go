package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// job is some locked partitions, and the offsets that are to be handled in them.
type job struct {
	locks locks
	topic identity
	// waiting is handled in order. Narrowing replaces its first element with smaller ones.
	waiting []ranges
	// attempts counts the failures of waiting[0].
	attempts int
	// halves counts the first elements of waiting that are parts of a batch which used up its retries.
	halves int
	begun  bool
	due    time.Time
}

func (j *job) isFresh() bool { return j.attempts == 0 && j.halves == 0 }

// The server holds a batch's output in memory, and its commit is one line.
const outputBatchBytes, outputBatchPartitions = 16 << 20, 2000

// step runs the command once, and settles what comes of that. It returns the jobs that are left of j.
func (w *worker) step(ctx context.Context, j *job) (left []*job, handled bool, err error) {
	in, err := w.nextInput(ctx, j)
	if err != nil {
		return nil, false, err
	}
	defer in.file.Close()
	if handled = len(in.offsets) > 0; handled {
		err = w.handle(ctx, j, in)
	}
	if failed := (*failure)(nil); errors.As(err, &failed) {
		j.attempts++
		left, err = w.afterFailure(ctx, j, in.offsets, failed)
		return left, handled, err
	}
	if errors.As(err, new(errMaybeCommitted)) {
		return nil, false, fmt.Errorf("the batch (%s) was handled but may not be committed, so it may come again: %w",
			w.group.describe(in.offsets, j.attempts+1), err)
	} else if err != nil {
		return nil, false, w.errUncommitted(in.offsets, j.attempts+1, err)
	}
	return j.advance(), handled, nil
}

// nextInput gathers the job's next batch, and makes waiting[0] exactly that.
func (w *worker) nextInput(ctx context.Context, j *job) (*input, error) {
	limits := batchLimits{records: w.opts.MaxRecords}
	// A retry or a half is known to fit, and must not shrink.
	if w.output != nil && j.isFresh() {
		limits.bytes, limits.partitions = outputBatchBytes, outputBatchPartitions
	}
	wanted := j.waiting[0]
	in, err := w.gatherer.gather(ctx, wanted, limits)
	if err != nil || len(in.offsets) == 0 {
		return in, err
	}
	j.waiting[0] = in.offsets
	// What --max-records has left out is for the next claim, which may be another worker's.
	if rest := wanted.after(in.offsets); limits.records == 0 && limits.bytes > 0 && len(rest) > 0 {
		j.waiting = slices.Insert(j.waiting, 1, rest)
	}
	j.locks.keepOnly(j.waiting...)
	return in, nil
}

// handle runs the command, and commits if it succeeds.
func (w *worker) handle(ctx context.Context, j *job, in *input) error {
	if err := w.group.files.pause(); err != nil {
		return err
	}
	if w.output == nil {
		if err := w.runCommand(ctx, in, j.attempts+1, w.opts.Stdout); err != nil {
			return err
		}
		if err := w.commitTo(j, "commit", in.offsets.commits("\n")); err != nil {
			return errMaybeCommitted{err}
		}
		return nil
	}
	printed, err := unnamedFile()
	if err != nil {
		return err
	}
	defer printed.Close()
	if err := w.runCommand(ctx, in, j.attempts+1, printed); err != nil {
		return err
	}
	return w.explainOutput(w.storeAndCommit(j, w.output, printed, in.offsets))
}

// advance ends waiting[0].
func (j *job) advance() []*job {
	j.waiting, j.attempts, j.halves = j.waiting[1:], 0, max(j.halves-1, 0)
	if j.locks.keepOnly(j.waiting...); len(j.waiting) == 0 {
		return nil
	}
	return []*job{j}
}

// afterFailure retries a batch, narrows it, sets its one record aside, or gives up.
func (w *worker) afterFailure(ctx context.Context, j *job, batch ranges, failed *failure) ([]*job, error) {
	partition, offsets, onePartition := batch.only()
	oneRecord := onePartition && offsets.first == offsets.last
	say := func(next string) {
		fmt.Fprintf(w.opts.Stderr, "topicfs: %s: %v (%s); %s\n", w.opts.Command[0], failed, w.group.describe(batch, j.attempts), next)
	}
	switch {
	case w.deadLetters != nil && !onePartition:
		say("trying each partition alone")
		return j.byPartition(), nil
	// Retrying each half on the way down would only multiply the wait.
	case j.attempts <= w.opts.Retries && (oneRecord || j.halves == 0):
		wait := backoff(w.opts.Backoff, j.attempts)
		say("trying again in " + wait.String())
		j.due = time.Now().Add(wait)
		return []*job{j}, nil
	case w.deadLetters == nil:
		return nil, w.errUncommitted(batch, j.attempts, failed)
	case !oneRecord:
		say("trying each half alone")
		middle := offsets.first + (offsets.last-offsets.first)/2
		j.waiting = slices.Replace(j.waiting, 0, 1, ranges{partition: {offsets.first, middle}}, ranges{partition: {middle + 1, offsets.last}})
		j.attempts, j.halves = 0, max(j.halves, 1)+1
		return []*job{j}, nil
	}
	if err := w.deadLetter(ctx, j, batch, failed); err != nil {
		return nil, w.errUncommitted(batch, j.attempts, fmt.Errorf("%w, and %w", failed, err))
	}
	say("moved to " + w.opts.DeadLetter)
	return j.advance(), nil
}

// byPartition splits a job, so that a partition that fails does not hold up the others.
func (j *job) byPartition() (jobs []*job) {
	for _, partition := range slices.Sorted(maps.Keys(j.locks)) {
		part := &job{locks: locks{partition: j.locks[partition]}, topic: j.topic, begun: true}
		for _, waiting := range j.waiting {
			if offsets, ok := waiting[partition]; ok {
				part.waiting = append(part.waiting, ranges{partition: offsets})
			}
		}
		jobs = append(jobs, part)
	}
	return jobs
}

// backoff doubles with each failure, up to a minute or the first wait, whichever is longer.
func backoff(first time.Duration, failures int) time.Duration {
	wait := first
	for ; failures > 1 && 0 < wait && wait < time.Minute; failures-- {
		wait = min(2*wait, time.Minute)
	}
	return wait
}

func (w *worker) errUncommitted(batch ranges, attempt int, cause error) error {
	return fmt.Errorf("%s: %w; nothing of the batch is committed (%s)", w.opts.Command[0], cause, w.group.describe(batch, attempt))
}
