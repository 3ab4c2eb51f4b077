package segment

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"math/bits"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// A writer may put a key in any partition, so its hash does not tell where its records are. The key index does:
// it has a filter of the keys in each block of a segment's batches. The first search makes it, and later ones add to it.

const (
	keysExt = "keys1"
	// A block ends after so many bytes or keys.
	keyBlockBytes, keyBlockKeys = 256 << 10, 4 * maxFilterWords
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

// KeySpans returns the stretches of [from, to) that may hold a record of a key.
// It indexes only the offsets below durable, since a crash could give the others to new records.
func (s *Segment) KeySpans(ctx context.Context, from, to, durable int64, key string) (spans []batch.Span, err error) {
	end := s.Summary().Next
	search := keySearch{hash: hashKey([]byte(key)), from: max(from, s.base), to: min(to, end), covered: s.base}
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

// extendKeyIndex reads the batches that the index lacks, up to an offset. If the file takes no more, the search reads them itself.
func (s *Segment) extendKeyIndex(ctx context.Context, search *keySearch, end int64) error {
	out := keyIndexWriter{segment: s}
	defer out.close()
	filter, records := make(keyFilter, maxFilterWords), batch.GetReader()
	defer batch.PutReader(records)
	var rec batch.Record
	var bytes, keys int
	var isDamaged bool
	scanner := s.Scan(search.covered)
	for b, err := range scanner.All(ctx, end) {
		if err != nil && !IsDamage(err) {
			return err
		}
		if err == nil && !b.Control() {
			for records.Reset(b); records.Next(&rec); {
				if len(rec.Key) > 0 {
					filter.add(hashKey(rec.Key))
					keys++
				}
			}
			if err = records.Err(); records.Refusal() != nil {
				return err
			}
		}
		bytes, isDamaged = bytes+len(b), isDamaged || err != nil
		next := min(scanner.Offset(), end)
		if bytes < keyBlockBytes && keys < keyBlockKeys && (next < end || bytes < minSavedBytes) {
			continue
		}
		block := keyFilter(nil)
		if isDamaged {
			block = anyKey
		} else if keys > 0 {
			block = filter.folded()
		}
		entry, err := out.write(search.indexBytes, next, block)
		if err != nil {
			return nil //nolint:nilerr // as on a full disk
		}
		if search.take(entry); keys > 0 {
			clear(filter)
		}
		bytes, keys, isDamaged = 0, 0, false
	}
	return nil
}

// keyIndexWriter makes no file until there is an entry for it.
type keyIndexWriter struct {
	segment *Segment
	file    disk.File
	entry   []byte
}

func (w *keyIndexWriter) write(position, next int64, filter keyFilter) (entry []byte, err error) {
	if w.file == nil {
		if err := w.open(position); err != nil {
			return nil, err
		}
	}
	entry = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(slices.Grow(w.entry[:0], 8*len(filter)), uint64(next)), uint32(len(filter)))
	for _, word := range filter {
		entry = binary.BigEndian.AppendUint64(entry, word)
	}
	w.entry = binary.BigEndian.AppendUint32(entry, crc32.Checksum(entry, castagnoli))
	_, err = w.file.WriteAt(w.entry, position)
	return w.entry, err
}

// open cuts off what follows the good entries.
func (w *keyIndexWriter) open(size int64) error {
	if w.segment.Closed() { // its folder may be another topic's by now
		return fs.ErrClosed
	}
	fsys, path := w.segment.folder.Pool.disk, w.segment.positionsPath(keysExt)
	file, err := fsys.Open(path, disk.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = fsys.Open(path, disk.Create)
	}
	if err != nil {
		return err
	}
	w.file = file
	return file.Truncate(size)
}

// close leaves no index of a segment that was erased meanwhile.
func (w *keyIndexWriter) close() {
	if w.file == nil {
		return
	}
	if w.segment.Closed() {
		_ = w.file.Truncate(0) // the next start removes it in any case
	}
	closeQuietly(w.file)
}
