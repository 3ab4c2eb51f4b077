package batch

import "golang.org/x/sys/cpu"

// useAVX2 is false under GODEBUG=cpu.avx2=off, which is how the plain code is tested on any machine.
var useAVX2 = cpu.X86.HasAVX2

// findLinesAVX2 begins FindLines. It returns how many lines it has found, and where the next one starts.
//
//go:noescape
func findLinesAVX2(text []byte, lines []Line) (found, next int)

// layOutLinesAVX2 begins the loop of fillWithLines. It may overwrite vectorBytes past the length of data.
//
//go:noescape
func layOutLinesAVX2(data, text []byte, delta, maxLength int) (written, used, nextDelta int)

// layOutPairsAVX2 does what addPair does for the first pairs, and returns how many those are. It stops at one that needs Add.
//
//go:noescape
func layOutPairsAVX2(text []byte, pairs []Pair, timestamp int64) (added int)
