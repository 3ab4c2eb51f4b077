package segment

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// CheckBrokerTail reports a last batch that is not whole. If the broker may be writing,
// it first gives the write time to end. The zeros of a preallocated file are no batch.
func (s *Segment) CheckBrokerTail(ctx context.Context, writing bool, problem func(error)) error {
	const longestWrite = time.Second
	end, excess := s.end(), s.ExcessBytes()
	if excess == 0 {
		return nil
	}
	scanner := s.scanAt(end, end.position+excess)
	defer scanner.Close()
	header, err := scanner.bytesAt(end.position, batch.HeaderBytes, end.position+excess)
	if err != nil || allZeros(header) {
		return ignoreCorrupt(err)
	}
	for waited := time.Duration(0); writing && waited < longestWrite; waited += longestWrite / 20 {
		if err := cmp.Or(s.CatchUp(StillOpen, 0), ctx.Err()); err != nil || s.end() != end {
			return err
		}
		time.Sleep(longestWrite / 20)
	}
	problem(fault.Damaged.Errorf("%s ends in a torn batch at position %d, where offset %d would be", s.Path(), end.position, end.offset).
		Remedy("this is expected after a crash, and the broker cuts it off when it starts; after a copy, copy the file again"))
	return nil
}

func allZeros(data []byte) bool { return len(bytes.TrimLeft(data, "\x00")) == 0 }

// brokerIndexes is the entries of a broker's two indexes that have not been matched to a batch yet.
type brokerIndexes struct {
	segment        *Segment
	offsets, times []byte
	runStarted     bool // a batch began at the position that the first offset entry names
}

func (s *Segment) checkBroker(ctx context.Context, checker Checker) (bool, error) {
	read := func(ext string) ([]byte, error) {
		s.flushMu.Lock()
		defer s.flushMu.Unlock()
		content, err := disk.ReadFile(s.folder.Pool.disk, s.path(ext))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil // Kafka makes it again, and topicfs does without
		}
		return content, err
	}
	offsets, offsetsErr := read(indexExt)
	times, timesErr := read(timeIndexExt)
	if err := cmp.Or(offsetsErr, timesErr); err != nil {
		return false, err
	}
	unmatched := &brokerIndexes{segment: s, offsets: offsets, times: times}
	valid, err := s.checkBatches(ctx, checker, unmatched.match)
	if err == nil && valid {
		unmatched.report(checker.Problem)
	}
	return valid, err
}

func (c *brokerIndexes) match(b batch.Batch, position int64) {
	last := b.NextOffset() - 1
	if len(c.offsets) >= offsetEntryBytes {
		entry := c.segment.decodeEntry(c.offsets)
		c.runStarted = c.runStarted || entry.position == position
		if c.runStarted && entry.last == last {
			c.offsets, c.runStarted = c.offsets[offsetEntryBytes:], false
		}
	}
	if len(c.times) >= timeEntryBytes {
		entry := c.segment.decodeTimeEntry(c.times)
		if entry.last >= b.BaseOffset() && entry.last <= last && entry.timestamp == b.MaxTimestamp() {
			c.times = c.times[timeEntryBytes:]
		}
	}
}

// report passes over padding, and over entries for what a live broker wrote meanwhile.
func (c *brokerIndexes) report(problem func(error)) {
	s := c.segment
	end := s.end().offset
	mismatch := func(ext string) {
		problem(fault.Damaged.Errorf("%s has an entry that matches no batch", s.pathWith(ext, "")).
			Remedy("with the broker stopped, delete the segment's .index and .timeindex, and it makes them again"))
	}
	growing := s.ExcessBytes() > 0
	if !allZeros(c.offsets) && (len(c.offsets) < offsetEntryBytes || !growing || s.decodeEntry(c.offsets).last < end) {
		mismatch(indexExt)
	}
	if !allZeros(c.times) && (len(c.times) < timeEntryBytes || !growing || s.decodeTimeEntry(c.times).last < end) {
		mismatch(timeIndexExt)
	}
}
