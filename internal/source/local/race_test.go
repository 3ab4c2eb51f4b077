//go:build race

package local

// The race detector makes a whole sweep too slow.
const longStride = 13
