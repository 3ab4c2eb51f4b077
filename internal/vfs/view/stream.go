package view

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
)

// Stream is a view that is read once, in order, and needs no sizes. It merges the
// records that are there at the open, and then follows. It is safe for concurrent use.
type Stream struct {
	spec Spec // its Parts grow under mu
	wake chan struct{}
	done chan struct{} // closed when it ends, to stop a Wait

	mu        sync.Mutex
	merger    merger
	parts     []*streamPart
	following bool // it is past the records that were there at the open
	caughtUp  bool // the last read found nothing, so that a wake is due for anything new
	ended     bool // there can be no more
	readAt    time.Time
	onWake    func() bool // see OnWake
}

// streamPart is one part of a stream.
type streamPart struct {
	partReader
	part Part
}

// OpenStream starts a stream.
func OpenStream(ctx context.Context, spec Spec, limits Limits) (*Stream, error) {
	s := &Stream{spec: spec, wake: make(chan struct{}, 1), done: make(chan struct{})}
	s.merger = newMerger(spec.Topics, limits, s.releaseIfIdle)
	if err := s.addParts(ctx); err != nil {
		s.Close()
		return nil, err
	}
	for _, f := range s.parts {
		s.merger.waiting = append(s.merger.waiting, &f.partReader)
	}
	return s, nil
}

func (s *Stream) releaseIfIdle() {
	if s.mu.TryLock() {
		defer s.mu.Unlock()
		if time.Since(s.readAt) >= idleTimeout {
			s.merger.releaseBuffers()
		}
	}
}

func (s *Stream) addParts(ctx context.Context) error {
	wake := s.wake
	if s.spec.EndAtOpen {
		wake = nil
	}
	s.spec.Parts = s.spec.withAdded()
	for _, part := range s.spec.Parts[len(s.parts):] {
		start, stable, err := part.Partition.Bounds(ctx)
		if err != nil {
			return err
		}
		f := &streamPart{part: part, partReader: partReader{
			rank: len(s.parts), topic: part.Topic, number: part.Number,
			next: max(part.From, start), end: min(part.To, stable),
			scan: scanExactly(part.Records(), wake),
		}}
		// Starting now keeps retention from taking the head before the first read.
		if f.next < f.end {
			if f.scanner, err = part.Records().Stream(ctx, f.next, wake); err != nil {
				return err
			}
		}
		s.parts = append(s.parts, f)
	}
	return nil
}

