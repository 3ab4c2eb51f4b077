package partition

import (
	"errors"
	"slices"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// retiredSegment has left the log, and stays on disk a while for those who are reading it.
type retiredSegment struct {
	segment *segment.Segment
	since   time.Time
}

// DeleteBefore durably moves the log's start up to offset, and retires the segments
// that lie wholly below it. To retire them all it rolls first, so that offsets go on.
func (l *Log) DeleteBefore(offset int64) error {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.WriteError(); err != nil {
		return err
	}
	end := l.end.Load()
	if offset < 0 || offset > end {
		return fault.Invalid.Errorf("the offset %d is not between 0 and the partition's end, %d", offset, end)
	}
	if err := l.CheckDecided(offset); err != nil {
		return err
	}
	if offset == end && l.segmentsFrom(0).last.segment.Base() < end {
		if err := l.Roll(); err != nil {
			return err
		}
	}
	l.mu.Lock()
	segments, oldStart, cleanedTo := l.segments, l.start, l.cleanedTo
	l.mu.Unlock()
	start := max(offset, oldStart)
	count := indexOf(segments, start)
	if start == oldStart && count == 0 {
		return nil
	}
	if err := l.commit(segments[count:], start, cleanedTo); err != nil {
		return err
	}
	l.mu.Lock()
	l.setSegments(slices.Clone(l.segments[count:]), l.tallies.after(count))
	l.start = start
	l.cleanings.Add(1)
	l.mu.Unlock()
	l.watchers.wake()
	return l.retire(segments[:count])
}

// retire renames segments that the manifest no longer lists, oldest first.
func (l *Log) retire(segments []*segment.Segment) (err error) {
	now := l.opts.Now()
	for _, s := range segments {
		err = errors.Join(err, s.Retire())
		l.mu.Lock()
		l.retired = append(l.retired, retiredSegment{s, now})
		l.mu.Unlock()
	}
	return err
}

// OldestRetired returns when the oldest segment that is yet to be unlinked was retired.
func (l *Log) OldestRetired() (time.Time, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.retired) == 0 {
		return time.Time{}, false
	}
	return l.retired[0].since, true
}

// PurgeAll durably unlinks every retired segment.
func (l *Log) PurgeAll() error {
	if err := l.purge(func(retiredSegment) bool { return true }); err != nil {
		return err
	}
	return l.syncFolder()
}

// Purge unlinks the segments that were retired at or before the given time.
// What it fails to unlink, the next Open removes.
func (l *Log) Purge(retiredBy time.Time) error {
	return l.purge(func(r retiredSegment) bool { return !r.since.After(retiredBy) })
}

func (l *Log) purge(isDue func(retiredSegment) bool) error {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	l.mu.Lock()
	count := 0
	for count < len(l.retired) && isDue(l.retired[count]) {
		count++
	}
	due := l.retired[:count]
	l.retired = slices.Clone(l.retired[count:])
	l.mu.Unlock()
	if count == 0 {
		return nil
	}
	var err error
	removed := map[segment.Identity]bool{}
	for _, r := range due {
		err = errors.Join(err, r.segment.Remove())
		removed[r.segment.Identity()] = true
	}
	return errors.Join(err, l.removeExtras(func(id segment.Identity) bool { return removed[id] }))
}
