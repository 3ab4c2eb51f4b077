package segment

import (
	"bytes"
	"errors"
	"io/fs"

	"topicfs/internal/batch"
	"topicfs/internal/disk"
	"topicfs/internal/fault"
)

// indexClaims is the entries of a broker's two indexes that no batch has borne out yet.
type indexClaims struct {
	segment        *Segment
	offsets, times []byte
	runStarted     bool // a batch began at the position that the first offset entry names
}

func (s *Segment) readClaims() (*indexClaims, error) {
	read := func(ext string) ([]byte, error) {
		s.flushMu.Lock()
		defer s.flushMu.Unlock()
		content, err := disk.ReadFile(s.folder.Pool.disk, s.path(ext))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil // Kafka makes it again, and topicfs does without
		}
		return content, err
	}
	offsets, err := read(indexExt)
	if err != nil {
		return nil, err
	}
	times, err := read(timeIndexExt)
	return &indexClaims{segment: s, offsets: offsets, times: times}, err
}

func (c *indexClaims) meet(b batch.Batch, position int64) {
	last := b.NextOffset() - 1
	if len(c.offsets) >= offsetEntryBytes {
		entry := c.segment.decodeEntry(c.offsets)
		if c.runStarted = c.runStarted || entry.position == position; c.runStarted && entry.last == last {
			c.offsets, c.runStarted = c.offsets[offsetEntryBytes:], false
		}
	}
	if len(c.times) >= timeEntryBytes {
		timestamp, offset := c.segment.decodeTimeEntry(c.times)
		if offset >= b.BaseOffset() && offset <= last && timestamp == b.MaxTimestamp() {
			c.times = c.times[timeEntryBytes:]
		}
	}
}

// report passes over padding, and over entries for what a live broker wrote meanwhile.
func (c *indexClaims) report(problem func(error)) {
	s := c.segment
	padding := func(rest []byte) bool { return len(bytes.TrimLeft(rest, "\x00")) == 0 }
	end := s.end().offset
	mismatch := func(ext string) {
		problem(fault.Damaged.Errorf("%s has an entry that matches no batch", s.pathWith(ext, "")).
			Remedy("with the broker stopped, delete the segment's .index and .timeindex, and it makes them again"))
	}
	growing := s.ExcessBytes() > 0
	if !padding(c.offsets) && (len(c.offsets) < offsetEntryBytes || !growing || s.decodeEntry(c.offsets).last < end) {
		mismatch(indexExt)
	}
	if !padding(c.times) {
		if len(c.times) < timeEntryBytes {
			mismatch(timeIndexExt)
		} else if _, offset := s.decodeTimeEntry(c.times); !growing || offset < end {
			mismatch(timeIndexExt)
		}
	}
}
