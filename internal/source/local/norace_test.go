//go:build !race

package local

const longStride = 1
