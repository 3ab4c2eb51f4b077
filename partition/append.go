package partition

import (
	"errors"
	"math/rand/v2"
	"runtime"

	"topicfs/internal/batch"
	"topicfs/segment"
)

// Append gives the batches the log's next offsets and stores them in the page cache,
// syncing if flush.messages or a flush.ms of 0 says so. After an error, the first
// stored records are in the log, from the offset first on, and the rest are not.
func (l *Log) Append(set *batch.Set) (first int64, stored int, err error) {
	first, stored, err = l.appendLocked(*set)
	if l.end.Load() == first {
		return first, stored, err
	}
	l.markDirty(false)
	if l.watchers.wake() {
		// Let the reader run now rather than when this thread next sleeps.
		runtime.Gosched()
	}
	if s := l.settings.Load(); err == nil && (s.FlushMs == 0 || l.Unsynced() >= s.FlushMessages) {
		err = l.Sync()
	}
	return first, stored, err
}

func (l *Log) appendLocked(rest batch.Set) (first int64, stored int, err error) {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	first = l.end.Load()
	if err := l.WriteError(); err != nil {
		return first, 0, err
	}
	for len(rest.Data) > 0 {
		active := l.active.segment
		fitting := active.Fit(rest, l.limits())
		if len(fitting.Data) == 0 {
			if err := l.roll(); err != nil {
				return first, stored, err
			}
			continue
		}
		next, records, err := active.Append(fitting)
		if errors.Is(err, segment.ErrTailUnknown) {
			err = l.fail(err)
		}
		if err != nil {
			return first, stored, err
		}
		l.end.Store(next)
		stored += records
		rest = batch.Set{Data: rest.Data[len(fitting.Data):], LineBytes: rest.LineBytes[len(fitting.LineBytes):]}
	}
	return first, stored, nil
}

func (l *Log) limits() segment.Limits {
	s := l.settings.Load()
	age := s.SegmentMs
	if s.Compact {
		age = min(age, s.MaxCompactionLagMs)
	}
	if most := min(s.SegmentJitterMs, age); most > 0 {
		age -= l.jitterMs % most
	}
	return segment.Limits{Bytes: s.SegmentBytes, IndexBytes: s.SegmentIndexBytes, AgeMs: age}
}

// Roll starts a new segment, unless the active one is empty.
func (l *Log) Roll() error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if err := l.WriteError(); err != nil {
		return err
	}
	if l.active.segment.Base() == l.end.Load() {
		return nil
	}
	return l.roll()
}

// roll leaves syncing the old segment and writing its indexes to the next checkpoint.
func (l *Log) roll() error {
	if !l.firstNamed {
		// With no manifest yet, recovery takes the first segment that it finds for
		// the log's start, so a power cut must not keep the second and lose the first.
		if err := l.disk.SyncDir(l.folder.Path); err != nil {
			return err
		}
		l.firstNamed = true
	}
	created, err := segment.Create(l.folder, l.end.Load())
	if err != nil {
		return err
	}
	l.syncer.newNames.Store(true)
	l.activate(created)
	l.markDirty(true)
	return nil
}

func (l *Log) activate(s *segment.Segment) {
	l.jitterMs = rand.Int64()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = append(l.segments, s)
	l.chain(s)
}

// chain needs mu.
func (l *Log) chain(s *segment.Segment) {
	next := &link{segment: s}
	if l.active != nil {
		l.active.next.Store(next)
	}
	l.active = next
}

func (l *Log) markDirty(rolled bool) {
	wasClean := !l.dirty.Load() && l.dirty.CompareAndSwap(false, true)
	if (wasClean || rolled) && l.opts.Dirtied != nil {
		l.opts.Dirtied(rolled)
	}
}
