package segment

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"slices"

	"topicfs/internal/base/disk"
)

// A position index that was built on demand carries its own checksum. Its entries are
// followed by the boundary where it ends, the entries' CRC, and a CRC of those two.
const trailerBytes = positionEntryBytes + 4 + 4

// extend measures on until the ruler covers offset.
func (r *Ruler) extend(ctx context.Context, offset int64) error {
	r.buildMu.Lock()
	defer r.buildMu.Unlock()
	if r.covered().offset >= offset {
		return nil
	}
	return r.walk(ctx, r.covered(), offset, func(from, to boundary, _ bool) {
		r.segment.mu.Lock()
		defer r.segment.mu.Unlock()
		r.built.addSparse(from)
		r.end = to
	})
}

// remeasure replaces entries whose file has gone bad.
func (r *Ruler) remeasure() error {
	r.buildMu.Lock()
	defer r.buildMu.Unlock()
	fresh := &Ruler{segment: r.segment, measure: r.measure, built: positionIndex{origin: r.built.origin}, end: r.built.origin}
	if err := fresh.extend(context.Background(), r.covered().offset); err != nil {
		return err
	}
	r.segment.mu.Lock()
	defer r.segment.mu.Unlock()
	r.built.unmap()
	r.built, r.end, r.saved = fresh.built, fresh.end, 0
	return nil
}

// loadOnce loads what an earlier run saved. A bad file only costs the time to measure again.
func (r *Ruler) loadOnce() {
	r.buildMu.Lock()
	defer r.buildMu.Unlock()
	if r.saved >= 0 {
		return
	}
	r.saved = 0
	s := r.segment
	if s.folder.ExtrasPath == "" || r.measure.TrySize != nil {
		return
	}
	trailer, entriesBytes, err := readTrailer(s.folder.Pool.disk, s.positionsPath(r.measure.Name))
	if err != nil {
		return
	}
	end, crc, ok := decodeTrailer(trailer)
	if !ok || entriesBytes%positionEntryBytes != 0 || end.position > s.end().position {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.built.index = storedIndex(checksum{Bytes: uint32(entriesBytes), CRC: crc})
	r.end, r.saved = end, end.position
}

func decodeTrailer(trailer []byte) (end boundary, entriesCRC uint32, ok bool) {
	ok = binary.BigEndian.Uint32(trailer[positionEntryBytes+4:]) == crc32.Checksum(trailer[:positionEntryBytes+4], castagnoli)
	return decodeBoundary(trailer), binary.BigEndian.Uint32(trailer[positionEntryBytes:]), ok
}

func readTrailer(fsys disk.FS, path string) (trailer []byte, at int64, err error) {
	file, err := fsys.Open(path, disk.ReadOnly)
	if err != nil {
		return nil, 0, err
	}
	defer closeQuietly(file)
	size, err := file.Size()
	if err != nil {
		return nil, 0, err
	}
	if size < trailerBytes {
		return nil, 0, errBadIndex
	}
	trailer = make([]byte, trailerBytes)
	_, err = file.ReadAt(trailer, size-trailerBytes)
	return trailer, size - trailerBytes, err
}

func encodeTrailer(end boundary, entriesCRC uint32) []byte {
	trailer := binary.BigEndian.AppendUint32(appendBoundary(nil, end), entriesCRC)
	return binary.BigEndian.AppendUint32(trailer, crc32.Checksum(trailer, castagnoli))
}

// withoutTrailer returns the entries of a file that ends in a trailer, if both checksums hold.
func withoutTrailer(content []byte) (entries []byte, valid bool) {
	if at := len(content) - trailerBytes; at >= 0 {
		if _, crc, ok := decodeTrailer(content[at:]); ok && crc == crc32.Checksum(content[:at], castagnoli) {
			return content[:at], true
		}
	}
	return nil, false
}

// SaveExtras writes out the time blocks, and the position indexes that were built on demand.
// It leaves what lies past durable, since a crash could cut the log back from there.
func (s *Segment) SaveExtras(durable Summary) error {
	s.mu.Lock()
	rulers := slices.Collect(maps.Values(s.rulers))
	s.mu.Unlock()
	err := s.saveBlocks(durable)
	for _, r := range rulers {
		err = errors.Join(err, r.save(durable.Bytes))
	}
	return err
}

func (r *Ruler) save(durable int64) error {
	if r.measure.TrySize != nil {
		return nil
	}
	if !r.buildMu.TryLock() {
		return nil // it is still growing, and a later call will find it
	}
	defer r.buildMu.Unlock()
	s := r.segment
	s.mu.Lock()
	pending, end, closed := r.built.index, r.end, s.closed != nil
	s.mu.Unlock()
	if closed || end.position <= max(r.saved, 0) || end.position > durable || s.folder.shortOfRoom() {
		return nil
	}
	sum := pending.sum
	pending.tail = slices.Concat(pending.tail, encodeTrailer(end, sum.CRC))
	pending.sum.Bytes += trailerBytes
	if err := pending.writeTail(s.folder.Pool.disk, s.positionsPath(r.measure.Name)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.built.markStored(sum)
	r.saved = end.position
	return nil
}
