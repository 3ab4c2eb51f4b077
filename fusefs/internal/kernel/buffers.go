package kernel

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// MaxBytes is the most that the kernel passes in one read or write.
const MaxBytes = 1 << maxBytesShift

const (
	minBytesShift, maxBytesShift = 12, 20
	// The kernel gives no request to a buffer that could not hold the largest.
	requestBytes = MaxBytes + 4096
)

type requestBuffer [requestBytes]byte

var (
	// Most requests touch one page of their buffer. On the heap all of it would count, and
	// be cleared, which brings on a collection and hundreds of page faults at the first lookup.
	staticBuffers [maxSleepers + 1]struct {
		taken  atomic.Bool
		buffer requestBuffer
	}
	extraBuffers = sync.Pool{New: func() any { return new(requestBuffer) }}

	// Replies have a pool for each power of two, since a slow read keeps its buffer.
	replyBuffers [maxBytesShift + 1]sync.Pool
)

func takeRequestBuffer() *requestBuffer {
	for i := range staticBuffers {
		if static := &staticBuffers[i]; static.taken.CompareAndSwap(false, true) {
			return &static.buffer
		}
	}
	return extraBuffers.Get().(*requestBuffer)
}

func returnRequestBuffer(buffer *requestBuffer) {
	for i := range staticBuffers {
		if static := &staticBuffers[i]; buffer == &static.buffer {
			static.taken.Store(false)
			return
		}
	}
	extraBuffers.Put(buffer)
}

func replyShift(size int) int {
	return min(max(bits.Len(uint(max(size, 1)-1)), minBytesShift), maxBytesShift)
}

func takeReplyBuffer(size int) *[]byte {
	shift := replyShift(size)
	if buffer, ok := replyBuffers[shift].Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, 1<<shift))
}

func returnReplyBuffer(buffer *[]byte) { replyBuffers[replyShift(len(*buffer))].Put(buffer) }
