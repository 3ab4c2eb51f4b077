package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"topicfs/internal/base/retry"
)

// job is some locked partitions, and the offsets that are to be handled in them.
type job struct {
	locks locks
	topic identity
	// waiting is handled in order. Narrowing replaces its first element with smaller ones.
	waiting []ranges
	// attempts counts the failures of waiting[0], and postponed those of them that use up no retry.
	attempts, postponed int
	// waits gives the pause after each of those failures.
	waits backoff.BackOff
	// These, unless 0, keep batches small after a command has stopped early. Otherwise each run would copy the whole backlog.
	maxRecords, maxPartitions int
	// halves counts the first elements of waiting that are parts of a batch which used up its retries.
	halves int
	// begun says that the job has had a step, or came from a queue that may hold more.
	begun bool
	// claimed says that the first batch has been gathered, which fixes what the job is under --max-records.
	claimed bool
	due     time.Time
}

func (j *job) isFresh() bool { return j.attempts == 0 && j.halves == 0 }

// The server holds a batch's output in memory, and its commit is one line.
const outputBatchBytes, outputBatchPartitions = 16 << 20, 2000

// step runs the command once, and settles what comes of that. It returns the jobs that are left of j.
func (w *worker) step(ctx context.Context, j *job) (left []*job, handled bool, err error) {
	in, err := w.nextInput(ctx, j)
	if err != nil {
		return nil, false, errBetweenBatches{err}
	}
	defer func() { go in.file.Close() }() // freeing the pages of a full batch takes milliseconds
	if len(in.offsets) == 0 {
		return j.advance(), false, nil
	}
	err = w.handle(ctx, j, in)
	if err == nil {
		w.supervisor.Release()
		return j.advance(), true, nil
	}
	w.supervisor.EndLeftovers()
	switch failed, isFailure := errors.AsType[*failure](err); {
	case isFailure:
		j.attempts++
		left, err = w.afterFailure(ctx, j, in.offsets, failed)
		return left, true, err
	case errors.Is(err, errBatchChanged):
		return []*job{j}, true, nil
	case errors.As(err, new(errMaybeCommitted)):
		return nil, false, fmt.Errorf("the batch (%s) was handled but may not be committed, so it may come again: %w",
			w.group.describe(in.offsets, j.attempts+1), err)
	}
	return nil, false, w.errUncommitted(in.offsets, j.attempts+1, err)
}

// errBetweenBatches is trouble that came while no command had a batch.
type errBetweenBatches struct{ error }

func (e errBetweenBatches) Unwrap() error { return e.error }

// nextInput gathers the job's next batch, and makes waiting[0] exactly that.
func (w *worker) nextInput(ctx context.Context, j *job) (*input, error) {
	if err := w.group.checkCommits(); err != nil {
		return nil, err
	}
	in := w.ahead.take(j.waiting[0], w.limitsOf(j))
	if in == nil {
		var err error
		if in, err = w.gatherer.gather(ctx, j.waiting[0], w.limitsOf(j)); err != nil {
			return nil, err
		}
	}
	// The batch's commit would pass over whatever retention has taken since the claim, so that must be reported first.
	if !in.startsAsAsked {
		if _, err := w.backlog(in.offsets.partitions()); err != nil {
			return nil, errors.Join(err, in.file.Close())
		}
	}
	switch {
	case len(in.offsets) == 0:
	case w.opts.MaxRecords > 0 && !j.claimed:
		// What --max-records has left out is for the next claim, which may be another worker's.
		j.waiting[0] = in.offsets
	default:
		j.narrow(in.offsets)
	}
	j.claimed = true
	j.locks.keepOnly(j.waiting...)
	return in, nil
}

func (w *worker) limitsOf(j *job) batchLimits {
	limits := batchLimits{records: w.opts.MaxRecords}
	// A retry or a half is known to fit, and must not shrink.
	if j.isFresh() {
		limits.records, limits.partitions = cmp.Or(j.maxRecords, limits.records), j.maxPartitions
		if w.output != nil {
			limits.bytes, limits.partitions = outputBatchBytes, min(cmp.Or(j.maxPartitions, math.MaxInt), outputBatchPartitions)
		}
	}
	return limits
}

// narrow makes waiting[0] a first part of itself. The rest of it comes next.
func (j *job) narrow(first ranges) {
	if rest := j.waiting[0].after(first); len(rest) > 0 {
		j.waiting = slices.Insert(j.waiting, 1, rest)
		if j.halves > 0 {
			j.halves++
		}
	}
	j.waiting[0] = first
}

