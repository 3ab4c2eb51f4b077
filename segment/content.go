package segment

import (
	"encoding/binary"
	"math"

	"topicfs/internal/base/batch"
)

// The sizes of Kafka's index entries.
const (
	offsetEntryBytes = 8  // relative last offset, position
	timeEntryBytes   = 12 // timestamp, relative last offset
)

// content is a segment's end, timestamps and indexes. Appending, recovery and
// rebuilding all build it the same way, batch by batch.
type content struct {
	base       int64
	generation uint32
	end        boundary
	measured   bool // whether end.bytes and lines are kept, as plain lines

	firstTimestamp, maxTimestamp, horizon int64

	offsets, times index
	lines          boundaryIndex
	blocks         timeBlocks // kept only where lines are

	unindexedBytes   int64 // since the last entry in offsets
	maxAt            int64 // the last offset of the batch that set maxTimestamp
	indexedTimestamp int64 // of the last entry in times

	last batchID // the zero value until a batch is added
}

// batchID tells a batch from another that was written in its place.
type batchID struct {
	position, next int64
	crc            uint32
	leaderEpoch    int32
}

func identify(b batch.Batch, position int64) batchID {
	return batchID{position: position, next: b.NextOffset(), crc: b.CRC(), leaderEpoch: b.LeaderEpoch()}
}

func contentOf(s Summary, m *mode) content {
	return content{
		base: s.Base, generation: s.Generation, measured: m.lineIndex,
		end:            boundary{offset: s.Next, position: s.Bytes, bytes: s.LineBytes},
		firstTimestamp: s.FirstTimestamp, maxTimestamp: s.MaxTimestamp, horizon: s.Horizon,
		offsets: storedIndex(indexExt, s.OffsetIndex), times: storedIndex(timeIndexExt, s.TimeIndex),
		lines:  boundaryIndex{index: storedIndex(batch.Lines().Name, s.LineIndex), origin: boundary{offset: s.Base}},
		blocks: timeBlocks{from: s.Next},
		// Stored summaries come from Flush, which has indexed the largest timestamp.
		indexedTimestamp: s.MaxTimestamp,
	}
}

func (c *content) summary() Summary {
	return Summary{
		Base: c.base, Next: c.end.offset, Bytes: c.end.position, LineBytes: c.end.bytes,
		FirstTimestamp: c.firstTimestamp, MaxTimestamp: c.maxTimestamp, Horizon: c.horizon,
		Generation:  c.generation,
		OffsetIndex: c.offsets.sum, TimeIndex: c.times.sum, LineIndex: c.lines.sum,
	}
}

// add records the batch at the end of the log, indexing it by Kafka's rules.
func (c *content) add(b batch.Batch, digest batch.Digest, indexInterval int64) {
	last := b.NextOffset() - 1
	if c.firstTimestamp == batch.NoTimestamp {
		c.firstTimestamp = b.MaxTimestamp()
	}
	if b.MaxTimestamp() > c.maxTimestamp {
		c.maxTimestamp, c.maxAt = b.MaxTimestamp(), last
	}
	if horizon := b.Stamp().Horizon; horizon != 0 && (c.horizon == 0 || horizon < c.horizon) {
		c.horizon = horizon
	}
	if c.unindexedBytes > indexInterval {
		entry := binary.BigEndian.AppendUint32(make([]byte, 0, offsetEntryBytes), uint32(last-c.base))
		c.offsets.add(binary.BigEndian.AppendUint32(entry, uint32(c.end.position)))
		c.indexTime()
		c.unindexedBytes = 0
	}
	c.unindexedBytes += int64(len(b))
	c.last = identify(b, c.end.position)
	c.advance(c.end.after(b, digest.LineBytes), digest.MinTimestamp, b.MaxTimestamp())
}

// addDamage passes over a stretch that cannot be read.
func (c *content) addDamage(d *damage, lineBytes int64) {
	c.unindexedBytes += d.resume.position - c.end.position
	end := boundary{offset: d.resume.offset, position: d.resume.position, bytes: c.end.bytes + lineBytes}
	c.advance(end, batch.NoTimestamp, math.MaxInt64)
}

// advance moves the end over records whose timestamps lie from earliest to latest.
func (c *content) advance(to boundary, earliest, latest int64) {
	if c.measured {
		c.blocks.list = appendBlock(c.blocks.list, timeBlock{to.offset, earliest, latest, to.position - c.end.position})
		c.lines.addSparse(c.end)
	} else {
		to.bytes = 0
	}
	c.end = to
}

// indexTime gives the largest timestamp an entry, if it has none.
func (c *content) indexTime() {
	if c.maxTimestamp > c.indexedTimestamp {
		entry := binary.BigEndian.AppendUint64(make([]byte, 0, timeEntryBytes), uint64(c.maxTimestamp))
		c.times.add(binary.BigEndian.AppendUint32(entry, uint32(c.maxAt-c.base)))
		c.indexedTimestamp = c.maxTimestamp
	}
}

func (c *content) unmap() {
	c.offsets.unmap()
	c.times.unmap()
	c.lines.unmap()
}
