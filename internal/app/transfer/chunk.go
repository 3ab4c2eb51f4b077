package transfer

import (
	"sync"

	"topicfs/internal/base/batch"
)

// chunkBytes is about the size of a write, and of Kafka's default limit on a batch.
const chunkBytes = 1 << 20

// chunk is the batches of one write, which takes a partition from one position to another.
type chunk struct {
	set      batch.Set
	from, to position
	runs     []run
	// builder encodes the batches that cannot be copied whole. For a cluster it gathers records in this shape, until flush.
	builder batch.Builder
	shape   batch.Shape

	bytes   int // as the source stored them
	records int64
	oldest  int64 // the minimum of the batches' largest timestamps, or batch.NoTimestamp

	// passed counts the offsets at the chunk's end that could not be read, and lost says why.
	lost   error
	passed int64
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func newChunk(at position) *chunk {
	c, _ := chunks.Get().(*chunk)
	*c = chunk{set: batch.Set{Data: c.set.Data[:0]}, runs: c.runs[:0], builder: c.builder, from: at, to: at, oldest: batch.NoTimestamp}
	c.builder.Reset(c.shape, 0)
	return c
}

// addWhole adds a copy of a batch, without what only the source's log can make sense of.
func (c *chunk) addWhole(b batch.Batch) {
	at := len(c.set.Data)
	c.set.Data = append(c.set.Data, b...)
	c.records += int64(b.Count())
	batch.Batch(c.set.Data[at:]).StripProducer()
}

// flush adds what the builder holds, and empties that.
func (c *chunk) flush() {
	c.set.Data = append(c.set.Data, c.builder.Finish().Data...)
	c.builder.Reset(c.shape, 0)
}

// seal ends the chunk, and notes the fingerprint of its last record. It returns that record's offset in its batch, or noRecord.
func (c *chunk) seal() (lastOffset int64, err error) {
	c.flush()
	var last batch.Batch
	for _, b := range c.set.All() {
		if b.Count() > 0 {
			last = b
		}
	}
	if last == nil {
		return noRecord, nil
	}
	reader := batch.GetReader()
	defer batch.PutReader(reader)
	var rec batch.Record
	reader.Reset(last)
	for range last.Count() {
		if !reader.Next(&rec) {
			break
		}
	}
	c.to.Fingerprint = rec.Fingerprint()
	return rec.Offset, reader.Err()
}
