package segment

import (
	"encoding/binary"

	"topicfs/internal/base/batch"
)

const (
	markBytes = 20 // offset, position, bytes of text
	// markSpacing is the least log between two marks, and so about what a seek reads.
	markSpacing = 8 << 10
)

// mark is a boundary between batches, in all three coordinates.
type mark struct {
	offset   int64
	position int64 // in the .log file
	bytes    int64 // of rendered text
}

func (m mark) after(b batch.Batch, textBytes int64) mark {
	return mark{offset: b.NextOffset(), position: m.position + int64(len(b)), bytes: m.bytes + textBytes}
}

// gauge measures whole batches, reusing its buffers.
type gauge struct {
	measure batch.Measure
	records batch.Reader
	record  batch.Record
}

// size counts what cannot be decoded as one byte, so that a reader gets there and meets the error.
func (g *gauge) size(b batch.Batch) (size int64) {
	for g.records.Reset(b); g.records.Next(&g.record); {
		size += g.measure.Size(&g.record)
	}
	if g.records.Err() != nil {
		size++
	}
	return size
}

// marks is a position index: a sparse table of the marks that follow its origin.
type marks struct {
	table
	origin mark
	last   int64 // the position of the last mark, as far as is known
}

// pass adds m if it is far enough from the last mark.
func (t *marks) pass(m mark) {
	if m.position-max(t.last, t.origin.position) >= markSpacing {
		entry := t.grow(markBytes)
		encodeMark(entry, m)
		t.seal(entry)
		t.last = m.position
	}
}

func encodeMark(entry []byte, m mark) {
	binary.BigEndian.PutUint64(entry, uint64(m.offset))
	binary.BigEndian.PutUint32(entry[8:], uint32(m.position))
	binary.BigEndian.PutUint64(entry[12:], uint64(m.bytes))
}

func decodeMark(entry []byte) mark {
	return mark{
		offset:   int64(binary.BigEndian.Uint64(entry)),
		position: int64(binary.BigEndian.Uint32(entry[8:])),
		bytes:    int64(binary.BigEndian.Uint64(entry[12:])),
	}
}

// around returns the marks on either side of the point where passed turns true.
func (t *marks) around(end mark, passed func(mark) bool) (before, after mark) {
	before, after = t.origin, end
	lower, upper := t.bisect(markBytes, func(entry []byte) bool { return passed(decodeMark(entry)) })
	if lower != nil {
		before = decodeMark(lower)
	}
	if upper != nil {
		after = decodeMark(upper)
	}
	return before, after
}
