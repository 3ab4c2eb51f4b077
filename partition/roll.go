package partition

import (
	"math/rand/v2"

	"topicfs/segment"
)

func (l *Log) limits() segment.Limits {
	s := l.settings.Load()
	age := s.SegmentMs
	if s.Compact {
		age = min(age, s.MaxCompactionLagMs)
	}
	if maxJitter := min(s.SegmentJitterMs, age); maxJitter > 0 {
		age -= l.jitterMs % maxJitter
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

func (l *Log) roll() error {
	created, err := l.createSegment(l.end.Load())
	if err == nil {
		l.rollTo(created)
	}
	return err
}

// createSegment makes the files of a segment that is not yet part of the log.
func (l *Log) createSegment(base int64) (*segment.Segment, error) {
	if !l.firstNamed {
		// With no manifest yet, recovery takes the first segment that it finds for
		// the log's start, so a power cut must not keep the second and lose the first.
		if err := l.disk.SyncDir(l.folder.Path); err != nil {
			return nil, err
		}
		l.firstNamed = true
	}
	return segment.Create(l.folder, base)
}

// rollTo leaves syncing the old segment and writing its indexes to the next checkpoint.
func (l *Log) rollTo(created *segment.Segment) {
	l.syncer.newNames.Store(true)
	l.activate(created)
	l.markDirty(true)
}

func (l *Log) activate(s *segment.Segment) {
	l.jitterMs = rand.Int64()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setSegments(append(l.segments, s), l.tallies)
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
