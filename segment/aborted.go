package segment

import (
	"context"
	"errors"
	"math"
	"sort"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// AddAborted notes an aborted transaction that reaches into the segment. No reader may have been shown its offsets yet.
func (s *Segment) AddAborted(txn batch.AbortedTxn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.aborted == nil {
		s.aborted = batch.Aborted{}
	}
	before := len(s.aborted[txn.ProducerID])
	s.aborted.Add(txn)
	s.abortedCount += len(s.aborted[txn.ProducerID]) - before
}

// Aborted returns those that reach into the offsets [from, to), by their first offsets.
func (s *Segment) Aborted(from, to int64) []batch.AbortedTxn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.aborted.Between(from, to)
}

// AbortedCount counts them all.
func (s *Segment) AbortedCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.abortedCount
}

// IsAborted reports whether one of the segment's batches holds aborted records.
func (s *Segment) IsAborted(b batch.Batch) bool {
	if !b.Transactional() || b.Control() {
		return false
	}
	if s.folder.Aborted != nil {
		return s.folder.Aborted(b)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.aborted.Hides(b)
}

// Hides reports whether readers never see a batch, which so has no text.
func (s *Segment) Hides(b batch.Batch) bool {
	return b.Control() || !s.folder.ReadUncommitted && s.IsAborted(b)
}

// abortedText says how much of the index of plain lines belongs to aborted batches. That index counts a batch when it
// is appended, before its fate is known. Readers subtract this, which takes reading only the aborted transactions.
type abortedText struct {
	measuring sync.Mutex // taken before the segment's mu, which guards the rest
	next      int64      // all batches below this offset have been looked at
	// ends has the offset after each aborted batch, and the text of all of them so far.
	ends []boundary
}

// before returns the aborted text below a batch's offset, as far as it has been measured.
func (t *abortedText) before(offset int64) int64 {
	if i := sort.Search(len(t.ends), func(i int) bool { return t.ends[i].offset > offset }); i > 0 {
		return t.ends[i-1].bytes
	}
	return 0
}

// measureAborted extends abortedText to an offset, below which no transaction may be open.
func (s *Segment) measureAborted(ctx context.Context, to int64) error {
	if s.AbortedCount() == 0 {
		return nil
	}
	t := &s.abortedText
	t.measuring.Lock()
	defer t.measuring.Unlock()
	for _, txn := range s.Aborted(t.next, to) {
		if err := s.measureAbortedIn(ctx, max(txn.First, t.next, s.base), min(txn.Last, to)); err != nil {
			return err
		}
	}
	t.next = max(t.next, to)
	return nil
}

// measureAbortedIn leaves a damaged batch its text, so that a reader gets there and meets the error.
func (s *Segment) measureAbortedIn(ctx context.Context, from, to int64) error {
	var records batch.Reader
	t := &s.abortedText
	for b, err := range s.Scan(from).All(ctx, to) {
		if errors.Is(err, fault.Damaged) {
			continue
		} else if err != nil {
			return err
		}
		// A batch that starts earlier has been counted by a call that ended inside it.
		if b.BaseOffset() >= from && s.IsAborted(b) {
			digest, err := records.Digest(b)
			if err != nil {
				return err
			}
			s.mu.Lock()
			t.ends = append(t.ends, boundary{offset: b.NextOffset(), bytes: t.before(math.MaxInt64) + digest.LineBytes})
			s.mu.Unlock()
		}
		t.next = b.NextOffset()
	}
	return nil
}

// AbortedLineBytes returns how much of the summary's LineBytes is aborted. No transaction in the segment may be open.
func (s *Segment) AbortedLineBytes(ctx context.Context) (int64, error) {
	err := s.measureAborted(ctx, s.end().offset)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.abortedText.before(math.MaxInt64), err
}

// shown takes the aborted text out of a boundary of the index of plain lines. It needs mu.
func (s *Segment) shown(m boundary) boundary {
	if !s.folder.ReadUncommitted {
		m.bytes -= s.abortedText.before(m.offset)
	}
	return m
}
