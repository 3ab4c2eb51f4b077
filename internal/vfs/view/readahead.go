package view

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	aheadBlockBytes = 1 << 20
	// aheadAfter is how far a reader must have gone straight on to be worth rendering ahead for.
	aheadAfter = 2 << 20
	// maxWorkers is enough to render faster than the kernel copies.
	maxWorkers = 4
	// maxAheadParts is the widest merge that is rendered ahead. A worker seeks to each of its
	// blocks, which in a wider one costs more than rendering the block.
	maxAheadParts = 16
)

// Ahead renders on other cores what a sequential reader will ask for next, while
// the kernel copies what it asked for last. It serves one goroutine at a time.
type Ahead struct {
	file  *File
	spare *Cores

	next, straight int64 // where a sequential read starts, and how far such reads have come
	// One channel for each worker. Of n workers, each renders every nth block.
	workers []chan *block
	turn    int
	stop    context.CancelFunc
	current *block
	unread  []byte // of current
}

// Cores counts the readers that are being rendered ahead for. More of them than
// there are processors would gain nothing, and each holds a few blocks.
type Cores struct{ busy atomic.Int32 }

func (c *Cores) take() bool {
	if c.busy.Add(1) > int32(runtime.NumCPU()) || runtime.NumCPU() < 2 {
		c.busy.Add(-1)
		return false
	}
	return true
}

type block struct {
	buffer   [aheadBlockBytes]byte
	position int64 // of text, in the file
	text     []byte
	users    atomic.Int32
}

var blockPool = sync.Pool{New: func() any { return new(block) }}

func (b *block) release() {
	if b != nil && b.users.Add(-1) == 0 {
		blockPool.Put(b)
	}
}

// NewAhead returns what renders ahead for one reader.
func (f *File) NewAhead(spare *Cores) *Ahead { return &Ahead{file: f, spare: spare} }

// Lease is called for every read of size bytes. If their text is rendered it returns that, valid until done is called.
// Otherwise done is nil, and the caller reads through its cursor, where it also
// meets any error. Nothing is rendered past end.
func (a *Ahead) Lease(position int64, size int, end int64) (pieces [][]byte, done func()) {
	if position != a.next {
		a.Close()
	}
	a.next = position + int64(size)
	a.straight += int64(size)
	if a.next > end || size > aheadBlockBytes || a.file.hasLargeRecords.Load() {
		a.Close()
		return nil, nil
	}
	if a.workers == nil {
		if a.straight <= aheadAfter || end-position < aheadAfter || len(a.file.spec.Parts) > maxAheadParts || !a.spare.take() {
			return nil, nil
		}
		a.start(position, end)
	}
	return a.nextLease(size)
}

func (a *Ahead) start(position, end int64) {
	var ctx context.Context
	ctx, a.stop = context.WithCancel(context.Background())
	a.workers, a.turn = make([]chan *block, min(runtime.NumCPU(), maxWorkers)), 0
	stride := int64(len(a.workers)) * aheadBlockBytes
	var renderers sync.WaitGroup
	for i := range a.workers {
		blocks := make(chan *block, 2)
		a.workers[i] = blocks
		renderers.Go(func() { a.file.renderAhead(ctx, blocks, position+int64(i)*aheadBlockBytes, stride, end) })
	}
	go func() {
		renderers.Wait()
		a.spare.busy.Add(-1)
	}()
}

func (a *Ahead) nextLease(size int) (pieces [][]byte, done func()) {
	var blocks [2]*block // a read is no longer than a block
	done = func() {
		blocks[0].release()
		blocks[1].release()
	}
	for i := 0; size > 0; i++ {
		if len(a.unread) == 0 {
			a.current.release()
			a.current, a.turn = <-a.workers[a.turn], (a.turn+1)%len(a.workers)
			// A worker takes its blocks back from a reader that has paused, and may be half way through that.
			if a.current == nil || a.current.position != a.next-int64(size) {
				done()
				a.Close()
				return nil, nil
			}
			a.unread = a.current.text
		}
		n := min(size, len(a.unread))
		a.current.users.Add(1)
		blocks[i], pieces = a.current, append(pieces, a.unread[:n])
		a.unread, size = a.unread[n:], size-n
	}
	return pieces, done
}

// renderAhead sends a block for each stride, full unless it reaches end. It gives up
// at any trouble, and on a reader that has paused.
func (f *File) renderAhead(ctx context.Context, blocks chan *block, position, stride, end int64) {
	defer close(blocks)
	cursor := f.NewCursor(Limits{})
	defer cursor.Close()
	paused := time.NewTimer(idleTimeout)
	defer paused.Stop()
	for position < end {
		b := blockPool.Get().(*block)
		b.users.Store(1)
		b.position, b.text = position, b.buffer[:min(end-position, aheadBlockBytes)]
		if n, _ := cursor.ReadAt(ctx, b.text, position); n < len(b.text) {
			b.release()
			return
		}
		position += stride
		paused.Reset(idleTimeout)
		select {
		case blocks <- b:
			continue
		case <-ctx.Done():
		case <-paused.C:
			for range cap(blocks) {
				select {
				case waiting := <-blocks:
					waiting.release()
				default:
				}
			}
		}
		b.release()
		return
	}
}

// Close stops rendering. Leases that are out stay valid.
func (a *Ahead) Close() {
	for _, blocks := range a.workers {
		a.stop()
		for b := range blocks {
			b.release()
		}
	}
	a.current.release()
	a.workers, a.current, a.unread, a.straight = nil, nil, nil, 0
}
