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
	"slices"
	"time"

	"topicfs/internal/app/consume/supervisor"
	"topicfs/internal/vfs/format"
)

// Options says what to consume, and how. A zero value turns a feature off.
type Options struct {
	// Source is nil if the paths are on a mount.
	Source                       *Source
	GroupDir, Output, DeadLetter string

	Command                  []string
	Format                   format.Format
	MaxRecords, Retries      int
	Backoff, Timeout, Linger time.Duration
	Follow                   bool
	Stdout, Stderr           io.Writer
}

// worker is one run of consume. It runs one command at a time.
type worker struct {
	opts                Options
	group               group
	gatherer            gatherer
	output, deadLetters *destination // nil unless asked for
	watcher             *watcher
	supervisor          supervisor.Supervisor
	printed             printed
	ahead               ahead

	jobs  []*job
	queue queue
	// partitions counts those in the group's folder, as last seen.
	partitions int
	// held is the partitions that other workers were found to have since the queue was last filled.
	held []int
	// told is the deleted offsets that were last reported in each partition.
	told ranges
	// lingerUntil is zero unless a batch is filling.
	lingerUntil time.Time
}

// Run handles one batch, or with Follow batch after batch until ctx or the mount ends.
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
	w = &worker{opts: opts, told: ranges{}}
	w.supervisor = supervisor.Supervisor{Command: opts.Command, Stdout: opts.Stdout, Stderr: opts.Stderr}
	if w.group, err = openGroup(from, opts.GroupDir); err != nil {
		return nil, err
	}
	w.gatherer = gatherer{group: w.group, format: opts.Format, buffer: make([]byte, copyBytes), heads: map[int]head{}}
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
	w.supervisor.End()
	for _, j := range w.jobs {
		j.locks.keepOnly()
	}
	w.ahead.drop()
}

func (w *worker) run(ctx context.Context) error {
	for mayClaim := true; ; {
		// Claiming between the steps of a failing job keeps it from holding up other partitions.
		if mayClaim && !slices.ContainsFunc(w.jobs, (*job).isFresh) {
			if err := w.claim(); err != nil {
				return w.unlessStopped(ctx, err)
			}
			mayClaim = w.opts.Follow || !w.lingerUntil.IsZero()
		}
		busy, err := w.stepNextDue(ctx)
		switch {
		case errors.As(err, new(errBetweenBatches)):
			return w.unlessStopped(ctx, err)
		case err != nil:
			return err
		case !mayClaim && len(w.jobs) == 0:
			return nil
		case busy && ctx.Err() == nil:
			continue
		}
		if more, err := w.wait(ctx); !more {
			return err
		}
	}
}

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

// claim adds a job, if there are records that no worker holds and that need not linger.
func (w *worker) claim() error {
	j, err := w.lockBacklog()
	if err != nil {
		return err
	}
	if behind := j.waiting[0]; w.lingers(behind) || len(behind) == 0 {
		j.locks.keepOnly()
		return nil
	}
	w.jobs = append(w.jobs, j)
	j.topic, err = w.group.files.identify(w.group.topic)
	return err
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

// stepNextDue gives the jobs turns. It reports whether there may be more to do at once.
func (w *worker) stepNextDue(ctx context.Context) (busy bool, err error) {
	for {
		i := slices.IndexFunc(w.jobs, func(j *job) bool { return !time.Now().Before(j.due) })
		if i < 0 {
			return false, nil
		}
		j := w.jobs[i]
		// If a fresh claim held no record, claiming again at once would spin. Any other step may have freed a partition with more.
		claimedJustNow := !j.begun
		j.begun = true
		left, handled, err := w.step(ctx, j)
		if err != nil {
			return false, err
		}
		w.jobs = append(slices.Delete(w.jobs, i, i+1), left...)
		if handled || !claimedJustNow {
			return true, nil
		}
	}
}

// wait sleeps until there may be work, and reports whether to go on.
func (w *worker) wait(ctx context.Context) (more bool, err error) {
	if err := w.group.files.pause(); err != nil {
		return false, err
	}
	until := w.lingerUntil
	for _, j := range w.jobs {
		if until.IsZero() || j.due.Before(until) {
			until = j.due
		}
	}
	if !w.opts.Follow {
		w.held = nil
	}
	if more, err = w.watcher.wait(ctx, w.held, until); more || err != nil || w.opts.Follow {
		return more, err
	}
	// Without Follow, exit status 0 says that the batch was handled.
	return false, fmt.Errorf("%w; records are still pending", cmp.Or(context.Cause(ctx), errors.New("the mount or the topic has gone")))
}
