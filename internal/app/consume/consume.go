// Package consume feeds a group's pending records to a command. It is a client
// like any other: it uses only the files of the tree.
package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"
	"time"

	"topicfs/internal/base/progress"
	"topicfs/internal/vfs/format"
)

// Options says what to consume, and how. A zero value turns a feature off.
type Options struct {
	// Source is nil if the paths are on a mount.
	Source                       *Source
	GroupDir, Output, DeadLetter string

	Command                   []string
	Format                    format.Format
	Jobs, MaxRecords, Retries int
	Backoff, Timeout, Linger  time.Duration
	Follow                    bool
	Stdout, Stderr            io.Writer
}

// worker is one run of consume. One goroutine does all its work, but for waiting on the commands.
type worker struct {
	opts                Options
	group               group
	gatherer            gatherer
	output, deadLetters *destination // nil unless asked for
	watcher             *watcher
	ahead               ahead

	claimer claimer
	jobs    []*job
	locks   locks    // of the jobs' partitions
	topic   identity // of the jobs' topic
	// nextDue, unless it is zero, is when the first job may start that waits for a retry.
	nextDue time.Time

	free     []*slot
	running  []*attempt
	attempts attempts
	report   report

	// partitions counts those in the group's folder, as last seen.
	partitions int
	// held is the partitions that other workers were found to have at the last look.
	held []int
	// told is the deleted offsets that were last reported in each partition.
	told ranges
	// lingerUntil is zero unless a batch is filling.
	lingerUntil time.Time
}

// claimer turns pending records into jobs: the queue for one batch at a time, or the window for several.
type claimer interface {
	// claim adds jobs, unless it has enough. It reports whether another call may find more at once.
	claim(ctx context.Context) (more bool, err error)
	// isExhausted reports whether it will never add another.
	isExhausted() bool
	// stepped follows each step of a job that is not yet over, and ended its last.
	stepped(*job)
	ended(*job)
}

// Run handles what is pending or, with Follow, all that comes until ctx or the mount ends.
// Committing comes last, so that a death at any point repeats records and misses none.
func Run(ctx context.Context, opts Options) (err error) {
	var from files = mounted{}
	if opts.Source != nil {
		source := &unmounted{ctx: ctx, source: *opts.Source, patience: firstPatience}
		defer func() { err = errors.Join(err, source.Close()) }()
		from = source
	}
	w, err := newWorker(from, opts)
	if err != nil {
		return err
	}
	defer w.close()
	return w.run(ctx)
}

func newWorker(from files, opts Options) (w *worker, err error) {
	w = &worker{opts: opts, told: ranges{}, locks: locks{}, attempts: attempts{stored: map[int]*progress.Progress{}}}
	if w.claimer = (&queue{worker: w}); opts.Jobs > 0 {
		w.opts.MaxRecords, w.claimer = max(opts.MaxRecords, 1), newWindow(w)
	}
	w.free = newSlots(opts)
	if w.group, err = openGroup(from, opts.GroupDir); err != nil {
		return nil, err
	}
	w.gatherer = newGatherer(w.group, opts.Format)
	if _, err := exec.LookPath(opts.Command[0]); err != nil {
		return nil, err
	}
	if opts.Output != "" {
		if w.output, err = openOutput(w.group, opts.Output); err != nil {
			return nil, err
		}
	}
	if opts.DeadLetter != "" {
		if w.deadLetters, err = openDeadLetters(w.group, opts.DeadLetter); err != nil {
			return nil, err
		}
	}
	if err := w.group.checkCommits(); err != nil {
		return nil, err
	}
	w.watcher = newWatcher(w.group)
	if opts.Follow || opts.Linger > 0 {
		// The watch comes before the first look, so that no record falls between them.
		err = w.watcher.watchArrivals()
	}
	return w, err
}

// close frees the partitions only once no part of a job is left.
func (w *worker) close() {
	var ending sync.WaitGroup
	for _, s := range w.free {
		ending.Go(s.supervisor.End)
	}
	ending.Wait()
	w.locks.keepOnly(nil)
	w.ahead.drop()
	w.report.close()
}

// run starts nothing more after an error or a signal, but commits the commands that are running if they succeed.
func (w *worker) run(ctx context.Context) (failure error) {
	for {
		busy := false
		if failure == nil && ctx.Err() == nil {
			busy, failure = w.startJobs(ctx)
		}
		// If this fails, the attempts only seem to have ended in a crash.
		_ = w.storeAttempts()
		if len(w.running) == 0 {
			switch {
			case errors.As(failure, new(errBetweenBatches)):
				return w.unlessStopped(ctx, failure)
			case failure != nil, len(w.jobs) == 0 && w.claimer.isExhausted():
				return failure
			}
		}
		if !busy {
			more, err := w.wait(ctx, failure == nil)
			if failure = cmp.Or(failure, err); !more {
				return failure
			}
		}
		failure = cmp.Or(failure, w.finishAttempts(ctx))
	}
}

// errBetweenBatches is trouble that concerns no command's batch.
type errBetweenBatches struct{ error }

func (e errBetweenBatches) Unwrap() error { return e.error }

// unlessStopped drops an error between batches that comes only of a signal, an unmount or
// the topic's deletion, since those are how Follow is meant to end.
func (w *worker) unlessStopped(ctx context.Context, err error) error {
	switch {
	case !w.opts.Follow:
		return err
	case ctx.Err() != nil && errors.Is(err, context.Cause(ctx)):
		return nil
	}
	return w.watcher.unlessEnded(err)
}

// lingers reports whether to let a batch fill. The time counts from when its first record was seen.
func (w *worker) lingers(batch ranges) bool {
	full := w.opts.MaxRecords > 0 && batch.count() >= int64(w.opts.MaxRecords)
	if w.lingerUntil.IsZero() {
		w.lingerUntil = time.Now().Add(w.opts.Linger)
	}
	if full || len(batch) == 0 || !time.Now().Before(w.lingerUntil) {
		w.lingerUntil = time.Time{}
	}
	return !w.lingerUntil.IsZero()
}

// wait sleeps until there may be work, and reports whether to go on.
func (w *worker) wait(ctx context.Context, mayStart bool) (more bool, err error) {
	until := w.reportRunning()
	if mayStart && len(w.free) > 0 && ctx.Err() == nil {
		until = earliest(until, w.lingerUntil, w.nextDue)
	}
	if !w.opts.Follow {
		w.held = nil
	}
	err = w.group.files.pause()
	if len(w.running) > 0 {
		w.watcher.waitForCommands(w.held, until)
		return true, err
	} else if err != nil {
		return false, err
	}
	if more, err = w.watcher.wait(ctx, w.held, until); more || err != nil || w.opts.Follow {
		return more, err
	}
	// Without Follow, exit status 0 says that the batch was handled.
	return false, fmt.Errorf("%w; records are still pending", cmp.Or(context.Cause(ctx), errors.New("the mount or the topic has gone")))
}

// earliest leaves out the times that are zero.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
