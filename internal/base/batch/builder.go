package batch

import (
	"encoding/binary"
	"math"
	"slices"
	"unsafe"
)

// Shape says how a Builder cuts and compresses batches.
type Shape struct {
	Codec Codec
	// TargetBytes is the uncompressed size that only a batch of one record exceeds.
	TargetBytes int
	// LimitBytes is the size that compression may not push a batch over.
	LimitBytes int
}

// ShapeFor returns the shape for a topic's compression.type and size limits.
func ShapeFor(compression string, maxMessageBytes, segmentBytes int64) Shape {
	// A small batch stays in the processor's cache from encoding to checksum, and is
	// quick to search for one record. A codec needs a larger one to find repeats in.
	const plainTarget, compressedTarget = 16 << 10, 128 << 10
	shape := Shape{Codec: codecNamed(compression), LimitBytes: int(maxMessageBytes)}
	target := int64(plainTarget)
	if shape.Codec != Uncompressed {
		target = compressedTarget
	}
	shape.TargetBytes = int(min(target, maxMessageBytes, segmentBytes))
	return shape
}

// Builder encodes records into batches that cover a run of offsets with no hole
// between them. It reuses its buffers. Call Reset first.
type Builder struct {
	shape   Shape
	stamp   Stamp
	set     Set
	scratch []byte
	base    int64 // the first offset that no finished batch covers
	next    int64 // the next record's offset
	open    openBatch
}

// openBatch is the batch at the end of the set, while its count is above zero.
type openBatch struct {
	start, count                int
	baseTimestamp, maxTimestamp int64
	digest                      Digest
}

// Reset drops all records, and gives the next one the offset first.
func (b *Builder) Reset(shape Shape, first int64) {
	*b = Builder{
		shape:   shape,
		set:     Set{Data: b.set.Data[:0], Digests: b.set.Digests[:0]},
		scratch: b.scratch,
		base:    first,
		next:    first,
	}
}

// Len is the number of bytes encoded since Reset.
func (b *Builder) Len() int { return len(b.set.Data) }

// Cap is the size of the buffer that the builder keeps.
func (b *Builder) Cap() int { return cap(b.set.Data) }

// NextOffset is the offset that the next record gets.
func (b *Builder) NextOffset() int64 { return b.next }

// SkipTo leaves the offsets below offset without records, as compaction does.
// A batch covers at most 2^31 offsets; keeping to one segment ensures that.
func (b *Builder) SkipTo(offset int64) { b.next = max(b.next, offset) }

// SetStamp sets the stamp of the records that follow.
func (b *Builder) SetStamp(stamp Stamp) {
	if stamp != b.stamp {
		b.cut()
		b.stamp = stamp
	}
}

// Add appends a record at the next offset, whatever rec.Offset says.
func (b *Builder) Add(rec *Record) {
	const maxFraming = 1 + binary.MaxVarintLen64 + 2*binary.MaxVarintLen32
	payload := rec.payloadBytes()
	b.makeRoom(payload+maxFraming, rec.Timestamp)
	timestampDelta, offsetDelta := rec.Timestamp-b.open.baseTimestamp, b.next-b.base

	at := len(b.set.Data)
	b.set.Data = slices.Grow(b.set.Data, payload+maxFraming)
	data := b.set.Data[:at+payload+maxFraming]
	at = putVarint(data, at, int64(1+varintBytes(timestampDelta)+varintBytes(offsetDelta)+payload))
	data[at] = 0
	at = putVarint(data, at+1, timestampDelta)
	at = putVarint(data, at, offsetDelta)
	at = putVarint(data, at, fieldLength(rec.Key))
	at += copy(data[at:], rec.Key)
	at = putVarint(data, at, fieldLength(rec.Value))
	at += copy(data[at:], rec.Value)
	at = putVarint(data, at, int64(rec.Headers.count))
	if rec.Headers.count > 0 {
		at += copy(data[at:], rec.Headers.encoded)
	}
	b.set.Data = b.set.Data[:at]

	b.open.maxTimestamp = max(b.open.maxTimestamp, rec.Timestamp)
	b.open.digest.Add(rec)
	b.open.count++
	b.next++
}

