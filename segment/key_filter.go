package segment

import (
	"math/bits"

	"github.com/cespare/xxhash/v2"
)

// keyFilter is a Bloom filter in which all four bits of a key lie in one word, so that a key costs one
// access to memory. Its length is a power of two, or 0 if it has no key.
type keyFilter []uint64

// maxFilterWords gives 16 bits to each of 65,536 keys. A batch with more only makes the filter say yes more often.
const maxFilterWords = 1 << 14

// anyKey stands for batches that cannot be read, so that a search gets to them and meets their error.
var anyKey = keyFilter{1<<64 - 1}

// keyHash is stored in effect, so it never changes.
type keyHash uint64

func hashKey(key []byte) keyHash { return keyHash(xxhash.Sum64(key)) }

func (h keyHash) word(words int) int { return int(h) & (words - 1) }
func (h keyHash) mask() uint64       { return 1<<(h>>40&63) | 1<<(h>>46&63) | 1<<(h>>52&63) | 1<<(h>>58) }

func (f keyFilter) add(h keyHash) { f[h.word(len(f))] |= h.mask() }

// folded overwrites the filter with a shorter one for the same keys. It lays one half over the other for
// as long as that leaves two thirds of the bits clear, which is wrong about one or two keys in a hundred.
func (f keyFilter) folded() keyFilter {
	for len(f) > 1 {
		lower, upper, set := f[:len(f)/2], f[len(f)/2:], 0
		for i, word := range lower {
			set += bits.OnesCount64(word | upper[i])
		}
		if 3*set > 64*len(lower) {
			break
		}
		for i, word := range upper {
			lower[i] |= word
		}
		f = lower
	}
	return f
}
