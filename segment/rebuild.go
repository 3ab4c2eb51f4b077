package segment

import (
	"errors"
	"math"

	"topicfs/internal/base/fault"
)

// CheckIndexes verifies the indexes, and rebuilds them if one is missing or bad.
func (s *Segment) CheckIndexes() error {
	for _, t := range s.indexes() {
		if err := s.readIndex(t, func() {}); err != nil {
			return err
		}
	}
	// An index without entries has nothing to verify, but Kafka's tools want its file.
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	_, err := s.flush(true)
	return err
}

// rebuild makes all the indexes again from the log, because bad could not be loaded.
func (s *Segment) rebuild(bad *index, cause error) error {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	// Another reader may have come first.
	if err := s.tryReadIndex(bad, func() {}); !errors.Is(err, errBadIndex) {
		return err
	}

	fresh, err := s.deriveLike(s.Summary())
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.content.unmap()
	s.content = fresh
	s.mu.Unlock()
	if s.mode.readOnly {
		return nil
	}
	s.folder.Warn(fault.Damaged.Errorf("rebuilt the segment's indexes from its log: %w", cause))
	if _, err := s.flush(true); err != nil {
		s.folder.Warn(err) // they serve from memory meanwhile
	}
	if s.folder.Rebuilt != nil {
		s.folder.Rebuilt()
	}
	return nil
}

// deriveLike reads the whole log, and fails unless that is as a summary says.
func (s *Segment) deriveLike(known Summary) (content, error) {
	fresh, err := s.derive(known, 0)
	if missing := known.LineBytes - fresh.end.bytes; err == nil && missing != 0 {
		// Damage hides some text. Count the same bytes for it, so that positions in open files do not move.
		fresh, err = s.derive(known, missing)
	}
	if err != nil {
		return fresh, err
	}
	if s.mode.gaps { // compaction may have left a hole at the end
		fresh.end.offset = max(fresh.end.offset, known.Next)
	}
	if got := fresh.summary(); got.Next != known.Next || got.LineBytes != known.LineBytes {
		return fresh, fault.Damaged.Errorf("%s no longer holds what it did, offsets %d-%d", s.Path(), known.Base, known.Next-1).
			Remedy("%s", s.mode.remedy)
	}
	fresh.indexTime()
	// Retention must still know the timestamps of what is damaged.
	fresh.maxTimestamp = max(fresh.maxTimestamp, known.MaxTimestamp)
	fresh.indexedTimestamp = fresh.maxTimestamp
	return fresh, nil
}

// derive reads the whole log. Each damaged stretch counts as one byte of text, and
// the first as extraBytes more.
func (s *Segment) derive(known Summary, extraBytes int64) (content, error) {
	fresh := contentOf(Empty(s.base, s.generation), s.mode)
	err := s.scanInto(&fresh, known.Bytes, math.MaxInt64, nil, func(*Scanner, *damage) (int64, error) {
		lineBytes := max(1+extraBytes, 0)
		extraBytes = 0
		return lineBytes, nil
	})
	return fresh, err
}