// handle runs the command. If it succeeds, handle commits what it has read, and narrows the job to that.
func (w *worker) handle(ctx context.Context, j *job, in *input) error {
	if err := w.group.files.pause(); err != nil {
		return err
	}
	if w.output == nil {
		if err := w.runCommand(ctx, j, in, nil); err != nil {
			return err
		}
		return w.settle(ctx, j, in, func(read ranges) error {
			if err := w.commitTo(j, "commit", read.commits("\n")); err != nil {
				return errMaybeCommitted{err}
			}
			return nil
		})
	}
	defer w.printed.reset()
	if err := w.capture(ctx, j, in); err != nil {
		return err
	}
	return w.settle(ctx, j, in, func(read ranges) error {
		if w.opts.Source == nil && len(w.jobs) == 1 && len(j.waiting) > 1 && j.isFresh() && maps.Equal(read, in.offsets) {
			defer w.gatherAhead(ctx, j.waiting[1], w.limitsOf(j))()
		}
		return w.explainOutput(w.storeAndCommit(j, w.output, func() *stage { return w.printed.stageAll(w.output, w.group.files) }, read))
	})
}

// settle commits the records that a successful command has read. A signal does not stop it.
func (w *worker) settle(ctx context.Context, j *job, in *input, commit func(read ranges) error) error {
	read, records, err := w.gatherer.readWhole(context.WithoutCancel(ctx), in)
	if err == nil {
		err = commit(read)
	}
	if err != nil {
		return err
	}
	if records > 0 {
		const minRecords, minPartitions = 256, 32
		j.maxRecords, j.maxPartitions = max(2*records, minRecords), max(2*records, minPartitions)
	} else {
		j.maxRecords, j.maxPartitions = min(2*j.maxRecords, math.MaxInt32), min(2*j.maxPartitions, math.MaxInt32)
	}
	j.narrow(read)
	return nil
}

// advance ends waiting[0].
func (j *job) advance() []*job {
	j.waiting, j.halves = j.waiting[1:], max(j.halves-1, 0)
	j.attempts, j.postponed = 0, 0
	j.locks.keepOnly(j.waiting...)
	if len(j.waiting) == 0 {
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
	if j.attempts == 1 {
		j.waits = retry.Backoff(w.opts.Backoff, max(w.opts.Backoff, time.Minute))
	}
	later := failed.status == laterStatus
	if later && w.opts.Follow {
		j.postponed++
	}
	switch {
	case w.deadLetters != nil && !onePartition:
		say("trying each partition alone")
		return j.byPartition(), nil
	// Halves get no retries until one record is left, since that would only multiply the wait.
	case later && w.opts.Follow, j.attempts-j.postponed <= w.opts.Retries && (later || oneRecord || j.halves == 0):
		wait := j.waits.NextBackOff()
		say("trying again in " + wait.String())
		j.due = time.Now().Add(wait)
		return []*job{j}, nil
	case w.deadLetters == nil || later:
		return nil, w.errUncommitted(batch, j.attempts, failed)
	case !oneRecord:
		say("trying each half alone")
		middle := offsets.first + (offsets.last-offsets.first)/2
		lower, upper := ranges{partition: {offsets.first, middle}}, ranges{partition: {middle + 1, offsets.last}}
		j.waiting = slices.Replace(j.waiting, 0, 1, lower, upper)
		j.attempts, j.postponed, j.halves = 0, 0, max(j.halves, 1)+1
		return []*job{j}, nil
	}
	switch moved, err := w.deadLetter(ctx, j, batch, failed); {
	case err != nil:
		return nil, w.errUncommitted(batch, j.attempts, fmt.Errorf("%w, and %w", failed, err))
	case moved:
		say("moved to " + w.opts.DeadLetter)
	default:
		say("the record has been deleted meanwhile, so there is no dead letter")
	}
	return j.advance(), nil
}

// byPartition splits a job, so that a partition that fails does not hold up the others.
func (j *job) byPartition() (jobs []*job) {
	for _, partition := range slices.Sorted(maps.Keys(j.locks)) {
		part := &job{locks: locks{partition: j.locks[partition]}, topic: j.topic, begun: true, claimed: true}
		for _, waiting := range j.waiting {
			if offsets, ok := waiting[partition]; ok {
				part.waiting = append(part.waiting, ranges{partition: offsets})
			}
		}
		jobs = append(jobs, part)
	}
	return jobs
}

func (w *worker) errUncommitted(batch ranges, attempt int, cause error) error {
	return fmt.Errorf("%s: %w; nothing of the batch is committed (%s)", w.opts.Command[0], cause, w.group.describe(batch, attempt))
}
