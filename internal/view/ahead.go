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
)

// Ahead renders on another core what a sequential reader will ask for next, while
// the kernel copies what it asked for last. It serves one goroutine at a time.
type Ahead struct {
	cursor *Cursor
	spare  *Cores

	next, straight int64 // where a sequential read starts, and how far such reads have come
	blocks         chan *block
	stop           context.CancelFunc
	current        *block
	unread         []byte // of current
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
	buffer [aheadBlockBytes]byte
	text   []byte
	users  atomic.Int32
}

var blockPool = sync.Pool{New: func() any { return new(block) }}

func (b *block) release() {
	if b != nil && b.users.Add(-1) == 0 {
		blockPool.Put(b)
	}
}

// Loan is rendered text that stays as it is until Return.
type Loan struct {
	Pieces [][]byte
	pieces [2][]byte
	blocks [2]*block
}

// Return gives the text back.
func (l *Loan) Return() {
	for _, b := range l.blocks {
		b.release()
	}
}

// NewAhead returns what renders ahead through the cursor.
func (c *Cursor) NewAhead(spare *Cores) *Ahead { return &Ahead{cursor: c, spare: spare} }

// Borrow is told of every read of size bytes, and lends their text if it has it.
// Otherwise it returns nil, and the caller reads through the cursor, where it also
// meets any error. Nothing is rendered past end.
func (a *Ahead) Borrow(position int64, size int, end int64) *Loan {
	if position != a.next {
		a.Close()
	}
	a.next = position + int64(size)
	if a.straight += int64(size); a.next > end || size > aheadBlockBytes {
		a.Close()
		return nil
	}
	if a.blocks == nil {
		if a.straight <= aheadAfter || end-position < aheadAfter || !a.spare.take() {
			return nil
		}
		var ctx context.Context
		ctx, a.stop = context.WithCancel(context.Background())
		a.blocks = make(chan *block, 1)
		go a.render(ctx, a.blocks, position, end)
	}
	return a.lend(size)
}

func (a *Ahead) lend(size int) *Loan {
	loan := new(Loan)
	loan.Pieces = loan.pieces[:0]
	for i := 0; size > 0; i++ {
		if len(a.unread) == 0 {
			a.current.release()
			if a.current = <-a.blocks; a.current == nil {
				loan.Return()
				a.Close()
				return nil
			}
			a.unread = a.current.text
		}
		n := min(size, len(a.unread))
		a.current.users.Add(1)
		loan.blocks[i], loan.Pieces = a.current, append(loan.Pieces, a.unread[:n])
		a.unread, size = a.unread[n:], size-n
	}
	return loan
}

// render sends full blocks, and a last one that reaches end. It gives up at any
// trouble, and on a reader that has paused.
func (a *Ahead) render(ctx context.Context, blocks chan *block, position, end int64) {
	defer close(blocks)
	defer a.spare.busy.Add(-1)
	paused := time.NewTimer(restAfter)
	defer paused.Stop()
	for position < end {
		b := blockPool.Get().(*block)
		b.users.Store(1)
		b.text = b.buffer[:min(end-position, aheadBlockBytes)]
		if n, _ := a.cursor.ReadAt(ctx, b.text, position); n < len(b.text) {
			b.release()
			return
		}
		position += int64(len(b.text))
		paused.Reset(restAfter)
		select {
		case blocks <- b:
			continue
		case <-ctx.Done():
		case <-paused.C:
			select {
			case waiting := <-blocks:
				waiting.release()
			default:
			}
		}
		b.release()
		return
	}
}

// Close stops rendering, and leaves the cursor to its owner. Loans stay good.
func (a *Ahead) Close() {
	if a.blocks != nil {
		a.stop()
		for b := range a.blocks {
			b.release()
		}
	}
	a.current.release()
	a.blocks, a.current, a.unread, a.straight = nil, nil, nil, 0
}
