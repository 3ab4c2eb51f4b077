package kernel

import (
	"math/bits"
	"sync"
)

// MostBytes is the most that the kernel passes in one read or write.
const MostBytes = 1 << mostBytesShift

const (
	leastBytesShift, mostBytesShift = 12, 20
	// The kernel gives no request to a buffer that could not hold the largest.
	requestBytes = MostBytes + 4096
)

var (
	requestBuffers = sync.Pool{New: func() any { return new([requestBytes]byte) }}
	// Replies have a pool for each power of two, since a slow read keeps its buffer.
	replyBuffers [mostBytesShift + 1]sync.Pool
)

func replyShift(size int) int {
	return min(max(bits.Len(uint(max(size, 1)-1)), leastBytesShift), mostBytesShift)
}

func takeReplyBuffer(size int) *[]byte {
	shift := replyShift(size)
	if buffer, ok := replyBuffers[shift].Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, 1<<shift))
}

func returnReplyBuffer(buffer *[]byte) { replyBuffers[replyShift(len(*buffer))].Put(buffer) }
