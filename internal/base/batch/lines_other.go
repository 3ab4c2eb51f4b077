//go:build !amd64

package batch

// Other processors have no vector code, so these leave all the work to the plain loops.

var useAVX2 = false

func findLinesAVX2([]byte, []Line) (found, next int) { return 0, 0 }

func layOutLinesAVX2(_, _ []byte, delta, _ int) (written, used, nextDelta int) { return 0, 0, delta }

func layOutPairsAVX2([]byte, []Pair, int64) (added int) { return 0 }
