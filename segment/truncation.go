package segment

import (
	"context"
	"errors"
	"io"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// A broker truncates a file in place and then appends again, so the file's size cannot show a truncation.
// A segment therefore remembers the last batch that it saw. While that lies where it did, so does all before it.

func (s *Segment) lastBatch() batchID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.content.last
}

// ErrTruncated is the error for a reader of a file that the broker has truncated.
func (s *Segment) ErrTruncated() error {
	return fault.Stale.Errorf("the broker has truncated %s", s.Path()).Remedy("open the file again")
}

// isIn reports whether the batch still lies in its place. The zero value always does.
func (id batchID) isIn(file disk.File) (bool, error) {
	if id == (batchID{}) {
		return true, nil
	}
	header := make(batch.Batch, batch.HeaderBytes)
	if _, err := file.ReadAt(header, id.position); errors.Is(err, io.EOF) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return identify(header, id.position) == id, nil
}

// readUntruncated reads a broker's file, and fails with fault.Stale if the bytes may
// not be those that the segment describes.
func (s *Segment) readUntruncated(p []byte, position int64) (n int, err error) {
	last, intact := s.lastBatch(), true
	err = s.withFile(func(file disk.File) (err error) {
		if n, err = file.ReadAt(p, position); err == nil || errors.Is(err, io.EOF) {
			intact, err = last.isIn(file)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	if !intact {
		return 0, s.ErrTruncated()
	}
	return n, nil
}

// CheckKeptIn fails with fault.Stale if now, the broker's segment that covers this one's
// last batch, holds another batch there. The cleaner may drop a batch or thin it out, but
// keeps its end and leader epoch; what is written after a truncation has a later epoch.
func (s *Segment) CheckKeptIn(now *Segment) error {
	last := s.lastBatch()
	if last == (batchID{}) {
		return nil
	}
	if now == s {
		_, err := s.readUntruncated(nil, 0)
		return err
	}
	scanner := now.Scan(max(last.next-1, now.base))
	defer scanner.Close()
	b, err := scanner.Next(context.Background(), math.MaxInt64)
	switch {
	case errors.Is(err, io.EOF), IsDamage(err):
		return nil
	case err != nil:
		return err
	case b.BaseOffset() < last.next && (b.NextOffset() != last.next || b.LeaderEpoch() != last.leaderEpoch):
		return now.ErrTruncated()
	}
	return nil
}
