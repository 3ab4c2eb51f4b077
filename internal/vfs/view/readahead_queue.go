package view

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

const aheadBlockBytes = 1 << 20

// block is a stretch of a file's text.
type block struct {
	buffer   [aheadBlockBytes]byte
	position int64
	text     []byte        // nil if it could not be rendered
	rendered chan struct{} // closed once text is final
	users    atomic.Int32
}

var blockPool = sync.Pool{New: func() any { return new(block) }}

// render is for whoever has claimed the block, and reports whether it went well.
func (b *block) render(ctx context.Context, cursor *Cursor) bool {
	defer b.release()
	defer close(b.rendered)
	if n, _ := cursor.ReadAt(ctx, b.text, b.position); n < len(b.text) {
		b.text = nil
	}
	return b.text != nil
}

func (b *block) release() {
	if b != nil && b.users.Add(-1) == 0 {
		blockPool.Put(b)
	}
}

// blockQueue cuts a stretch of a file into blocks. Each is claimed by whoever is
// free to render it, and the reader takes them in order. It is safe for concurrent use.
type blockQueue struct {
	// slots limits the blocks that wait for the reader. One must be sent to it before each claim.
	slots chan struct{}

	mu        sync.Mutex
	claimed   []*block
	next, end int64 // what is yet to be claimed
}

// claim returns the next block to render, or nil if none is left.
func (q *blockQueue) claim() *block {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == q.end {
		return nil
	}
	b := blockPool.Get().(*block)
	b.users.Store(2) // the queue, and the caller until it has rendered the block
	b.position, b.text, b.rendered = q.next, b.buffer[:min(q.end-q.next, aheadBlockBytes)], make(chan struct{})
	q.next += int64(len(b.text))
	q.claimed = append(q.claimed, b)
	return b
}

// claimInsteadOfWaiting is claim for the reader. It returns nil if take would not have to wait, or if no slot is free.
func (q *blockQueue) claimInsteadOfWaiting() *block {
	if q.firstIsRendered() {
		return nil
	}
	select {
	case q.slots <- struct{}{}:
		return q.claim()
	default:
		return nil
	}
}

func (q *blockQueue) firstIsRendered() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.claimed) == 0 {
		return false
	}
	select {
	case <-q.claimed[0].rendered:
		return true
	default:
		return false
	}
}

// take waits until the first claimed block is rendered, and hands it over. It returns nil if there is none.
func (q *blockQueue) take() *block {
	q.mu.Lock()
	if len(q.claimed) == 0 {
		q.mu.Unlock()
		return nil
	}
	b := q.claimed[0]
	q.claimed = slices.Delete(q.claimed, 0, 1)
	q.mu.Unlock()
	<-b.rendered
	<-q.slots
	return b
}

// drop releases the claimed blocks, and leaves none to claim.
func (q *blockQueue) drop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, b := range q.claimed {
		b.release()
	}
	q.claimed, q.next = nil, q.end
}
