package view

import (
	"maps"
	"slices"
	"sync"
	"time"

	"topicfs/internal/base/budget"
)

const (
	// maxAllowance is the most that one Cursor or Stream keeps in buffers.
	maxAllowance = 128 << 20
	// reclaimGap is the minimum time between two searches for idle readers.
	reclaimGap = 100 * time.Millisecond
)

// Limits bounds what a Cursor or a Stream keeps between its reads. The zero value leaves only its own maximum.
type Limits struct {
	// Buffers is for what can be read again.
	Buffers *Buffers
	// Account is for the rest of a record that has been read in part.
	Account budget.Account
}

// Buffers bounds the batches that all readers keep, and is shared evenly among those that keep any. A reader
// that is refused room reads its batches again, and so is only slower. It is safe for concurrent use.
type Buffers struct {
	limit int

	mu          sync.Mutex
	held        int
	holders     map[*quota]bool
	reclaimedAt time.Time
}

// NewBuffers returns room for so many bytes. The budget keeps it for good, so a process should make only one.
func NewBuffers(limit int) *Buffers {
	b := &Buffers{limit: limit, holders: map[*quota]bool{}}
	budget.OnShortage(b.reclaim)
	return b
}

// quota is one merger's part of the Buffers.
type quota struct {
	shared *Buffers // may be nil
	// releaseIfIdle is called on a goroutine of its own when another reader is short of room.
	releaseIfIdle func()
	held          int
}

// allowance is how much the merger may hold now.
func (q *quota) allowance() int {
	if q.shared == nil {
		return maxAllowance
	}
	q.shared.mu.Lock()
	defer q.shared.mu.Unlock()
	return q.shared.allowanceOf(q)
}

func (b *Buffers) allowanceOf(q *quota) int {
	holders := len(b.holders)
	if q.held == 0 {
		holders++
	}
	return min(b.limit/holders, maxAllowance)
}

// take claims n more bytes, or reports false. Giving back, with a negative n, always succeeds.
func (q *quota) take(n int) bool {
	b := q.shared
	switch {
	case n == 0:
		return true
	case b == nil:
		if n > 0 && q.held+n > maxAllowance {
			return false
		}
		q.held += n
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > 0 && (q.held+n > b.allowanceOf(q) || b.held+n > b.limit || n > budget.Buffers.Room()) {
		b.reclaimLocked()
		return false
	}
	budget.Buffers.Force(n)
	b.held, q.held = b.held+n, q.held+n
	b.holders[q] = true
	if q.held == 0 {
		delete(b.holders, q)
	}
	return true
}

// reclaim asks idle readers to release their buffers, when another reader is short of room. b may be nil.
// It is not done sooner, since a stream that keeps its buffers can still read records that cleaning has dropped.
func (b *Buffers) reclaim() {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.reclaimLocked()
	}
}

func (b *Buffers) reclaimLocked() {
	if time.Since(b.reclaimedAt) < reclaimGap {
		return
	}
	b.reclaimedAt = time.Now()
	holders := slices.Collect(maps.Keys(b.holders))
	go func() {
		for _, q := range holders {
			q.releaseIfIdle()
		}
	}()
}
