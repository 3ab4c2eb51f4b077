package partition

import (
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Cleanable returns the offset below which retention, compaction and packing may work: no transaction there is open,
// and the archive, if there is one, has it all.
func (l *Log) Cleanable() int64 {
	if l.opts.ArchivedTo == nil {
		return l.stable.Load()
	}
	return min(l.stable.Load(), l.opts.ArchivedTo())
}

// Evict unlinks the files of some closed segments, which the archive must hold. They stay in the log, and are read from there.
func (l *Log) Evict(segments []*segment.Segment) error {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.WriteError(); err != nil {
		return err
	}
	closedEnd := min(l.segmentsFrom(0).last.segment.Base(), l.Cleanable())
	// After this, a start need read none of them, and so works while the store is away.
	if err := l.checkpoint(); err != nil {
		return err
	}
	for _, s := range segments {
		if l.SegmentAt(s.Base()) != s || s.Summary().Next > closedEnd {
			return fault.Stale.Errorf("%s is no closed segment that the archive has", s.Path())
		}
		if err := s.Evict(); err != nil {
			return err
		}
	}
	return nil
}

// finishEviction is for a listed segment without a .log file. A crash may have left its indexes.
func (l *Log) finishEviction(s *segment.Segment, found *listing) {
	if found.indexes[s.Base()] == 0 {
		s.UseArchive()
	} else if err := s.Evict(); err != nil {
		l.opts.Warn(err)
	}
}

// LocalTotals is Totals for the segments that are on the disk.
func (l *Log) LocalTotals() (sum Totals) {
	for _, s := range l.segmentsFrom(0).segments {
		if !s.IsArchived() {
			sum.Segments, sum.Bytes = sum.Segments+1, sum.Bytes+s.Summary().Bytes
		}
	}
	return sum
}

// LocalStart is the offset from which on all segments are on the disk.
func (l *Log) LocalStart() (start int64) {
	for _, s := range l.segmentsFrom(0).segments {
		if s.IsArchived() {
			start = s.Summary().Next
		}
	}
	return start
}

// errArchivedUnlisted keeps a log that has lost its manifest from beginning with its files. The archive would take the segments before those for deleted.
func errArchivedUnlisted(cause string) error {
	return fault.Damaged.Errorf("%s, and only it lists the segments that have left the disk", cause).Remedy("run topicfs restore into a new folder")
}
