//go:build !amd64

package batch

// Other processors have no vector code, so this leaves all the work to the plain loop.
func renderLinesAVX2(_, _ []byte, count int, _ int64) (written, used, left int) { return 0, 0, count }
