package kernel

import (
	"sync"
	"sync/atomic"
)

// MaxBytes is the most that the kernel passes in one read or write.
const MaxBytes = 1 << 20

const (
	pageBytes = 4096
	// The kernel gives no request to a buffer that could not hold the largest.
	requestBytes = MaxBytes + pageBytes
)

type requestBuffer [requestBytes]byte

// touch makes the kernel give the buffer its pages. If it had to find one while it copies a request
// in, and the server were killed just then, the caller would get EIO and not a second try.
func (b *requestBuffer) touch() *requestBuffer {
	for i := 0; i < len(b); i += pageBytes {
		b[i] = 1
	}
	b[len(b)-1] = 1
	return b
}

var (
	// These are not on the heap, where their size would start a garbage collection at the first request.
	staticBuffers [maxSleepers + 1]struct {
		taken   atomic.Bool
		touched bool
		buffer  requestBuffer
	}
	extraBuffers = sync.Pool{New: func() any { return new(requestBuffer).touch() }}
)

func takeRequestBuffer() *requestBuffer {
	for i := range staticBuffers {
		if static := &staticBuffers[i]; static.taken.CompareAndSwap(false, true) {
			if !static.touched {
				static.touched = true
				static.buffer.touch()
			}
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
