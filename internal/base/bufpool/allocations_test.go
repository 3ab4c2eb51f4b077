//go:build !race

package bufpool

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The race detector makes a sync.Pool drop items at random.
func TestReuseAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		Put(Get(100))
		Put(Get(MaxBytes))
		Put(nil)
	}))
}
