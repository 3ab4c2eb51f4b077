package segment

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"slices"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/cores"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

const (
	// A block ends after so many bytes or keys.
	keyBlockBytes, keyBlockKeys = 256 << 10, 4 * maxFilterWords
	// Each core indexes about so many bytes at a time.
	minStretchBytes, maxStretchBytes = 2 * keyBlockBytes, 8 << 20
)

// extendKeyIndex reads the batches that the index lacks, up to an offset. If the file takes no more, the search reads them itself.
func (s *Segment) extendKeyIndex(ctx context.Context, search *keySearch, end int64) error {
	stretches, err := s.stretchesOf(ctx, search.covered, end)
	if err != nil {
		return err
	}
	out := keyIndexWriter{segment: s}
	defer out.close()
	for some := range slices.Chunk(stretches, cores.Count) {
		var all errgroup.Group
		entries := make([][][]byte, len(some))
		for i, stretch := range some {
			all.Go(func() (err error) {
				entries[i], err = s.keyEntries(ctx, stretch, stretch.To == end)
				return err
			})
		}
		if err := all.Wait(); err != nil {
			return err
		}
		made := slices.Concat(entries...)
		if len(made) > 0 && out.write(slices.Concat(made...), search.indexBytes) != nil {
			return nil //nolint:nilerr // as on a full disk
		}
		for _, entry := range made {
			search.take(entry)
		}
	}
	return nil
}

// stretchesOf cuts the offsets [from, to) between batches.
func (s *Segment) stretchesOf(ctx context.Context, from, to int64) (stretches []batch.Span, err error) {
	size := s.Summary().Bytes
	step := min(max(size/int64(cores.Count), minStretchBytes), maxStretchBytes)
	for position := step; position+step/2 < size; position += step {
		cut, err := s.OffsetNear(ctx, position)
		if err != nil {
			return nil, err
		} else if from < cut && cut < to {
			stretches, from = append(stretches, batch.Span{From: from, To: cut}), cut
		}
	}
	return append(stretches, batch.Span{From: from, To: to}), nil
}

// keyEntries indexes a stretch. It leaves out a short end of the last, or a growing log would get an entry for each search.
func (s *Segment) keyEntries(ctx context.Context, stretch batch.Span, isLast bool) (entries [][]byte, err error) {
	if err := s.folder.Pool.indexing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.folder.Pool.indexing.Release(1)
	block, records := keyBlock{filter: make(keyFilter, maxFilterWords)}, batch.GetReader()
	defer batch.PutReader(records)
	scanner := s.Scan(stretch.From)
	for b, err := range scanner.All(ctx, stretch.To) {
		if err == nil {
			err = block.add(b, records)
		}
		if err != nil && !errors.Is(err, fault.Damaged) {
			return nil, err
		}
		if block.isDamaged = block.isDamaged || err != nil; block.bytes >= keyBlockBytes || block.keys >= keyBlockKeys {
			entries = append(entries, block.finish(min(scanner.Offset(), stretch.To)))
		}
	}
	if block.bytes >= minSavedBytes || !isLast && (block.bytes > 0 || block.isDamaged) {
		entries = append(entries, block.finish(stretch.To))
	}
	return entries, nil
}

// keyBlock is the batches that the next entry is for.
type keyBlock struct {
	filter      keyFilter
	bytes, keys int
	isDamaged   bool
}

func (k *keyBlock) add(b batch.Batch, records *batch.Reader) error {
	if k.bytes += len(b); b.Control() {
		return nil
	}
	var rec batch.Record
	for records.Reset(b); records.Next(&rec); {
		if len(rec.Key) > 0 {
			k.filter.add(hashKey(rec.Key))
			k.keys++
		}
	}
	return records.Err()
}

// finish returns the entry, and starts the next block.
func (k *keyBlock) finish(next int64) []byte {
	var filter keyFilter
	if k.isDamaged {
		filter = anyKey
	} else if k.keys > 0 {
		filter = k.filter.folded()
	}
	entry := make([]byte, 0, keyEntryHeadBytes+8*len(filter)+crc32.Size)
	entry = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(entry, uint64(next)), uint32(len(filter)))
	for _, word := range filter {
		entry = binary.BigEndian.AppendUint64(entry, word)
	}
	if k.keys > 0 {
		clear(k.filter)
	}
	*k = keyBlock{filter: k.filter}
	return binary.BigEndian.AppendUint32(entry, crc32.Checksum(entry, castagnoli))
}

// keyIndexWriter makes no file until there is an entry for it.
type keyIndexWriter struct {
	segment *Segment
	file    disk.File
}

func (w *keyIndexWriter) write(entries []byte, position int64) error {
	if w.file == nil {
		if err := w.open(position); err != nil {
			return err
		}
	}
	_, err := w.file.WriteAt(entries, position)
	return err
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
