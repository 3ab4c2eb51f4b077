package segment

import (
	"bufio"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math"
	"math/bits"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// A writer may put a key in any partition, so its hash does not tell where its records are. The key index does:
// it has a filter of the keys in each block of a segment's batches. The first search makes it, and later ones add to it.

const (
	keysExt = "keys1"
	// An entry has the offset after its block, the number of words in its filter, the words, and a CRC of all that.
	keyEntryHeadBytes = 8 + 4
	// fewOffsets are read sooner than the index is.
	fewOffsets = 256
)

// keySearch is how far a search has got in a segment.
type keySearch struct {
	hash     keyHash
	from, to int64
	spans    []batch.Span
	// The index has the offsets below covered, in so many bytes.
	covered, indexBytes int64
}

// AppendKeySpans adds the stretches of [from, to) that may hold a record of a key.
// It indexes only the offsets below durable, since a crash could give the others to new records.
func (s *Segment) AppendKeySpans(ctx context.Context, spans []batch.Span, from, to, durable int64, key string) (_ []batch.Span, err error) {
	end := s.Summary().Next
	search := keySearch{hash: hashKey([]byte(key)), from: max(from, s.base), to: min(to, end), spans: spans, covered: s.base}
	if search.to-search.from > fewOffsets && s.folder.ExtrasPath != "" && !s.folder.Broker {
		if err := s.keysLock.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer s.keysLock.Release(1)
		s.readKeyIndex(&search, end)
		if end = min(end, durable); search.covered < min(end, search.to) && !s.mode.readOnly && !s.folder.shortOfRoom() {
			err = s.extendKeyIndex(ctx, &search, end)
		}
	}
	return batch.AppendSpan(search.spans, batch.Span{From: max(search.covered, search.from), To: search.to}), err
}

// take notes an entry of the index.
func (k *keySearch) take(entry []byte) {
	next, filter := int64(binary.BigEndian.Uint64(entry)), entry[keyEntryHeadBytes:len(entry)-crc32.Size]
	span := batch.Span{From: max(k.covered, k.from), To: min(next, k.to)}
	if words := len(filter) / 8; words > 0 && span.From < span.To && binary.BigEndian.Uint64(filter[8*k.hash.word(words):])&k.hash.mask() == k.hash.mask() {
		k.spans = batch.AppendSpan(k.spans, span)
	}
	k.covered, k.indexBytes = next, k.indexBytes+int64(len(entry))
}

// readKeyIndex stops at the first entry that is missing or bad, for whatever reason. That only costs the time to read the batches.
func (s *Segment) readKeyIndex(search *keySearch, end int64) {
	file, err := s.folder.Pool.disk.Open(s.positionsPath(keysExt), disk.ReadOnly)
	if err != nil {
		return
	}
	defer closeQuietly(file)
	in := bufio.NewReaderSize(io.NewSectionReader(file, 0, math.MaxInt64), 2*8*maxFilterWords)
	for {
		head, err := in.Peek(keyEntryHeadBytes)
		if err != nil {
			return
		}
		next, words := int64(binary.BigEndian.Uint64(head)), binary.BigEndian.Uint32(head[8:])
		if next <= search.covered || next > end || words > maxFilterWords || bits.OnesCount32(words) > 1 {
			return
		}
		size := keyEntryHeadBytes + 8*int(words)
		entry, err := in.Peek(size + crc32.Size)
		if err != nil || crc32.Checksum(entry[:size], castagnoli) != binary.BigEndian.Uint32(entry[size:]) {
			return
		}
		search.take(entry)
		_, _ = in.Discard(len(entry)) // they have been peeked at
	}
}
