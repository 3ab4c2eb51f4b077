package consume

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// job is some offsets that are to be handled in order, by one command at a time.
type job struct {
	// waiting is handled in order. Narrowing replaces its first element with smaller ones.
	waiting []ranges
	// share, unless it is nil, is all that the job has yet to commit, the gaps between its records included.
	// Such a job has one partition, and commits only its share. Any other also commits all that lies before its records.
	share ranges
	// after has the jobs that must end first.
	after []*job

	// waits gives the pause after each failure of waiting[0]. It is nil until the first.
	waits backoff.BackOff
	// These, unless 0, keep batches small after a command has stopped early. Otherwise each run would copy the whole backlog.
	maxRecords, maxPartitions int
	// halves counts the first elements of waiting that are parts of a batch which used up its retries, or killed its worker.
	halves int
	// begun says that the job has had a step, or came from a queue that may hold more.
	begun bool
	// claimed says that the first batch has been gathered, which fixes what the job is under --max-records.
	claimed bool

	due               time.Time
	isRunning, isOver bool
}

func (j *job) isFresh() bool { return j.waits == nil && j.halves == 0 }

func (j *job) isBlocked() bool {
	j.after = slices.DeleteFunc(j.after, func(earlier *job) bool { return earlier.isOver })
	return len(j.after) > 0
}

// The server holds a batch's output in memory, and its commit is one line.
const outputBatchBytes, outputBatchPartitions = 16 << 20, 2000

// nextInput gathers the job's next batch, and makes waiting[0] exactly that.
func (w *worker) nextInput(ctx context.Context, j *job) (*input, error) {
	in := w.ahead.take(j.waiting[0], w.limitsOf(j))
	if in == nil {
		var err error
		if in, err = w.gatherer.gather(ctx, j.waiting[0], w.limitsOf(j)); err != nil {
			return nil, err
		}
	}
	// The batch's commit would pass over whatever retention has taken since the claim, so that must be reported first.
	if !in.startsAsAsked {
		if _, err := w.backlog(j.waiting[0].partitions()); err != nil {
			return nil, errors.Join(err, in.file.Close())
		}
	}
	switch {
	case len(in.offsets) == 0:
	case w.opts.MaxRecords > 0 && !j.claimed:
		// What --max-records has left out is for the next claim, which may be another worker's.
		j.waiting = []ranges{in.offsets}
	default:
		j.narrow(in.offsets)
	}
	j.claimed = true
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

// halve splits waiting[0], which lies in one partition, in the middle of its offsets up to last.
func (j *job) halve(last int64) {
	partition, offsets, _ := j.waiting[0].only()
	j.waits, j.halves = nil, max(j.halves, 1)
	j.narrow(ranges{partition: {offsets.first, last}})
	j.narrow(ranges{partition: {offsets.first, offsets.first + (last-offsets.first)/2}})
}

// noteRead sizes the job's later batches by how many records a command has read, which is 0 if it has read all.
func (j *job) noteRead(records int) {
	if records > 0 {
		const minRecords, minPartitions = 256, 32
		j.maxRecords, j.maxPartitions = max(2*records, minRecords), max(2*records, minPartitions)
	} else {
		j.maxRecords, j.maxPartitions = min(2*j.maxRecords, math.MaxInt32), min(2*j.maxPartitions, math.MaxInt32)
	}
}

// commits returns what commits the job up to the end of a batch, in lines or in words.
func (j *job) commits(batch ranges, separator string) []byte {
	if partition, share, isShare := j.share.only(); isShare {
		return ranges{partition: {share.first, batch[partition].last}}.commitsAlone(separator)
	}
	return batch.commits(separator)
}

// advance ends waiting[0], which has been committed.
func (w *worker) advance(j *job) {
	if j.share != nil {
		j.share = j.share.after(j.waiting[0])
	}
	j.waiting, j.halves, j.waits = j.waiting[1:], max(j.halves-1, 0), nil
	if len(j.waiting) == 0 {
		w.replace(j, nil)
	}
}

// skip ends waiting[0], which has no record. No later commit would cover it in a share.
func (w *worker) skip(j *job) error {
	if j.share != nil {
		if err := w.commitTo("commit", j.commits(j.waiting[0], "\n")); err != nil {
			return err
		}
	}
	w.advance(j)
	return nil
}

// replace ends a job, and puts others last.
func (w *worker) replace(j *job, others []*job) {
	j.isOver = true
	w.jobs = append(slices.DeleteFunc(w.jobs, func(other *job) bool { return other == j }), others...)
	w.claimer.ended(j)
}

// splitByPartition keeps a partition that fails from holding up the others.
func (w *worker) splitByPartition(j *job) {
	var jobs []*job
	for _, partition := range partitionsOf(j).partitions() {
		part := &job{begun: true, claimed: true}
		for _, waiting := range j.waiting {
			if offsets, ok := waiting[partition]; ok {
				part.waiting = append(part.waiting, ranges{partition: offsets})
			}
		}
		jobs = append(jobs, part)
	}
	w.replace(j, jobs)
}

// partitionsOf returns the last offsets that some jobs have in each of their partitions.
func partitionsOf(jobs ...*job) ranges {
	all := ranges{}
	for _, j := range jobs {
		for _, waiting := range j.waiting {
			for partition, offsets := range waiting {
				if !all.has(partition) || all[partition].last < offsets.last {
					all[partition] = offsets
				}
			}
		}
	}
	return all
}
