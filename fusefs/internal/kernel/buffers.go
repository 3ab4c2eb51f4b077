package kernel

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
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

const staticBufferCount, hugePageBytes = maxSleepers + 1, 2 << 20

var (
	// staticRoom is not on the heap, where its size would start a garbage collection at the first request.
	staticRoom    [hugePageBytes + staticBufferCount*requestBytes]byte
	staticBuffers = cutStaticRoom()
	extraBuffers  = sync.Pool{New: func() any { return new(requestBuffer).touch() }}
)

type staticBuffer struct {
	taken   atomic.Bool
	touched bool
	buffer  *requestBuffer
}

// cutStaticRoom puts the buffer that is used most on a huge page. The kernel looks
// up each page of a buffer as it copies a request in, and finds a huge one sooner.
func cutStaticRoom() *[staticBufferCount]staticBuffer {
	room := staticRoom[-uintptr(unsafe.Pointer(&staticRoom))%hugePageBytes:]
	_ = unix.Madvise(room[:hugePageBytes], unix.MADV_HUGEPAGE) // small pages work too
	buffers := new([staticBufferCount]staticBuffer)
	for i := range buffers {
		buffers[i].buffer = (*requestBuffer)(room[i*requestBytes:])
	}
	return buffers
}

func takeRequestBuffer() *requestBuffer {
	for i := range staticBuffers {
		if static := &staticBuffers[i]; static.taken.CompareAndSwap(false, true) {
			if !static.touched {
				static.touched = true
				static.buffer.touch()
			}
			return static.buffer
		}
	}
	return extraBuffers.Get().(*requestBuffer)
}

func returnRequestBuffer(buffer *requestBuffer) {
	for i := range staticBuffers {
		if static := &staticBuffers[i]; buffer == static.buffer {
			static.taken.Store(false)
			return
		}
	}
	extraBuffers.Put(buffer)
}
