package engine

import (
	"bytes"
	"slices"

	"topicfs/internal/base/batch"
)

// chunkBytes is how much of one partition a transaction encodes into one buffer. Each time
// that a larger one grew, the old and the new would both be in memory.
const chunkBytes = 16 << 20

// Hold is for a transaction whose records come over time. It sets aside the batches that are
// encoded so far, if they are many, and returns the memory that all the records take. If that is
// over a limit, it first gives up the spare room that an earlier transaction left in its buffers.
func (p *Producer) Hold(limit int) int {
	b := p.pending
	if b == nil {
		return 0
	}
	for slot, builder := range b.builders[:len(b.writes)] {
		if builder.Len() >= chunkBytes {
			set, next := builder.Finish(), builder.NextOffset()
			if b.chunks == nil {
				b.chunks = map[int][]batch.Set{}
			}
			b.chunks[slot] = append(b.chunks[slot], batch.Set{Data: bytes.Clone(set.Data), Digests: slices.Clone(set.Digests)})
			b.chunked += len(set.Data)
			b.prepareAt(builder, next)
		}
	}
	if b.heldBytes() > limit {
		clear(b.builders[len(b.writes):])
		b.builders = b.builders[:len(b.writes)]
		for _, builder := range b.builders {
			if builder.Cap() > 2*builder.Len() {
				builder.MoveTo(nil)
			}
		}
	}
	return b.heldBytes()
}

func (b *pendingBatches) heldBytes() (size int) {
	const partitionBytes = 512 // a builder and a write
	for _, builder := range b.builders {
		size += partitionBytes + builder.HeldBytes()
	}
	return size + b.chunked
}

// batchesOf finishes all the batches of one of the writes.
func (b *pendingBatches) batchesOf(slot int) *batch.Set {
	last := b.builders[slot].Finish()
	if b.chunks[slot] == nil {
		return last
	}
	var data [][]byte
	var digests []batch.Digest
	for _, chunk := range append(b.chunks[slot], *last) {
		data, digests = append(data, chunk.Data), append(digests, chunk.Digests...)
	}
	delete(b.chunks, slot)
	return &batch.Set{Data: bytes.Join(data, nil), Digests: digests}
}
