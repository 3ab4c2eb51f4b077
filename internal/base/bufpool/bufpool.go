// Package bufpool reuses byte buffers. It has a pool for each power of two, so that a caller who
// keeps a buffer for long holds at most twice what it asked for.
package bufpool

import (
	"math/bits"
	"sync"
)

const (
	minShift, maxShift = 12, 21
	// MaxBytes is the size of the largest buffer that is reused.
	MaxBytes = 1 << maxShift
)

var pools [maxShift + 1]sync.Pool

func shiftFor(size int) int { return bits.Len(uint(max(size, 1<<minShift) - 1)) }

// Get returns a buffer of at least size bytes, which holds whatever its last user left in it.
// It is a pointer because a pool would have to allocate to hold a slice.
func Get(size int) *[]byte {
	if size > MaxBytes {
		return new(make([]byte, size))
	}
	shift := shiftFor(size)
	if buffer, ok := pools[shift].Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, 1<<shift))
}

// Put takes back a buffer from Get, whose length must not have been changed. It ignores nil.
func Put(buffer *[]byte) {
	if buffer != nil && len(*buffer) <= MaxBytes {
		pools[shiftFor(len(*buffer))].Put(buffer)
	}
}
