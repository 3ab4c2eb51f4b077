package kernel

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARequestBufferHasOneHolderAndTheStandingOnesComeBack(t *testing.T) {
	for range 2 {
		held := map[*requestBuffer]bool{}
		for range 3 * len(staticBuffers) {
			buffer := takeRequestBuffer()
			require.False(t, held[buffer])
			held[buffer] = true
		}
		for i := range staticBuffers {
			assert.True(t, held[staticBuffers[i].buffer])
		}
		for buffer := range held {
			returnRequestBuffer(buffer)
		}
	}
}
