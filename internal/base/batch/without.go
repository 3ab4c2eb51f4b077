package batch

import (
	"math"
	"runtime"
)

// AppendWithout adds a copy of a batch that lacks the records which drops picks, and returns the size of those under the Lines measure.
// As in Kafka's cleaner, the copy covers the same offsets for the same producer, and may be empty. It also keeps its largest timestamp.
func (r *Reader) AppendWithout(dst []byte, b Batch, drops func(*Record) bool) (out []byte, droppedLineBytes int64, err error) {
	if b.Control() {
		return append(dst, b...), 0, nil
	}
	var rec Record
	var kept []byte
	count, keptFrom, dropped := 0, 0, EmptyDigest()
	r.Reset(b)
	records, shared := r.records, r.shared
	defer runtime.KeepAlive(shared) // a large batch's memory counts as free once that is collected
	for start := 0; r.Next(&rec); start = r.at {
		if drops(&rec) {
			dropped.Add(&rec)
			kept, keptFrom = append(kept, records[keptFrom:start]...), r.at
		} else {
			count++
		}
	}
	if r.Err() != nil || dropped.LineBytes == 0 {
		return append(dst, b...), 0, r.Err()
	}
	kept = append(kept, records[keptFrom:]...)
	codec, at := b.Codec(), len(dst)
	if dst = append(dst, b[:HeaderBytes]...); count == 0 || codec == Uncompressed {
		codec, dst = Uncompressed, append(dst, kept...)
	} else if dst, err = deflate(dst, kept, codec, math.MaxInt); err != nil {
		return nil, 0, err
	}
	copied := Batch(dst[at:])
	copied.putInt32(lengthAt, int32(len(copied)-leaderEpochAt))
	copied.putInt32(countAt, int32(count))
	copied.setAttributes(b.attributes()&^codecMask | uint16(codec))
	copied.renewCRC()
	return dst, dropped.LineBytes, nil
}
