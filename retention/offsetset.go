package retention

import (
	"math"
	"math/bits"
)

// offsetSet is a bit for each offset from first up to its highest member.
type offsetSet struct {
	first int64
	words []uint64
}

func (s *offsetSet) add(offset int64) {
	at := uint64(offset - s.first)
	if missing := int(at/64) + 1 - len(s.words); missing > 0 {
		s.words = append(s.words, make([]uint64, missing)...)
	}
	s.words[at/64] |= 1 << (at % 64)
}

func (s *offsetSet) has(offset int64) bool {
	at := uint64(offset - s.first)
	return at/64 < uint64(len(s.words)) && s.words[at/64]&(1<<(at%64)) != 0
}

// next returns the first member at or above offset, or math.MaxInt64.
func (s *offsetSet) next(offset int64) int64 {
	for at := max(offset-s.first, 0); at/64 < int64(len(s.words)); at += 64 - at%64 {
		if rest := s.words[at/64] >> (at % 64); rest != 0 {
			return s.first + at + int64(bits.TrailingZeros64(rest))
		}
	}
	return math.MaxInt64
}

// count returns the number of members in [from, to).
func (s *offsetSet) count(from, to int64) (n int) {
	for offset := s.next(from); offset < to; offset = s.next(offset + 1) {
		n++
	}
	return n
}
