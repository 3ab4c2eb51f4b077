package engine

import (
	"sync"
	"sync/atomic"
	"weak"
)

// pendingPool reuses buffers. Those that grew beyond maxBytes are left to the garbage collector.
type pendingPool struct {
	maxBytes int
	all      sync.Pool
	// last stands in for all, if keepsOne. A sync.Pool hides an item from other processors, and
	// growing a second large buffer sets off the collections that take the first.
	last     atomic.Pointer[weak.Pointer[pendingBatches]]
	keepsOne bool
}

// Transactions have a pool of their own, so that small writes do not keep large buffers alive.
var writePool, transactionPool = &pendingPool{maxBytes: 8 << 20}, &pendingPool{maxBytes: 64 << 20, keepsOne: true}

func (pool *pendingPool) get() (b *pendingBatches) {
	if !pool.keepsOne {
		b, _ = pool.all.Get().(*pendingBatches)
	} else if last := pool.last.Swap(nil); last != nil {
		b = last.Value()
	}
	if b == nil {
		b = &pendingBatches{pool: pool}
	}
	return b
}

func (pool *pendingPool) put(b *pendingBatches) {
	if pool.keepsOne {
		pool.last.Store(new(weak.Make(b)))
	} else {
		pool.all.Put(b)
	}
}
