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
	*c = chunk{set: batch.Set{Data: c.set.Data[:0]}, runs: c.runs[:0], from: at, to: at, oldest: batch.NoTimestamp}
	return c
}

func (c *chunk) note(b batch.Batch) {
	c.bytes += len(b)
	if timestamp := b.MaxTimestamp(); timestamp >= 0 && (c.oldest < 0 || timestamp < c.oldest) {
		c.oldest = timestamp
	}
}

// addWhole adds a copy of a batch.
func (c *chunk) addWhole(b batch.Batch) batch.Batch {
	at := len(c.set.Data)
	c.set.Data = append(c.set.Data, b...)
	c.records += int64(b.Count())
	return c.set.Data[at:]
}

// lastRecord decodes the chunk's last record, which lasts as long as the reader is not reset. It is nil if there is none.
func (c *chunk) lastRecord(reader *batch.Reader) (*batch.Record, error) {
	var last batch.Batch
	for _, b := range c.set.All() {
		if b.Count() > 0 {
			last = b
		}
	}
	if last == nil {
		return nil, nil
	}
	var rec batch.Record
	reader.Reset(last)
	for range last.Count() {
		if !reader.Next(&rec) {
			break
		}
	}
	return &rec, reader.Err()
}
