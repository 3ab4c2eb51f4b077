package state

import (
	"context"
	"errors"

	"topicfs/internal/base/fault"
	"topicfs/partition"
	"topicfs/segment"
)

// Reader adds up the changes in a state log. It serves one goroutine.
type Reader struct {
	tables *Tables
	replay replay
	// bytes is the size of all that follows the last snapshot, that included.
	bytes int64
}

// NewReader has read nothing.
func NewReader() Reader { return Reader{tables: NewTables()} }

// Tables fails if damage has cost a change.
func (l *Reader) Tables() (*Tables, error) { return l.tables, l.replay.loss() }

// ReadOn applies the changes that it has not seen. After fault.Stale, a new Reader must start again.
func (l *Reader) ReadOn(ctx context.Context, log *partition.Log) error {
	r := &l.replay
	start, end := log.Bounds()
	if r.next > 0 && r.next < start {
		return fault.Stale.Errorf("%s was compacted while it was being read", FolderName)
	}
	for r.next = max(r.next, start); r.next < end; {
		if err := l.readSegment(ctx, log.SegmentAt(r.next), end); err != nil {
			return err
		}
	}
	return nil
}

func (l *Reader) readSegment(ctx context.Context, s *segment.Segment, end int64) error {
	r := &l.replay
	scanner := s.Scan(r.next)
	for b, err := range scanner.All(ctx, end) {
		switch {
		case errors.Is(err, fault.Damaged):
			if !segment.IsDamage(err) { // the rest of the file is missing
				r.passDamage(s.Summary().Next, err)
				return nil
			}
			r.passDamage(scanner.Offset(), err)
		case err != nil:
			return err
		default:
			l.bytes += int64(len(b))
			if r.take(b) {
				err = l.tables.apply(b)
			}
			if err != nil {
				return err
			}
		}
	}
	r.next = max(r.next, min(s.Summary().Next, end))
	return nil
}
