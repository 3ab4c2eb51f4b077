package ingest

import (
	"topicfs/internal/base/budget"
	"topicfs/internal/source"
)

// maxKeptBytes is the largest buffer that an idle writer keeps outside the budget.
const maxKeptBytes = 4 << 10

// held is bytes that wait for their end, counted against a budget.
type held struct {
	budget budget.Account
	// room, unless nil, keeps space on the disk for the bytes. A close may store
	// them, and shells ignore an error there, so a full disk must fail the write.
	room  source.Room
	bytes []byte
	saved int // how many of them are as they were at the last State
}

// reserve makes sure of the memory and the room for so many bytes in all, or fails and changes nothing.
func (h *held) reserve(size int) error {
	more := size - len(h.bytes)
	if err := h.budget.Take(more); err != nil || h.room == nil {
		return err
	}
	err := h.room.Hold(size)
	if err != nil {
		h.budget.Force(-more)
	}
	return err
}

func (h *held) add(p []byte) error {
	err := h.reserve(len(h.bytes) + len(p))
	if err == nil {
		h.bytes = append(h.bytes, p...)
	}
	return err
}

// resume takes over what an earlier process held, even if the budget or the disk has no room for it now.
func (h *held) resume(p []byte) {
	h.complete(p)
	if h.room != nil {
		_ = h.room.Hold(len(p))
	}
}

// complete adds the end of a line. It is never refused, since storing the line frees all of it.
func (h *held) complete(p []byte) {
	h.budget.Force(len(p))
	h.bytes = append(h.bytes, p...)
}

// replace holds p instead, or fails and changes nothing.
func (h *held) replace(p []byte) error {
	if len(h.bytes)+len(p) == 0 {
		return nil
	}
	if err := h.reserve(len(p)); err != nil {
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
	if size == 0 && h.room != nil {
		_ = h.room.Hold(0) // giving room back cannot fail
	}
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
