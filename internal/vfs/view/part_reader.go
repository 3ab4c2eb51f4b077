package view

import (
	"bytes"
	"context"
	"io"
	"math"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// partReader yields one partition's records in [next, end). It can give up its buffers
// at any time and still knows its place.
type partReader struct {
	rank      int // its place among the parts, which breaks ties
	topic     int // its place among the view's topics
	number    int
	next, end int64
	timestamp int64 // of the record that load last found
	queued    bool  // it is among a merger's ready readers
	scan      scanFunc

	scanner source.Scanner
	*decoder

	parkBytes int // the most that park copies
	// What a merger has charged for the reader in all, and how much of that is for its batch.
	chargedTo             *memory
	charged, chargedBatch int
	newBatch              bool // it has read another batch since that charge
}

// scanFunc opens a scanner at an offset.
type scanFunc func(ctx context.Context, from int64) (source.Scanner, error)

func scanRange(r source.Range) scanFunc {
	return func(_ context.Context, from int64) (source.Scanner, error) { return r.Scan(from), nil }
}

// scanExactly streams from an offset, and fails rather than start later than that.
func scanExactly(p source.Reader, wake chan<- struct{}) scanFunc {
	return func(ctx context.Context, from int64) (source.Scanner, error) {
		scanner, err := p.Stream(ctx, from, wake)
		if err != nil {
			return nil, err
		}
		start, _, err := p.Bounds(ctx)
		if err == nil && start > from {
			err = fault.Stale.Errorf("the offsets %d-%d were deleted before they were read", from, start-1).
				Remedy("open the file again, to start at the new head")
		}
		if err != nil {
			scanner.Close()
			return nil, err
		}
		return scanner, nil
	}
}

// decoder is a batch being read, or else the copies of a parked reader.
type decoder struct {
	batch  batch.Batch
	reader batch.Reader
	rec    batch.Record
	unread int  // records after rec
	loaded bool // rec is the reader's next record

	copies    []byte // the records after rec
	copyBytes int    // the size of all the copies, those already read too
}

// windowBytes is the most that a scanner of a file reads ahead.
const windowBytes = 256 << 10

var decoderPool = sync.Pool{New: func() any { return new(decoder) }}

// isEOF reports whether err only says that there are no more records so far.
func isEOF(err error) bool {
	return err == io.EOF //nolint:errorlint // damage may wrap io.EOF, and is not the end
}

// load puts the next record in rec, or returns io.EOF if there is none so far.
// After any other error, the next call fails again rather than skip the records.
func (s *partReader) load(ctx context.Context) error {
	for s.decoder == nil || !s.loaded {
		if s.decoder != nil && s.step() {
			break
		}
		if err := s.nextBatch(ctx); err != nil {
			return err
		}
	}
	if s.rec.Offset >= s.end {
		s.next = s.end
		s.release()
		return io.EOF
	}
	s.timestamp = s.rec.Timestamp
	return nil
}

// step moves to the batch's first record at or after next, and reports whether it has one.
func (s *partReader) step() bool {
	d := s.decoder
	for len(d.copies) > 0 {
		d.copies = batch.NextCopy(d.copies, &d.rec)
		if d.rec.Offset >= s.next {
			d.loaded = true
			return true
		}
	}
	for d.unread > 0 && d.reader.Next(&d.rec) {
		d.unread--
		if d.rec.Offset >= s.next {
			d.loaded = true
			return true
		}
	}
	d.loaded = false
	return false
}

// take passes the loaded record, and loads the next one if the batch has it.
func (s *partReader) take() bool {
	s.next = s.rec.Offset + 1
	return s.step()
}

func (s *partReader) nextBatch(ctx context.Context) (err error) {
	if s.parked() {
		s.dropDecoder()
	}
	if s.decoder != nil && s.reader.Err() != nil {
		err = s.reader.Err()
		s.release()
		return err
	}
	if s.next >= s.end {
		s.release()
		return io.EOF
	}
	if s.scanner == nil {
		if s.scanner, err = s.scan(ctx, s.next); err != nil {
			s.scanner = nil
			return err
		}
	}
	if d := s.decoder; d != nil { // the next batch may need this one's memory
		d.batch, d.rec = nil, batch.Record{}
		d.reader.Release(math.MaxInt)
	}
	b, err := s.scanner.Next(ctx, s.end)
	if err != nil {
		// Otherwise a follower of a rare key would stand at its last record, until retention overtook it.
		if filter, ok := s.scanner.(*filterScanner); ok && isEOF(err) {
			s.next = max(s.next, min(filter.next, s.end))
		}
		s.dropDecoder()
		return err
	}
	if s.decoder == nil {
		s.decoder = decoderPool.Get().(*decoder)
	}
	s.batch, s.unread, s.loaded, s.newBatch = b, b.Count(), false, true
	s.reader.Reset(b)
	return nil
}

// release gives up the reader's buffers.
func (s *partReader) release() {
	s.dropDecoder()
	if s.scanner != nil {
		s.scanner.Close()
		s.scanner = nil
	}
}

func (s *partReader) dropDecoder() {
	if s.chargedTo != nil {
		s.chargedTo.refund(s)
	}
	if d := s.decoder; d != nil && !s.parked() {
		d.batch, d.rec = nil, batch.Record{}
		d.reader.Release(2 * windowBytes)
		decoderPool.Put(d)
	}
	s.decoder = nil
}

func (s *partReader) parked() bool { return s.decoder != nil && s.copyBytes > 0 }

// park follows a load. It swaps the reader's buffers for copies of its next records, as many as fit.
func (s *partReader) park(ctx context.Context) {
	scratch := spillPool.Get().(*[]byte)
	defer spillPool.Put(scratch)
	copies, next, timestamp := (*scratch)[:0], s.next, s.timestamp
	for len(copies)+batch.CopyBytes(&s.rec) <= s.parkBytes {
		copies = batch.AppendCopy(copies, &s.rec)
		s.take()
		// Any error is met again by the load that follows the copies.
		if s.load(ctx) != nil {
			break
		}
	}
	s.release()
	*scratch, s.next, s.timestamp = copies, next, timestamp
	if len(copies) > 0 {
		s.decoder = &decoder{copies: bytes.Clone(copies), copyBytes: len(copies)}
	}
}

// heldBytes is the size of the reader's batch or copies, and of what its scanner has fetched beyond that.
func (s *partReader) heldBytes() (size, fetched int) {
	switch {
	case s.decoder == nil:
		return 0, 0
	case s.parked():
		return s.copyBytes, 0
	}
	return max(len(s.batch), windowBytes) + s.reader.BufferBytes(), fetchedBytes(s.scanner)
}

// fetchedBytes is what a scanner holds beside the batch that it has given out, as a cluster's does.
func fetchedBytes(scanner batch.Scanner) int {
	if fetcher, ok := scanner.(interface{ FetchedBytes() int }); ok {
		return fetcher.FetchedBytes()
	}
	return 0
}

// holdsLargeBatch reports whether the reader keeps memory for which others may have to wait.
func (s *partReader) holdsLargeBatch() bool {
	if w, ok := s.scanner.(*filterScanner); ok && isLarge(w.rest, &w.records) {
		return s.decoder != nil
	}
	return s.decoder != nil && isLarge(s.batch, &s.reader)
}

func isLarge(b batch.Batch, records *batch.Reader) bool {
	return len(b) > budget.Uncharged || records.Shares()
}

// maxLineBytes is the most that the rest of the batch takes as plain lines.
func (s *partReader) maxLineBytes() int { return len(s.rec.Value) + len("\n") + s.reader.UnreadBytes() }

// precedes reports whether a record of s with this timestamp comes before rival's next.
func (s *partReader) precedes(timestamp int64, rival *partReader) bool {
	return rival == nil || timestamp < rival.timestamp || (timestamp == rival.timestamp && s.rank < rival.rank)
}

// queue is a heap of readers by their next records.
type queue []*partReader

func (q *queue) Len() int           { return len(*q) }
func (q *queue) Less(i, j int) bool { return (*q)[i].precedes((*q)[i].timestamp, (*q)[j]) }
func (q *queue) Swap(i, j int)      { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *queue) Push(s any)         { *q = append(*q, s.(*partReader)) }

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (q *queue) first() *partReader {
	if len(*q) == 0 {
		return nil
	}
	return (*q)[0]
}
