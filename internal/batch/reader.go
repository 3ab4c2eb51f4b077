package batch

import "topicfs/internal/fault"

// Reader decodes the records of one batch after another, reusing its buffer.
// The zero value is ready, and holds no records.
type Reader struct {
	inflated []byte
	records  []byte
	at, left int
	err      error

	baseOffset, span            int64
	baseTimestamp, maxTimestamp int64
	appendTime                  bool
}

// Reset aims the reader at a batch whose CRC was verified. Err reports a failure.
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
	var err error
	if r.inflated, err = inflate(r.inflated[:0], r.records, b.Codec()); err != nil {
		r.left = 0
		r.err = fault.Damaged.Errorf("the %s batch of offsets %d-%d cannot be inflated: %w",
			b.Codec(), b.BaseOffset(), b.NextOffset()-1, err)
	}
	r.records = r.inflated
}

// Err returns what stopped the reader before the end of its batch.
func (r *Reader) Err() error { return r.err }

// Next decodes the next record into rec, and reports whether there was one.
func (r *Reader) Next(rec *Record) bool {
	if r.left == 0 {
		return false
	}
	body, end := field(r.records, r.at)
	timestampDelta, at := varint(body, 1) // past the attributes, which are unused
	offsetDelta, at := varint(body, at)
	rec.Key, at = field(body, at)
	rec.Value, at = field(body, at)
	headers, at := varint(body, at)
	if at < 0 || uint64(offsetDelta) >= uint64(r.span) {
		return r.malformed()
	}
	rec.Headers = Headers{count: int(headers), encoded: body[at:]}
	if (headers != 0 || at != len(body)) && !rec.Headers.wellFormed() {
		return r.malformed()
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

// AppendLines appends the values of all remaining records to dst, each followed
// by a newline. It is Next without the fields that plain lines never show.
func (r *Reader) AppendLines(dst []byte) []byte {
	records, next := r.records, r.at
	for ; r.left != 0; r.left-- {
		var body []byte
		body, next = field(records, next)
		_, at := varint(body, 1)
		_, at = varint(body, at)
		_, at = field(body, at)
		value, at := field(body, at)
		if at < 0 {
			r.malformed()
			break
		}
		dst = append(append(dst, value...), '\n')
	}
	return dst
}

func (r *Reader) malformed() bool {
	r.left = 0
	r.err = fault.Damaged.Errorf("the batch of offsets %d-%d holds a malformed record",
		r.baseOffset, r.baseOffset+r.span-1)
	return false
}
