package segment

import (
	"context"
	"encoding/binary"
	"errors"

	"topicfs/internal/base/batch"
)

// indexEntry is an entry of the offset index: a batch's last offset and position.
type indexEntry struct{ last, position int64 }

func (s *Segment) decodeEntry(entry []byte) indexEntry {
	return indexEntry{
		last:     s.base + int64(binary.BigEndian.Uint32(entry)),
		position: int64(binary.BigEndian.Uint32(entry[4:])),
	}
}

// timeEntry is an entry of the time index: the largest timestamp so far, and the last offset of its batch.
type timeEntry struct{ timestamp, last int64 }

func (s *Segment) decodeTimeEntry(entry []byte) timeEntry {
	return timeEntry{int64(binary.BigEndian.Uint64(entry)), s.base + int64(binary.BigEndian.Uint32(entry[8:]))}
}

// readIndex runs read, under mu, on one of the segment's own indexes. If the index's
// file is bad, it rebuilds the indexes first.
func (s *Segment) readIndex(t *index, read func()) error {
	err := s.tryReadIndex(t, read)
	if errors.Is(err, errBadIndex) {
		if s.findArchived() {
			return errArchived
		}
		if err = s.rebuild(t, err); err == nil {
			err = s.tryReadIndex(t, read)
		}
	}
	return err
}

// tryReadIndex is for the indexes that go with the .log file.
func (s *Segment) tryReadIndex(t *index, read func()) error {
	if s.IsArchived() {
		return errArchived
	}
	return s.tryRead(t, read)
}

func (s *Segment) tryRead(t *index, read func()) error {
	s.mu.Lock()
	defer s.unlockUsed()
	if s.closed != nil {
		return s.closed
	}
	if !t.loaded() {
		if err := s.findRenamed(); err != nil {
			return err
		}
		if err := t.load(s.folder.Pool.disk, s.indexPath(t)); err != nil {
			return err
		}
	}
	err := catchSIGBUS(read)
	if err != nil {
		t.unmap()
	}
	return err
}

// entryBefore returns the offset index's last entry before passed turns true. Its position is 0 if there is none.
func (s *Segment) entryBefore(passed func(indexEntry) bool) (found indexEntry, err error) {
	err = s.readIndex(&s.content.offsets, func() {
		before, _ := s.content.offsets.bisect(offsetEntryBytes, func(entry []byte) bool { return passed(s.decodeEntry(entry)) })
		if before != nil {
			found = s.decodeEntry(before)
		}
	})
	return found, err
}

// entryAtOrBefore returns the last index entry that does not pass offset. The segment's start needs no index.
func (s *Segment) entryAtOrBefore(offset int64) (indexEntry, error) {
	if offset <= s.base {
		return indexEntry{}, nil
	}
	return s.entryBefore(func(entry indexEntry) bool { return entry.last > offset })
}

// OffsetForTime returns the offset of the first record in [from, to) whose
// timestamp is at or after the given one. Kafka's own seek stops at hidden records too.
func (s *Segment) OffsetForTime(ctx context.Context, from, to, timestamp int64, evenHidden bool) (offset int64, found bool, err error) {
	summary := s.Summary()
	if summary.MaxTimestamp < timestamp || summary.Next <= from || summary.Base >= to {
		return 0, false, nil
	}
	earliest, err := s.offsetBefore(timestamp)
	if errors.Is(err, errArchived) {
		earliest, err = s.archivedOffsetBefore(ctx, from, timestamp)
	}
	if err != nil {
		return 0, false, err
	}
	return s.scanForTime(ctx, max(from, earliest), to, timestamp, evenHidden)
}

// offsetBefore returns an offset below which no record is stamped at or after a time.
//
// The time index gains an entry wherever the offset index does, if the maximum
// has risen. So all is too early up to the offset entry before the first time
// entry that is late enough, however long the maximum had stood still.
func (s *Segment) offsetBefore(timestamp int64) (int64, error) {
	late := s.end().offset - 1
	err := s.readIndex(&s.content.times, func() {
		_, after := s.content.times.bisect(timeEntryBytes, func(entry []byte) bool {
			return s.decodeTimeEntry(entry).timestamp >= timestamp
		})
		if after != nil {
			late = s.decodeTimeEntry(after).last
		}
	})
	if err != nil {
		return 0, err
	}
	early, err := s.entryAtOrBefore(late - 1)
	if err != nil || early.position == 0 {
		return s.base, err
	}
	return early.last + 1, nil
}

func (s *Segment) scanForTime(ctx context.Context, from, to, timestamp int64, evenHidden bool) (int64, bool, error) {
	var records batch.Reader
	var rec batch.Record
	for b, err := range s.Scan(from).All(ctx, to) {
		if err != nil {
			return 0, false, err
		}
		if b.MaxTimestamp() < timestamp || !evenHidden && s.Hides(b) {
			continue
		}
		for records.Reset(b); records.Next(&rec) && rec.Offset < to; {
			if rec.Offset >= from && rec.Timestamp >= timestamp {
				return rec.Offset, true, nil
			}
		}
		if err := records.Err(); err != nil {
			return 0, false, s.locate(err)
		}
	}
	return 0, false, nil
}
