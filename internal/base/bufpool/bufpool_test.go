package bufpool

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABufferHasTheSizeOfItsClass(t *testing.T) {
	for size, want := range map[int]int{0: 4096, 1: 4096, 4096: 4096, 4097: 8192, MaxBytes: MaxBytes, MaxBytes + 1: MaxBytes + 1} {
		for range 2 { // the second may be a reused one
			buffer := Get(size)
			assert.Len(t, *buffer, want, "for %d bytes", size)
			Put(buffer)
		}
	}
}
