package view

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/cores"
)

const (
	// aheadAfter is how far a reader must have gone straight on to be worth rendering ahead for.
	aheadAfter = 2 << 20
	// maxWorkers is enough to render faster than the kernel copies.
	maxWorkers = 4
	// blocksPerCore lets each core that renders go on to one block while another waits for the reader.
	blocksPerCore = 2
	// maxAheadParts is the widest merge that is rendered ahead. A worker may have to seek to
	// each block, which in a wider one costs more than rendering the block.
	maxAheadParts = 16
)

// Ahead renders on other cores what a sequential reader will ask for next, while
// the kernel copies what it asked for last. It leaves one core to the reader and
// that copy, since a worker there would delay them. A reader that would have to
// wait for the workers renders a later block meanwhile, so that its core does not idle.
// It serves one goroutine at a time.
type Ahead struct {
	file  *File
	spare *Cores

	next, straight int64 // where a sequential read starts, and how far such reads have come

	queue   *blockQueue // nil unless it is rendering
	workers sync.WaitGroup
	ctx     context.Context
	stop    context.CancelFunc
	cursor  *Cursor // for the blocks that the reader renders
	current *block
	unread  []byte // of current
}

// Cores counts the readers that are being rendered ahead for. More of them than
// there are processors would gain nothing, and each holds a few blocks.
type Cores struct{ busy atomic.Int32 }

func (c *Cores) take() bool {
	if c.busy.Add(1) > int32(cores.Count) || cores.Count < 2 {
		c.busy.Add(-1)
		return false
	}
	return true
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
	if a.queue == nil {
		if a.straight <= aheadAfter || end-position < aheadAfter || len(a.file.spec.Parts) > maxAheadParts || !a.spare.take() {
			return nil, nil
		}
		a.start(position, end)
	}
	return a.nextLease(size)
}

func (a *Ahead) start(position, end int64) {
	workers := min(cores.Count-1, maxWorkers)
	ctx, stop := context.WithCancel(context.Background())
	queue := &blockQueue{slots: make(chan struct{}, blocksPerCore*(workers+1)), next: position, end: end}
	a.ctx, a.stop, a.queue, a.cursor = ctx, stop, queue, a.file.NewCursor(Limits{})
	var running atomic.Int32
	running.Store(int32(workers))
	for range workers {
		a.workers.Go(func() {
			a.file.renderAhead(ctx, queue)
			if running.Add(-1) == 0 {
				a.spare.busy.Add(-1)
			}
		})
	}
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
			a.current = a.nextBlock()
			if a.current == nil || a.current.text == nil {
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

// nextBlock returns nil if the workers have given up.
func (a *Ahead) nextBlock() *block {
	for b := a.queue.claimInsteadOfWaiting(); b != nil; b = a.queue.claimInsteadOfWaiting() {
		b.render(a.ctx, a.cursor)
	}
	return a.queue.take()
}

// renderAhead is a worker. It gives up at any trouble, and on a reader that has paused.
func (f *File) renderAhead(ctx context.Context, queue *blockQueue) {
	cursor := f.NewCursor(Limits{})
	defer cursor.Close()
	paused := time.NewTimer(idleTimeout)
	defer paused.Stop()
	for {
		select {
		case queue.slots <- struct{}{}:
		case <-ctx.Done():
			return
		case <-paused.C:
			queue.drop()
			return
		}
		if b := queue.claim(); b == nil || !b.render(ctx, cursor) {
			return
		}
		paused.Reset(idleTimeout)
	}
}

// Close stops rendering. Leases that are out stay valid.
func (a *Ahead) Close() {
	if a.queue != nil {
		a.stop()
		a.queue.drop()
		a.workers.Wait()
		a.cursor.Close()
	}
	a.current.release()
	a.queue, a.cursor, a.current, a.unread, a.straight = nil, nil, nil, nil, 0
}
