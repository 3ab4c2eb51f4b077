package format

import (
	"sync/atomic"

	"topicfs/internal/fault"
)

// Budget bounds the bytes that a mount holds for its clients: unfinished lines,
// unread receipts and open keys. It is safe for concurrent use.
type Budget struct {
	limit int64
	held  atomic.Int64
}

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64) *Budget { return &Budget{limit: bytes} }

// Take claims n bytes, or fails with fault.OverLimit and claims none.
func (b *Budget) Take(n int) error {
	for {
		held := b.held.Load()
		if held+int64(n) > b.limit {
			return fault.OverLimit.Errorf("unfinished lines, unread receipts and open keys would take over the limit of %d bytes", b.limit).
				Remedy("end the lines, read the receipts or close the files that other writers hold open")
		}
		if b.held.CompareAndSwap(held, held+int64(n)) {
			return nil
		}
	}
}

// Give hands back n bytes that were taken.
func (b *Budget) Give(n int) { b.held.Add(-int64(n)) }

// mostKeptBytes is the largest buffer that an idle writer keeps outside the budget.
const mostKeptBytes = 4 << 10

// held is bytes that wait for their end, counted against a budget.
type held struct {
	budget *Budget
	bytes  []byte
}

func (h *held) add(p []byte) error {
	err := h.budget.Take(len(p))
	if err == nil {
		h.bytes = append(h.bytes, p...)
	}
	return err
}

func (h *held) truncate(size int) {
	h.budget.Give(len(h.bytes) - size)
	h.bytes = h.bytes[:size]
	if size == 0 && cap(h.bytes) > mostKeptBytes {
		h.bytes = nil
	}
}
