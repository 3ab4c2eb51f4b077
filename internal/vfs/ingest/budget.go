package ingest

import (
	"sync/atomic"

	"topicfs/internal/base/fault"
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
		if n > 0 && held+int64(n) > b.limit {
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

// maxKeptBytes is the largest buffer that an idle writer keeps outside the budget.
const maxKeptBytes = 4 << 10

// held is bytes that wait for their end, counted against a budget.
type held struct {
	budget *Budget
	bytes  []byte
	saved  int // how many of them are as they were at the last State
}

func (h *held) add(p []byte) error {
	err := h.budget.Take(len(p))
	if err == nil {
		h.bytes = append(h.bytes, p...)
	}
	return err
}

// complete adds the end of a line. It is never refused, since storing the line frees all of it.
func (h *held) complete(p []byte) {
	h.budget.held.Add(int64(len(p)))
	h.bytes = append(h.bytes, p...)
}

// replace holds p instead, or fails and changes nothing.
func (h *held) replace(p []byte) error {
	if len(h.bytes)+len(p) == 0 {
		return nil
	}
	if err := h.budget.Take(len(p) - len(h.bytes)); err != nil {
		return err
	}
	if cap(h.bytes) > max(2*len(p), maxKeptBytes) {
		h.bytes = nil
	}
	h.bytes, h.saved = append(h.bytes[:0], p...), 0
	return nil
}

func (h *held) truncate(size int) {
	h.budget.Give(len(h.bytes) - size)
	h.bytes, h.saved = h.bytes[:size], min(h.saved, size)
	if size == 0 && cap(h.bytes) > maxKeptBytes {
		h.bytes = nil
	}
}

// take hands the bytes over to the caller.
func (h *held) take() []byte {
	bytes := h.bytes
	h.truncate(0)
	h.bytes = nil
	return bytes
}
