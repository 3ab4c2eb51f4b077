package batch

import (
	"encoding/binary"
	"unsafe"
)

// AppendCopy adds a record to some that are kept apart from their batches, with its whole
// offset and timestamp. The form is for memory only.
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

// HeldBytes is the size of all the builder's buffers.
func (b *Builder) HeldBytes() int {
	return b.Cap() + cap(b.scratch) + cap(b.set.Digests)*int(unsafe.Sizeof(Digest{}))
}

// MoveTo has the builder go on in another buffer, or with nil in one that just fits.
func (b *Builder) MoveTo(buffer []byte) { b.set.Data = append(buffer[:0], b.set.Data...) }

// Release lets go of the batch, and of the reader's buffer if that is over a size.
func (r *Reader) Release(maxKeptBytes int) {
	if *r = (Reader{inflated: r.inflated}); cap(r.inflated) > maxKeptBytes {
		r.inflated = nil
	}
}
