package segment

import (
	"encoding/binary"

	"topicfs/internal/base/batch"
)

const (
	positionEntryBytes = 20 // offset, position, bytes of text
	// positionInterval is the fewest bytes of log between two entries, and so about what a seek reads.
	positionInterval = 8 << 10
)

// boundary is the point between two batches, as an offset, a file position and a text position.
type boundary struct {
	offset   int64
	position int64 // in the .log file
	bytes    int64 // of rendered text
}

func (m boundary) after(b batch.Batch, textBytes int64) boundary {
	return boundary{offset: b.NextOffset(), position: m.position + int64(len(b)), bytes: m.bytes + textBytes}
}

// boundaryIndex holds the entries of a position index: a sparse list of the boundaries after origin.
type boundaryIndex struct {
	index
	origin boundary
	last   int64 // the position of the last boundary, as far as is known
}

// addSparse adds m if it is far enough from the last boundary.
func (t *boundaryIndex) addSparse(m boundary) {
	if m.position-max(t.last, t.origin.position) >= positionInterval {
		t.add(appendBoundary(make([]byte, 0, positionEntryBytes), m))
		t.last = m.position
	}
}

func appendBoundary(dst []byte, m boundary) []byte {
	dst = binary.BigEndian.AppendUint64(dst, uint64(m.offset))
	dst = binary.BigEndian.AppendUint32(dst, uint32(m.position))
	return binary.BigEndian.AppendUint64(dst, uint64(m.bytes))
}

func decodeBoundary(entry []byte) boundary {
	return boundary{
		offset:   int64(binary.BigEndian.Uint64(entry)),
		position: int64(binary.BigEndian.Uint32(entry[8:])),
		bytes:    int64(binary.BigEndian.Uint64(entry[12:])),
	}
}

// around returns the entries on either side of the point where passed turns true.
func (t *boundaryIndex) around(end boundary, passed func(boundary) bool) (before, after boundary) {
	before, after = t.origin, end
	lower, upper := t.bisect(positionEntryBytes, func(entry []byte) bool { return passed(decodeBoundary(entry)) })
	if lower != nil {
		before = decodeBoundary(lower)
	}
	if upper != nil {
		after = decodeBoundary(upper)
	}
	return before, after
}
