package consume

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"syscall"
)

// head is a partition's pending offsets, and the timestamp of the first record among them.
type head struct {
	partition int
	offsets   offsetRange
	timestamp int64
}

func oldestFirst(a, b head) int {
	return cmp.Or(cmp.Compare(a.timestamp, b.timestamp), cmp.Compare(a.partition, b.partition))
}

func (g group) peek(partition int, offsets offsetRange) (h head, found bool, err error) {
	first, found, err := g.first(partition, offsets)
	return head{partition, offsets, first.timestamp}, found, err
}

// queue is the claimer for one batch at a time. It has the partitions that were behind when all offsets were last read. That serves many claims, since reading
// them all is costly. Under --max-records the longest waiting partition comes first, so that none starves.
type queue struct {
	*worker
	waiting, taken []head
	// claimsLeft bounds how long it is used, since it lacks the records that came later.
	claimsLeft int
	hasClaimed bool
}

func (q *queue) isExhausted() bool { return q.hasClaimed && !q.opts.Follow && q.lingerUntil.IsZero() }
func (q *queue) ended(*job)        {}

// stepped gives the jobs turns.
func (q *queue) stepped(j *job) {
	q.jobs = append(slices.DeleteFunc(q.jobs, func(other *job) bool { return other == j }), j)
}

// claim adds a job, if there are records that no worker holds and that need not linger.
// Claiming between the steps of a failing job keeps it from holding up other partitions.
func (q *queue) claim(context.Context) (more bool, err error) {
	if q.isExhausted() || slices.ContainsFunc(q.jobs, (*job).isFresh) {
		return false, nil
	}
	q.hasClaimed = true
	if err := q.noteTopic(); err != nil {
		return false, err
	}
	behind, isFromQueue, err := q.lockBacklog()
	if err != nil || q.lingers(behind) || len(behind) == 0 {
		return false, err
	}
	// What --jobs has done out of order is left out.
	j := &job{begun: isFromQueue}
	for partition, offsets := range behind {
		for i, piece := range q.attempts.undone(partition, offsets) {
			if i == len(j.waiting) {
				j.waiting = append(j.waiting, ranges{})
			}
			j.waiting[i][partition] = piece
		}
	}
	if j.waiting != nil {
		q.jobs = append(q.jobs, j)
	}
	return false, nil
}

// lockBacklog locks partitions that are not ours yet, and returns what is pending in them. With a limit it takes only
// as many as fill a batch, and leaves the rest to other workers. isFromQueue says that the queue may have others.
func (q *queue) lockBacklog() (pending ranges, isFromQueue bool, err error) {
	q.claimsLeft--
	if q.claimsLeft > 0 {
		if err := q.requeue(); err != nil {
			return nil, false, err
		}
		if pending, full, err := q.lockQueued(); err != nil || full {
			return pending, true, err
		}
		q.locks.keepOnly(partitionsOf(q.jobs...))
	}
	if err := q.refill(); err != nil {
		return nil, false, err
	}
	pending, full, err := q.lockQueued()
	if full {
		q.claimsLeft = q.partitions
	}
	return pending, false, err
}

// notInJobs drops the partitions that this worker has locked.
func (q *queue) notInJobs(all ranges) ranges {
	for partition := range q.locks {
		delete(all, partition)
	}
	return all
}

// refill makes the queue anew from the offsets of all partitions.
func (q *queue) refill() error {
	behind, err := q.backlog(nil)
	if err != nil {
		return err
	}
	q.waiting, q.taken, q.claimsLeft, q.held = nil, nil, 0, nil
	for partition, offsets := range q.notInJobs(behind) {
		h, found := head{partition: partition, offsets: offsets}, true
		if q.opts.MaxRecords > 0 && len(behind) > 1 {
			if h, found, err = q.group.peek(partition, offsets); err != nil {
				return err
			}
		}
		if found {
			q.waiting = append(q.waiting, h)
		}
	}
	slices.SortFunc(q.waiting, oldestFirst)
	return nil
}

// requeue puts back the partitions whose jobs have ended, if they still have some of the records that were queued.
func (q *queue) requeue() error {
	ended := ranges{}
	for _, h := range q.taken {
		ended[h.partition] = h.offsets
	}
	if len(q.notInJobs(ended)) == 0 {
		return nil
	}
	q.taken = slices.DeleteFunc(q.taken, func(h head) bool { return ended.has(h.partition) })
	behind, err := q.backlog(ended.partitions())
	if err != nil {
		return err
	}
	for partition, offsets := range behind {
		offsets.last = min(offsets.last, ended[partition].last)
		if offsets.first > offsets.last {
			continue
		}
		h, found, err := q.group.peek(partition, offsets)
		if err != nil {
			return err
		}
		if found {
			place, _ := slices.BinarySearchFunc(q.waiting, h, oldestFirst)
			q.waiting = slices.Insert(q.waiting, place, h)
		}
	}
	return nil
}

// lockQueued also reports whether the offsets fill a batch of --max-records.
func (q *queue) lockQueued() (pending ranges, full bool, err error) {
	limit, pending := cmp.Or(int64(q.opts.MaxRecords), math.MaxInt64), ranges{}
	for room := limit; room > 0 && len(q.waiting) > 0; {
		var behind ranges
		locked, err := q.lockNext(room)
		if err == nil && len(locked) > 0 {
			// Another worker may have committed since the offsets were read, and before the lock was taken.
			behind, _, err = q.readOffsets(locked)
		}
		if err != nil {
			return nil, false, err
		}
		maps.Copy(pending, behind)
		room -= behind.count()
	}
	return pending, pending.count() >= limit, nil
}

// lockNext locks partitions that had so many offsets pending, and passes over those that other workers hold.
func (q *queue) lockNext(offsets int64) (locked []int, err error) {
	for ; offsets > 0 && len(q.waiting) > 0; q.waiting = q.waiting[1:] {
		h := q.waiting[0]
		lock, err := q.group.lock(h.partition, false)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			q.held = append(q.held, h.partition)
			continue
		} else if err != nil {
			return nil, err
		}
		q.locks[h.partition], locked, q.taken = lock, append(locked, h.partition), append(q.taken, h)
		offsets -= h.offsets.last - h.offsets.first + 1
	}
	return locked, nil
}