// Read returns what there is, up to len(p), and never waits for a writer. It returns
// 0 and io.EOF if there is nothing now. An error never comes beside bytes.
func (s *Stream) Read(ctx context.Context, p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended && len(s.merger.text) == 0 {
		return 0, io.EOF
	}
	if s.ended { // what was rendered is still given out, so that the stream ends between records
		return s.merger.give(p), nil
	}
	n, err := s.read(ctx, p)
	s.merger.countRead(n)
	s.caughtUp, s.readAt = isEOF(err), time.Now()
	s.merger.settle()
	switch {
	case s.caughtUp:
		s.merger.releaseText()
		if s.spec.EndAtOpen {
			s.end()
		}
	case err != nil && n == 0 && !s.spec.EndAtOpen && (errors.Is(err, fault.Closed) || s.spec.anyDeleted()):
		s.end()
		return 0, io.EOF
	}
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (s *Stream) read(ctx context.Context, p []byte) (n int, err error) {
	if !s.following {
		if n, err = s.merger.read(ctx, p); !isEOF(err) || s.spec.EndAtOpen {
			return n, err
		}
		s.following = true
	}
	if err := s.lookForMore(ctx); err != nil {
		return n, err
	}
	more, err := s.merger.read(ctx, p[n:])
	return n + more, err
}

// lookForMore makes the merger try again each part that had run out.
func (s *Stream) lookForMore(ctx context.Context) error {
	// A pending wake is dropped, since this read will see the records that caused it.
	select {
	case <-s.wake:
	default:
	}
	if err := s.addParts(ctx); err != nil {
		return err
	}
	s.merger.waiting = s.merger.waiting[:0]
	for _, f := range s.parts {
		f.end = f.part.To
		if !f.queued {
			s.merger.waiting = append(s.merger.waiting, &f.partReader)
		}
	}
	return nil
}

// Wait returns when a Read may have more. It returns io.EOF if none ever will: the
// stream has reached its end or was closed, a topic of it is deleted or its engine closed.
func (s *Stream) Wait(ctx context.Context) error {
	s.mu.Lock()
	caughtUp, ended := s.caughtUp, s.ended
	s.mu.Unlock()
	if ended || s.spec.anyDeleted() {
		return io.EOF
	}
	if !caughtUp {
		return nil
	}
	select {
	case <-s.wake:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.caughtUp = false
		return nil
	case <-s.done:
		return io.EOF
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Stream) end() {
	if s.ended {
		return
	}
	s.ended = true
	close(s.done)
	if s.onWake != nil {
		s.onWake()
	}
	for _, f := range s.parts {
		f.release()
	}
	s.merger.releaseText()
	s.merger.textClaim.Release()
}

// Close ends the stream, and any Wait with it. Reads go on to the end of a record.
func (s *Stream) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
}

// Unread is how much text the stream has rendered and not yet given out.
func (s *Stream) Unread() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.merger.text)
}

// savedStream is a stream in the takeover state. Each part starts at its first record that has not been rendered whole.
type savedStream struct {
	spec      Spec
	large     largeLine // the record that is being rendered in pieces, if largeLeft is above 0
	largeLeft int64
}

func (s *savedStream) fields(c savestate.Codec) {
	s.spec.fields(c)
	savestate.Int(c, &s.largeLeft)
	savestate.Int(c, &s.large.rank)
	savestate.Int(c, &s.large.offset)
	savestate.Int(c, &s.large.size)
}

// Save adds the stream's offsets to the record's fields, and saves it with the
// given text followed by all that is Unread.
func (s *Stream) Save(record *savestate.Record, fields *savestate.Encoder, text []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	large := s.merger.large
	saved := savedStream{spec: s.spec, large: large, largeLeft: large.pieces.Len()}
	saved.spec.Parts = make([]Part, len(s.parts))
	for i, p := range s.parts {
		part := p.part
		part.From = p.next
		if s.spec.EndAtOpen {
			part.To = p.end
		}
		if large.pieces != nil && large.rank == i {
			part.From = large.offset
		}
		saved.spec.Parts[i] = part
	}
	saved.fields(fields.Codec())
	record.Save(text, s.merger.text)
}

// RestoreStream goes on after all that a saved stream had rendered. spec gives the topics and the key.
func RestoreStream(ctx context.Context, spec Spec, limits Limits, fields *savestate.Decoder) (*Stream, error) {
	saved := savedStream{spec: spec}
	saved.fields(fields.Codec())
	spec = saved.spec
	if err := spec.findPartitions(nil); err != nil {
		return nil, err
	}
	// A stream that ends must not go on into partitions that were added since.
	spec.AllPartitions = spec.AllPartitions && !spec.EndAtOpen
	s, err := OpenStream(ctx, spec, limits)
	if err != nil {
		return nil, err
	}
	for i, part := range spec.Parts {
		// If retention has deleted the saved offset, OpenStream has skipped to the log's start.
		// Going back makes the next read fail, rather than miss records unnoticed.
		if p := s.parts[i]; p.next > part.From {
			p.release()
			p.next, p.end = part.From, max(p.end, min(part.From+1, part.To))
		}
	}
	if saved.largeLeft > 0 {
		if err := s.merger.resumeLarge(ctx, &s.parts[saved.large.rank].partReader, saved.large, saved.largeLeft); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}
