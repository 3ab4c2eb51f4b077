//go:build !race

package archived

const sweepStride = 1
