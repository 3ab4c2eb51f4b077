package spool

import (
	"context"
	"errors"
	"io"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
)

// errNoRoom stops a fill at the cache's limit. What was stored before it stands.
var errNoRoom = errors.New("the cache is full")

// filler copies batches from a feed into a spool, leaving no offset uncovered.
type filler struct {
	spool     *spool
	requester *Range // whose reserved room is used first
	set       batch.Set
	next      int64   // the first offset that neither the spool nor set covers
	logSize   logSize // as it will be once set is stored
	reader    batch.Reader
	builder   batch.Builder
	lines     []byte // rendering a batch is the quickest way to measure it
}

// fill extends the spool to cover the offsets below target.
func (s *spool) fill(ctx context.Context, target int64, requester *Range) error {
	if s.end() >= target {
		return nil
	}
	if err := s.filling.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.filling.Release(1)
	// Bytes that found no room last time are not fetched again until there is room for them.
	if !s.hasRoom(s.refused, requester) {
		return errNoRoom
	}
	f := &filler{spool: s, requester: requester, next: s.end()}
	if s.logSize != nil {
		f.logSize = *s.logSize
	}
	feed := s.origin.Feed(f.next)
	defer feed.Close()
	for f.next < target {
		b, visible, err := feed.NextStored(ctx, target)
		if errors.Is(err, io.EOF) {
			f.coverUpTo(target)
			break
		}
		if err == nil {
			err = f.add(b, visible)
		}
		if err != nil {
			return err
		}
	}
	return f.store()
}

func (f *filler) add(b batch.Batch, visible bool) error {
	if f.logSize.bytes >= 0 && b.BaseOffset() >= f.logSize.end {
		f.logSize = logSize{bytes: f.logSize.bytes + int64(len(b)), end: b.NextOffset()}
	}
	var err error
	switch {
	case !visible:
		f.coverUpTo(b.NextOffset())
	case b.BaseOffset() < f.next:
		err = f.addTail(b)
	default:
		f.coverUpTo(b.BaseOffset())
		err = f.addWhole(b)
	}
	if err != nil || int64(len(f.set.Data)) < min(f.spool.segmentBytes/followedShare, 256<<10) {
		return err
	}
	return f.store()
}

func (f *filler) addWhole(b batch.Batch) error {
	digest := batch.Digest{MinTimestamp: batch.NoTimestamp} // nobody asks a spool for spans
	f.reader.Reset(b)
	if f.reader.UnreadBytes() <= budget.Uncharged {
		f.lines = f.reader.AppendLines(f.lines[:0]) // the quickest way to count them
		digest.LineBytes = int64(len(f.lines))
	}
	for rec := new(batch.Record); f.reader.Next(rec); {
		digest.Add(rec)
	}
	f.extend(&batch.Set{Data: b, Digests: []batch.Digest{digest}}, b.NextOffset())
	if b.Transactional() { // the spool gets no markers, so its log would hold the records back for good
		batch.Batch(f.set.Data[len(f.set.Data)-len(b):]).LeaveTransaction()
	}

	return f.reader.Err()
}

// addTail adds the records from next on, of a batch that starts before it.
func (f *filler) addTail(b batch.Batch) error {
	f.builder.Reset(batch.ShapeFor("", batch.MaxBytes, batch.MaxBytes), f.next)
	var rec batch.Record
	for f.reader.Reset(b); f.reader.Next(&rec); {
		if rec.Offset >= f.next {
			f.builder.SkipTo(rec.Offset)
			f.builder.Add(&rec)
		}
	}
	f.builder.SkipTo(b.NextOffset())
	f.extend(f.builder.Finish(), b.NextOffset())
	return f.reader.Err()
}

// coverUpTo adds empty batches for offsets that hold no visible record.
func (f *filler) coverUpTo(offset int64) {
	for f.next < offset {
		to := min(offset, f.next+math.MaxInt32)
		f.builder.Reset(batch.Shape{}, f.next)
		f.builder.SkipTo(to)
		f.extend(f.builder.Finish(), to)
	}
}

func (f *filler) extend(more *batch.Set, next int64) {
	f.set.Data = append(f.set.Data, more.Data...)
	f.set.Digests = append(f.set.Digests, more.Digests...)
	f.next = next
}

func (f *filler) store() error {
	s, bytes := f.spool, int64(len(f.set.Data))
	if bytes == 0 {
		return nil
	}
	if !s.charge(bytes, f.requester) {
		s.refused = bytes
		return errNoRoom
	}
	s.refused = 0
	if _, _, err := s.log.Append(&f.set); err != nil {
		s.outdated.Store(true)
		if errors.Is(err, fault.Stale) || errors.Is(err, fault.Closed) {
			return err
		}
		return errUnusable(s.origin, err)
	}
	if s.logSize != nil {
		*s.logSize = f.logSize
	}
	f.set = batch.Set{Data: f.set.Data[:0], Digests: f.set.Digests[:0]}
	return nil
}

// charge counts bytes as the spool's, if they fit. It first uses the room that the requester has reserved.
func (s *spool) charge(bytes int64, requester *Range) bool {
	c := s.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.dropped != nil { // the append that follows says why
		return true
	}
	fromReserved := min(bytes, requester.reserved)
	if !c.makeRoom(bytes-fromReserved, requester.followed.Load()) {
		return false
	}
	c.used += bytes - fromReserved
	requester.reserved -= fromReserved
	s.bytes += bytes
	return true
}

func (s *spool) hasRoom(bytes int64, requester *Range) bool {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	return s.cache.makeRoom(bytes-requester.reserved, requester.followed.Load())
}
