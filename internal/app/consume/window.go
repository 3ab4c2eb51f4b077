package consume

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"syscall"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format"
)

const (
	// MaxJobs is the most commands that run at once. Each has a supervisor, which is a process too.
	MaxJobs = 256
	// windowJobs bounds the jobs that are unfinished, so that what is done between them fits in a commit's metadata.
	windowJobs = 500
	// windowKeys bounds the keys that they have in all, for jobs of many records.
	windowKeys = 1_000_000
)

// window is the claimer for --jobs. It reads ahead, and makes jobs of records that follow one another in a partition.
// A job waits only for the earlier ones that share a key with it.
type window struct {
	*worker
	keysOf   map[*job][]keyHash
	keys     int              // in all of keysOf
	lastWith map[keyHash]*job // the last unfinished job that has each key
	// ends is where the partitions ended at the first claim. It is nil until then, and always with Follow.
	ends ranges
	// isDry says that the last claim has left nothing unclaimed.
	isDry bool
}

// keyHash stands for a key. Two keys with the same hash only wait for each other.
type keyHash uint64

var keySeed = maphash.MakeSeed()

func newWindow(w *worker) *window {
	return &window{worker: w, keysOf: map[*job][]keyHash{}, lastWith: map[keyHash]*job{}}
}

func (w *window) isExhausted() bool { return w.isDry && !w.opts.Follow }
func (w *window) stepped(*job)      {}

func (w *window) ended(j *job) {
	for _, key := range w.keysOf[j] {
		if w.lastWith[key] == j {
			delete(w.lastWith, key)
		}
	}
	w.keys -= len(w.keysOf[j])
	delete(w.keysOf, j)
}

func (w *window) isFull() bool { return len(w.jobs) >= windowJobs || w.keys >= windowKeys }

// hasEnough reports whether there are jobs to start for all free slots.
func (w *window) hasEnough() bool {
	startable := 0
	for _, j := range w.jobs {
		if !j.isRunning && j.due.IsZero() && !j.isBlocked() {
			if startable++; startable == len(w.free) {
				return true
			}
		}
	}
	return false
}

func (w *window) claim(ctx context.Context) (more bool, err error) {
	if w.isExhausted() || w.isFull() || w.hasEnough() {
		return false, nil
	}
	if err := w.noteTopic(); err != nil {
		return false, err
	}
	behind, unclaimed, err := w.lockUnclaimed()
	if err != nil {
		return false, err
	}
	if w.isDry = false; w.lingers(unclaimed) {
		return false, nil
	} else if len(unclaimed) == 0 {
		w.isDry = len(w.locks) < windowJobs // otherwise there may be partitions that it has not looked into
		return !w.isDry, nil
	}
	if w.ends == nil && !w.opts.Follow {
		w.ends = behind
	}
	var recordless ranges
	err = againIfStale(func() (err error) {
		recordless, err = w.addJobs(ctx, unclaimed)
		return err
	})
	if err != nil || len(recordless) == 0 {
		return true, err
	}
	return true, w.commitTo("commit", recordless.commitsAlone("\n")) // which no job ever would
}

// lockUnclaimed locks free partitions, but no more than could get a job, since each lock is an open file.
// Beside all that is pending, it returns the first offsets in each that are neither done nor in a job.
func (w *window) lockUnclaimed() (behind, unclaimed ranges, err error) {
	if behind, err = w.backlog(nil); err != nil {
		return nil, nil, err
	}
	claimed, hasLocked := partitionsOf(w.jobs...), false
	w.held = nil
	for partition := range w.unclaimed(behind, claimed) {
		if w.locks[partition] != nil || len(w.locks) >= windowJobs {
			continue
		}
		switch lock, err := w.group.lock(partition, false); {
		case errors.Is(err, syscall.EWOULDBLOCK):
			w.held = append(w.held, partition)
		case err != nil:
			return nil, nil, err
		default:
			w.locks[partition], hasLocked = lock, true
		}
	}
	if hasLocked { // another worker may have committed since the offsets were read
		behind, err = w.backlog(nil)
	}
	unclaimed = w.unclaimed(behind, claimed)
	maps.DeleteFunc(unclaimed, func(partition int, _ offsetRange) bool { return w.locks[partition] == nil })
	return behind, unclaimed, err
}

func (w *window) unclaimed(behind, claimed ranges) ranges {
	unclaimed := ranges{}
	for partition, offsets := range behind {
		if claimed.has(partition) {
			offsets.first = max(offsets.first, claimed[partition].last+1)
		}
		if w.ends.has(partition) {
			offsets.last = min(offsets.last, w.ends[partition].last)
		} else if w.ends != nil {
			continue
		}
		if pieces := w.attempts.undone(partition, offsets); pieces != nil {
			unclaimed[partition] = pieces[0]
		}
	}
	return unclaimed
}

// addJobs makes jobs of the first records among some offsets, in the order of their timestamps.
// If it has taken them all, it returns the offsets that follow the last.
func (w *window) addJobs(ctx context.Context, from ranges) (recordless ranges, err error) {
	var added []*job
	keysOf, keys := map[*job][]keyHash{}, w.keys
	filling, records, taken := map[int]*job{}, map[*job]int{}, ranges{}
	var decoder format.Decoder
	var rec batch.Record
	isCutShort := false
	for each, err := range w.group.stream(ctx, from) {
		if err != nil {
			return nil, err
		}
		j := filling[each.partition]
		if isNew := j == nil || records[j] == w.opts.MaxRecords; keys >= windowKeys || isNew && len(w.jobs)+len(added) >= windowJobs {
			isCutShort = true
			break
		} else if isNew {
			rest := ranges{each.partition: from[each.partition]}.after(taken)
			j = &job{share: rest, waiting: []ranges{{}}, begun: true, claimed: true}
			added, filling[each.partition] = append(added, j), j
		}
		records[j]++
		taken.extend(each.partition, each.offset)
		j.waiting[0].extend(each.partition, each.offset)
		j.share[each.partition] = offsetRange{j.share[each.partition].first, each.offset}
		if _, err := decoder.Parse(each.text, &rec); err != nil {
			return nil, err
		} else if rec.Key != nil {
			keysOf[j], keys = append(keysOf[j], keyHash(maphash.Bytes(keySeed, rec.Key))), keys+1
		}
	}
	for _, j := range added {
		w.add(j, keysOf[j])
	}
	if isCutShort {
		return nil, nil
	}
	return from.after(taken), nil
}

// add puts a job last. It waits only for jobs before it, so no two can wait for each other.
func (w *window) add(j *job, keys []keyHash) {
	slices.Sort(keys)
	keys = slices.Compact(keys)
	for _, key := range keys {
		if earlier := w.lastWith[key]; earlier != nil && !slices.Contains(j.after, earlier) {
			j.after = append(j.after, earlier)
		}
		w.lastWith[key] = j
	}
	w.jobs, w.keysOf[j], w.keys = append(w.jobs, j), keys, w.keys+len(keys)
}
