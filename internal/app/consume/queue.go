package consume

import (
	"cmp"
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

// queue is the partitions that were behind when all offsets were last read. It serves many claims, since reading
// them all is costly. Under --max-records the longest waiting partition comes first, so that none starves.
type queue struct {
	waiting, taken []head
	// claimsLeft bounds how long it is used, since it lacks the records that came later.
	claimsLeft int
}

// lockBacklog locks partitions that are not ours yet, and returns a job for what is pending in them.
// With a limit it takes only as many as fill a batch, and leaves the rest to other workers.
func (w *worker) lockBacklog() (*job, error) {
	w.queue.claimsLeft--
	if w.queue.claimsLeft > 0 {
		if err := w.requeue(); err != nil {
			return nil, err
		}
		j, full, err := w.lockQueued()
		if err != nil {
			return nil, err
		}
		if full {
			j.begun = true // even if its records have gone meanwhile, the queue may have others
			return j, nil
		}
		j.locks.keepOnly()
	}
	if err := w.refill(); err != nil {
		return nil, err
	}
	j, full, err := w.lockQueued()
	if full {
		w.queue.claimsLeft = w.partitions
	}
	return j, err
}

// notInJobs drops the partitions that this worker has locked.
func (w *worker) notInJobs(all ranges) ranges {
	for _, j := range w.jobs {
		for partition := range j.locks {
			delete(all, partition)
		}
	}
	return all
}

// refill makes the queue anew from the offsets of all partitions.
func (w *worker) refill() error {
	behind, err := w.backlog(nil)
	if err != nil {
		return err
	}
	w.queue, w.held = queue{}, nil
	for partition, offsets := range w.notInJobs(behind) {
		h, found := head{partition: partition, offsets: offsets}, true
		if w.opts.MaxRecords > 0 && len(behind) > 1 {
			if h, found, err = w.group.peek(partition, offsets); err != nil {
				return err
			}
		}
		if found {
			w.queue.waiting = append(w.queue.waiting, h)
		}
	}
	slices.SortFunc(w.queue.waiting, oldestFirst)
	return nil
}

// requeue puts back the partitions whose jobs have ended, if they still have some of the records that were queued.
func (w *worker) requeue() error {
	q, ended := &w.queue, ranges{}
	for _, h := range q.taken {
		ended[h.partition] = h.offsets
	}
	if len(w.notInJobs(ended)) == 0 {
		return nil
	}
	q.taken = slices.DeleteFunc(q.taken, func(h head) bool { return ended.has(h.partition) })
	behind, err := w.backlog(ended.partitions())
	if err != nil {
		return err
	}
	for partition, offsets := range behind {
		offsets.last = min(offsets.last, ended[partition].last)
		if offsets.first > offsets.last {
			continue
		}
		h, found, err := w.group.peek(partition, offsets)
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

// lockQueued also reports whether the job fills a batch of --max-records.
func (w *worker) lockQueued() (j *job, full bool, err error) {
	limit, pending := cmp.Or(int64(w.opts.MaxRecords), math.MaxInt64), ranges{}
	j = &job{locks: locks{}, waiting: []ranges{pending}}
	for room := limit; room > 0 && len(w.queue.waiting) > 0; {
		var behind ranges
		locked, err := w.lockNext(j.locks, room)
		if err == nil && len(locked) > 0 {
			// Another worker may have committed since the offsets were read, and before the lock was taken.
			behind, _, err = w.readOffsets(locked)
		}
		if err != nil {
			j.locks.keepOnly()
			return nil, false, err
		}
		maps.Copy(pending, behind)
		room -= behind.count()
	}
	j.locks.keepOnly(pending)
	return j, pending.count() >= limit, nil
}

// lockNext locks partitions that had so many offsets pending, and passes over those that other workers hold.
func (w *worker) lockNext(into locks, offsets int64) (locked []int, err error) {
	for q := &w.queue; offsets > 0 && len(q.waiting) > 0; q.waiting = q.waiting[1:] {
		h := q.waiting[0]
		lock, err := w.group.lock(h.partition, false)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			w.held = append(w.held, h.partition)
			continue
		} else if err != nil {
			return nil, err
		}
		into[h.partition], locked, q.taken = lock, append(locked, h.partition), append(q.taken, h)
		offsets -= h.offsets.last - h.offsets.first + 1
	}
	return locked, nil
}
