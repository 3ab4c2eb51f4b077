//go:build race

package archived

// The race detector makes a sweep ten times as slow.
const sweepStride = 23