// makeRoom leaves a batch open that can take a record of this size and timestamp.
func (b *Builder) makeRoom(size int, timestamp int64) {
	if b.open.count > 0 {
		fits := len(b.set.Data)-b.open.start+size <= b.shape.TargetBytes
		if fits && (!b.stamp.AppendTime || timestamp == b.open.maxTimestamp) {
			return
		}
		b.cut()
	}
	b.begin(timestamp)
	if b.stamp.Horizon != 0 {
		b.open.baseTimestamp = b.stamp.Horizon
	}
}

func (b *Builder) begin(timestamp int64) {
	b.open = openBatch{start: len(b.set.Data), baseTimestamp: timestamp, maxTimestamp: timestamp, digest: EmptyDigest()}
	b.set.Data = append(b.set.Data, make([]byte, HeaderBytes)...)
}

// cut finishes the open batch, if there is one.
func (b *Builder) cut() {
	if b.open.count == 0 {
		return
	}
	attributes := uint16(b.compress())
	if b.stamp.AppendTime {
		attributes |= appendTimeFlag
	}
	if b.stamp.Horizon != 0 {
		attributes |= horizonFlag
	}
	b.writeHeader(attributes)
}

// compress compresses the open batch in place and returns the codec that it has.
// If the codec fails, or would push the batch over the limit, the records stay uncompressed.
func (b *Builder) compress() Codec {
	if b.shape.Codec == Uncompressed {
		return Uncompressed
	}
	recordsAt := b.open.start + HeaderBytes
	packed, err := deflate(b.scratch[:0], b.set.Data[recordsAt:], b.shape.Codec, math.MaxInt)
	b.scratch = packed
	if err != nil || HeaderBytes+len(packed) > max(b.shape.LimitBytes, len(b.set.Data)-b.open.start) {
		return Uncompressed
	}
	b.set.Data = append(b.set.Data[:recordsAt], packed...)
	return b.shape.Codec
}

func (b *Builder) writeHeader(attributes uint16) {
	out := Batch(b.set.Data[b.open.start:])
	out.SetBaseOffset(b.base)
	out.putInt32(lengthAt, int32(len(out)-leaderEpochAt))
	out[magicAt] = magic
	out.setAttributes(attributes)
	out.putInt32(lastDeltaAt, int32(b.next-b.base-1))
	out.putInt64(baseTimestampAt, b.open.baseTimestamp)
	out.putInt64(maxTimestampAt, b.open.maxTimestamp)
	out.putInt32(countAt, int32(b.open.count))
	out.SetProducer(-1, -1, -1) // last, since it sets the CRC

	b.set.Digests = append(b.set.Digests, b.open.digest)
	b.base, b.open = b.next, openBatch{}
}

// Join adds the records of a builder that started at offset 0, after this one's.
func (b *Builder) Join(later *Builder) {
	set, start := later.Finish(), len(b.Finish().Data)
	b.set.Data, b.set.Digests = append(b.set.Data, set.Data...), append(b.set.Digests, set.Digests...)
	for rest := Batch(b.set.Data[start:]); len(rest) > 0; rest = rest[rest.Size():] {
		rest.SetBaseOffset(b.next + rest.BaseOffset())
	}
	b.next += later.next
	b.base = b.next
}

// Finish returns batches that cover every offset since Reset, with an empty one
// for skipped offsets that no other covers. They last until the next Reset.
func (b *Builder) Finish() *Set {
	b.cut()
	if b.next > b.base {
		b.begin(NoTimestamp)
		b.writeHeader(0)
	}
	return &b.set
}

// HeldBytes is the size of all the builder's buffers.
func (b *Builder) HeldBytes() int {
	return b.Cap() + cap(b.scratch) + cap(b.set.Digests)*int(unsafe.Sizeof(Digest{}))
}

// MoveTo has the builder go on in another buffer, or with nil in one that just fits.
func (b *Builder) MoveTo(buffer []byte) { b.set.Data = append(buffer[:0], b.set.Data...) }

// Gap returns a batch without records or a leader epoch. It covers the offsets [from, to), or as many of the last ones as a batch can.
func Gap(from, to int64) Batch {
	var builder Builder
	builder.Reset(Shape{}, max(from, to-math.MaxInt32))
	builder.SkipTo(to)
	set := builder.Finish()
	set.SetLeaderEpoch(noLeaderEpoch)
	return set.Data
}
