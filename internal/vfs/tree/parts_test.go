package tree

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPartCostsNothingForTheOtherSegments(t *testing.T) {
	tree := newTestTree(t)
	write(t, tree, "t/config", "segment.bytes=1024")
	allocatedAfterAdding := func(segments int) uint64 {
		write(t, tree, "t/append", strings.Repeat(strings.Repeat("x", 900)+"\n", segments))
		least := ^uint64(0) // the background work allocates too
		for range 50 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			sizeOf(t, load(t, tree, "t/0/parts/00000000000000000001.txt", nil))
			runtime.ReadMemStats(&after)
			least = min(least, after.TotalAlloc-before.TotalAlloc)
		}
		return least
	}
	few := allocatedAfterAdding(10)
	assert.Less(t, allocatedAfterAdding(90), few*3/2)
}
