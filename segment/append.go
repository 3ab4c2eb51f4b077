package segment

import (
	"errors"
	"fmt"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// ErrTailUnknown says that a write failed and could not be undone, so that the
// file may hold bytes past its end and must be recovered before it takes more.
var ErrTailUnknown = errors.New("the failed write could not be undone")

// Limits says when a segment is full.
type Limits struct {
	Bytes, IndexBytes int64
	// AgeMs bounds how far a batch's timestamp may lie after the first batch's.
	AgeMs int64
}

// Fit returns the leading batches of set that the segment has room for. An empty
// segment takes one batch whatever its size, so that rolling always helps.
func (s *Segment) Fit(set batch.Set, limits Limits) batch.Set {
	interval := s.folder.IndexInterval()
	s.mu.Lock()
	c := &s.content
	end, first, unindexed := c.end, c.firstTimestamp, c.unindexedBytes
	// The time index keeps a slot for its closing entry.
	slots := min(limits.IndexBytes/offsetEntryBytes-int64(c.offsets.count(offsetEntryBytes)),
		limits.IndexBytes/timeEntryBytes-int64(c.times.count(timeEntryBytes))-1)
	s.mu.Unlock()

	size, count := 0, 0
	for ; size < len(set.Data); count++ {
		b := batch.Batch(set.Data[size:])
		if first == batch.NoTimestamp {
			first = b.MaxTimestamp()
		}
		full := end.position+int64(b.Size()) > limits.Bytes || slots <= 0 ||
			b.MaxTimestamp()-first > limits.AgeMs || end.offset+b.Span()-1-s.base > math.MaxInt32
		if full && end.position > 0 {
			break
		}
		if unindexed > interval {
			slots, unindexed = slots-1, 0
		}
		unindexed += int64(b.Size())
		end.position += int64(b.Size())
		end.offset += b.Span()
		size += b.Size()
	}
	return batch.Set{Data: set.Data[:size], Digests: set.Digests[:min(count, len(set.Digests))]}
}

// Append is Write and then Publish.
func (s *Segment) Append(set batch.Set) (next int64, records int, err error) {
	if next, records, err = s.Write(set); err == nil {
		s.Publish(set)
	}
	return next, records, err
}

// Write gives the batches the segment's next offsets and writes them to the page cache, all or none.
// It returns the offset after them, and their number of records. They lie past the segment's end,
// unseen by its readers, until Publish or CutBack. The caller keeps other writers out until then.
func (s *Segment) Write(set batch.Set) (next int64, records int, err error) {
	end := s.end()
	next = end.offset
	for rest := batch.Batch(set.Data); len(rest) > 0; rest = rest[rest.Size():] {
		rest.SetBaseOffset(next)
		next += rest.Span()
		records += rest.Count()
	}
	if err := s.withFile(func(file disk.File) error { return writeWhole(file, set.Data, end.position) }); err != nil {
		return end.offset, 0, err
	}
	return next, records, nil
}

// Publish moves the segment's end over the batches that Write was given.
func (s *Segment) Publish(set batch.Set) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	interval, digests := s.folder.IndexInterval(), set.AllDigests()
	s.mu.Lock()
	defer s.mu.Unlock()
	rest, from := batch.Batch(set.Data), s.content.end
	var t traits
	for _, digest := range digests {
		s.content.add(rest[:rest.Size()], digest, interval)
		t, rest = t.with(traitsOf(rest)), rest[rest.Size():]
	}
	s.checked.add(stretch{from, s.content.end}, t)
}

// CutBack durably undoes a Write, or fails with ErrTailUnknown.
func (s *Segment) CutBack() error {
	if err := s.withFile(func(file disk.File) error { return truncateSynced(file, s.end().position) }); err != nil {
		return fmt.Errorf("%w: %w", ErrTailUnknown, err)
	}
	return nil
}

// writeWhole undoes a failed write durably. Otherwise a power cut could bring back
// records that were refused, or mix them with those written in their place.
func writeWhole(file disk.File, data []byte, position int64) error {
	_, err := file.WriteAt(data, position)
	if err == nil {
		return nil
	}
	if undoErr := truncateSynced(file, position); undoErr != nil {
		return fmt.Errorf("%w, and %w: %w", err, ErrTailUnknown, undoErr)
	}
	return err
}

func truncateSynced(file disk.File, size int64) error {
	if err := file.Truncate(size); err != nil {
		return err
	}
	return file.Sync()
}
