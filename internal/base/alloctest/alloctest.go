// Package alloctest measures allocation, for tests. It counts the whole process, so such a test must not run in parallel.
package alloctest

import (
	"math"
	"runtime"
)

// MinBytes returns the fewest bytes that were allocated during any of some runs of work.
// More than one run leaves out what background goroutines allocate now and then.
func MinBytes(runs int, work func()) int {
	fewest := math.MaxInt
	for range runs {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		work()
		runtime.ReadMemStats(&after)
		fewest = min(fewest, int(after.TotalAlloc-before.TotalAlloc))
	}
	return fewest
}
