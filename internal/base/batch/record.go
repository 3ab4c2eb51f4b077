package batch

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/fnv"
	"iter"
	"math/bits"
)

// Record is one record. A nil key or value is null, which differs from empty.
// The slices of a decoded record last until its Reader is reset.
type Record struct {
	Offset     int64
	Timestamp  int64
	Key, Value []byte
	Headers    Headers
}

// Headers is a record's headers, kept encoded so that passing them on costs nothing.
type Headers struct {
	count   int
	encoded []byte
}

// Len is the number of headers.
func (h Headers) Len() int { return h.count }

// Reset empties the headers and keeps their buffer. It is not for decoded ones.
func (h *Headers) Reset() { *h = Headers{encoded: h.encoded[:0]} }

// Add appends a header. A nil value is null; a name never is.
func (h *Headers) Add(name, value []byte) {
	h.encoded = append(binary.AppendVarint(h.encoded, int64(len(name))), name...)
	h.encoded = appendField(h.encoded, value)
	h.count++
}

// All yields each header's name and value, in order.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := h; rest.count > 0; {
			if !yield(rest.Pop()) {
				return
			}
		}
	}
}

// Bytes is the size of the headers as they are stored.
func (h Headers) Bytes() int { return len(h.encoded) }

// Clone returns headers that outlast their batch.
func (h Headers) Clone() Headers { return Headers{h.count, bytes.Clone(h.encoded)} }

// Pop removes the first header, and returns it.
func (h *Headers) Pop() (name, value []byte) {
	name, at := field(h.encoded, 0)
	value, at = field(h.encoded, at)
	*h = Headers{h.count - 1, h.encoded[at:]}
	return name, value
}

// wellFormed reports whether the bytes hold exactly the counted headers.
func (h Headers) wellFormed() bool {
	at := 0
	for i := 0; i < h.count && at >= 0; i++ {
		_, at = field(h.encoded, at)
		_, at = field(h.encoded, at)
	}
	return h.count >= 0 && at == len(h.encoded)
}

// payloadBytes is the encoded size of all that follows the record's two deltas.
func (r *Record) payloadBytes() int {
	return fieldBytes(r.Key) + fieldBytes(r.Value) + varintBytes(int64(r.Headers.count)) + len(r.Headers.encoded)
}

// FitsIn reports whether an uncompressed batch of this record alone is within a
// limit, which is what max.message.bytes asks.
func (r *Record) FitsIn(limit int64) bool {
	const fixed = len("atd") // attributes, and two deltas of zero
	const maxFraming = HeaderBytes + fixed + 4*binary.MaxVarintLen64
	if int64(len(r.Key)+len(r.Value)+len(r.Headers.encoded)+maxFraming) <= limit {
		return true
	}
	body := fixed + r.payloadBytes()
	return int64(HeaderBytes+varintBytes(int64(body))+body) <= limit
}

// Measure gives the size of records once rendered as text, so that a log can map
// offsets to byte positions without knowing any format.
type Measure struct {
	// Name is part of a file's name. It changes whenever Size's answers do.
	Name string
	Size func(*Record) int64
	// TrySize stands in for Size where the text depends on more than the record, such as on a
	// schema registry. Its answers hold only as long as the process, so they are never stored.
	TrySize func(context.Context, *Record) (int64, error)
}

// Of returns a record's size under any measure.
func (m *Measure) Of(ctx context.Context, r *Record) (int64, error) {
	if m.TrySize != nil {
		return m.TrySize(ctx, r)
	}
	return m.Size(r), nil
}

// Lines measures records as their values, each followed by a newline.
func Lines() Measure {
	return Measure{Name: "lines1", Size: func(r *Record) int64 { return int64(len(r.Value)) + 1 }}
}

func zigzag(v int64) uint64 { return uint64(v<<1) ^ uint64(v>>63) }

func varintBytes(v int64) int {
	if uint64(v) < twoBytes { // as most lengths and deltas are
		return shortBytes(int(v))
	}
	return (bits.Len64(zigzag(v)|1) + 6) / 7
}

func fieldBytes(b []byte) int { return varintBytes(int64(len(b))) + len(b) }

func fieldLength(b []byte) int64 {
	if b == nil {
		return -1
	}
	return int64(len(b))
}

func appendField(dst, b []byte) []byte { return append(binary.AppendVarint(dst, fieldLength(b)), b...) }

// putVarint encodes a number at data[at:], which has room, and returns where it ends.
func putVarint(data []byte, at int, v int64) int {
	u := zigzag(v)
	for ; u >= 0x80; u >>= 7 {
		data[at] = byte(u) | 0x80
		at++
	}
	data[at] = byte(u)
	return at + 1
}

// varint decodes the number at b[at:] and returns where it ends. A failure gives
// a negative position, which later calls pass on, so callers check only the last.
func varint(b []byte, at int) (int64, int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(b)) && shift < 64; shift += 7 {
		c := b[at]
		at++
		u |= uint64(c&0x7f) << shift
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, -1
}

// nullLength is -1 as a varint.
const nullLength = 1

// field decodes a length and that many bytes, failing as varint does.
func field(b []byte, at int) ([]byte, int) {
	n, at := varint(b, at)
	if at < 0 || n == -1 {
		return nil, at
	}
	if uint64(n) > uint64(len(b)-at) {
		return nil, -1
	}
	end := at + int(n)
	return b[at:end:end], end
}

// SameContent reports whether two records differ in their offsets at most.
func (r *Record) SameContent(other *Record) bool {
	same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	return r.Timestamp == other.Timestamp && same(r.Key, other.Key) && same(r.Value, other.Value) &&
		bytes.Equal(r.Headers.encoded, other.Headers.encoded)
}

// Fingerprint is a hash of all but the record's offset. Copies store it, so it never changes.
func (r *Record) Fingerprint() uint64 {
	hash := fnv.New64a()
	var numbers []byte
	for _, n := range []int64{r.Timestamp, fieldLength(r.Key), fieldLength(r.Value)} {
		numbers = binary.BigEndian.AppendUint64(numbers, uint64(n))
	}
	for _, part := range [][]byte{numbers, r.Key, r.Value, r.Headers.encoded} {
		hash.Write(part)
	}
	return hash.Sum64()
}

// AppendCopy encodes a record onto a buffer of others, so that it outlasts its batch.
// Unlike a batch, the encoding has whole offsets and timestamps. It is never stored.
func AppendCopy(copies []byte, rec *Record) []byte {
	copies = binary.AppendVarint(binary.AppendVarint(copies, rec.Offset), rec.Timestamp)
	copies = appendField(appendField(copies, rec.Key), rec.Value)
	return appendField(binary.AppendVarint(copies, int64(rec.Headers.count)), rec.Headers.encoded)
}

// CopyBytes is the most that AppendCopy adds for a record.
func CopyBytes(rec *Record) int {
	return 6*binary.MaxVarintLen64 + len(rec.Key) + len(rec.Value) + len(rec.Headers.encoded)
}

// NextCopy decodes the first of some copies into rec, and returns the others.
func NextCopy(copies []byte, rec *Record) (rest []byte) {
	at := 0
	rec.Offset, at = varint(copies, at)
	rec.Timestamp, at = varint(copies, at)
	rec.Key, at = field(copies, at)
	rec.Value, at = field(copies, at)
	headers, at := varint(copies, at)
	rec.Headers.count = int(headers)
	rec.Headers.encoded, at = field(copies, at)
	return copies[at:]
}
