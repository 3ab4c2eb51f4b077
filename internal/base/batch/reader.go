package batch

import (
	"errors"
	"fmt"
	"sync"

	"topicfs/internal/base/fault"
)

// Reader decodes the records of one batch after another, reusing its buffer.
// The zero value is ready, and holds no records.
type Reader struct {
	inflated []byte  // its own buffer
	shared   *shared // in place of that, for a large batch
	records  []byte
	at, left int
	err      error

	baseOffset, span            int64
	baseTimestamp, maxTimestamp int64
	appendTime                  bool
}

// Reset aims the reader at a batch whose CRC was verified. Err reports a failure.
// For a large batch it may wait for memory.
func (r *Reader) Reset(b Batch) {
	*r = Reader{
		inflated:      r.inflated,
		records:       b[HeaderBytes:],
		left:          b.Count(),
		baseOffset:    b.BaseOffset(),
		span:          b.Span(),
		baseTimestamp: b.int64At(baseTimestampAt),
		maxTimestamp:  b.MaxTimestamp(),
		appendTime:    b.has(appendTimeFlag),
	}
	if b.Codec() == Uncompressed || r.left == 0 {
		return
	}
	records, err := inflate(r.inflated[:0], r.records, b.Codec())
	r.inflated = records
	if errors.Is(err, errNoRoom) {
		r.inflated, records = nil, nil // so that a reader who waits holds nothing
		if r.shared, err = inflateShared(r.records, b.Codec()); err == nil {
			records = r.shared.records
		}
	}
	if err == nil {
		r.records = records
		return
	}
	r.records, r.left = nil, 0
	r.err = fmt.Errorf("the %s batch of offsets %d-%d cannot be inflated: %w", b.Codec(), b.BaseOffset(), b.NextOffset()-1, err)
	if r.Refusal() == nil {
		r.err = fault.Damaged.Errorf("%w", r.err)
	}
}

// Err returns what stopped the reader before the end of its batch: damage, or else a Refusal.
func (r *Reader) Err() error { return r.err }

// Refusal is Err if the reader was refused memory. That says nothing of the batch, and may pass.
func (r *Reader) Refusal() error {
	if errors.Is(r.err, fault.OverLimit) {
		return r.err
	}
	return nil
}

// Next decodes the next record into rec, and reports whether there was one.
// If not, it empties rec: its slices would keep a large batch in memory while the next one waits for that memory.
func (r *Reader) Next(rec *Record) bool {
	if r.left == 0 {
		r.shared, r.records, r.at, *rec = nil, nil, 0, Record{}
		return false
	}
	body, end := field(r.records, r.at)
	timestampDelta, at := varint(body, 1) // past the attributes, which are unused
	offsetDelta, at := varint(body, at)
	rec.Key, at = field(body, at)
	rec.Value, at = field(body, at)
	headers, at := varint(body, at)
	if at < 0 || uint64(offsetDelta) >= uint64(r.span) {
		return r.malformed(rec)
	}
	rec.Headers = Headers{count: int(headers), encoded: body[at:]}
	if (headers != 0 || at != len(body)) && !rec.Headers.wellFormed() {
		return r.malformed(rec)
	}
	rec.Offset = r.baseOffset + offsetDelta
	rec.Timestamp = r.baseTimestamp + timestampDelta
	if r.appendTime {
		rec.Timestamp = r.maxTimestamp
	}
	r.at = end
	r.left--
	return true
}

func (r *Reader) malformed(rec *Record) bool {
	r.left = 0
	r.err = fault.Damaged.Errorf("the batch of offsets %d-%d holds a malformed record",
		r.baseOffset, r.baseOffset+r.span-1)
	return r.Next(rec)
}

// UnreadBytes is the size of the records that are left, which their values and newlines cannot exceed.
func (r *Reader) UnreadBytes() int { return len(r.records) - r.at }

// BufferBytes is the size of the buffer into which the reader inflates.
func (r *Reader) BufferBytes() int {
	if r.shared != nil {
		return cap(r.shared.records)
	}
	return cap(r.inflated)
}

// Shares reports whether the records lie in memory that all readers of a large batch share.
func (r *Reader) Shares() bool { return r.shared != nil }

// Release lets go of the batch, and of the reader's buffer if that is over a size.
func (r *Reader) Release(maxKeptBytes int) {
	*r = Reader{inflated: r.inflated}
	if cap(r.inflated) > maxKeptBytes {
		r.inflated = nil
	}
}

var readers = sync.Pool{New: func() any { return new(Reader) }}

// GetReader lends a reader for a short use, so that its buffer for inflating need not be made anew.
func GetReader() *Reader {
	r, _ := readers.Get().(*Reader)
	return r
}

// PutReader takes it back. The records that it has read end with that.
func PutReader(r *Reader) {
	r.Release(maxPrivateBytes)
	readers.Put(r)
}
