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

// extend measures on until the index covers offset.
func (p *PositionIndex) extend(ctx context.Context, offset int64) error {
	if p.ofLines && p.segment.folder.ReadUncommitted {
		return nil
	} else if p.ofLines {
		return p.segment.measureAborted(ctx, offset)
	}
	if p.covered().offset >= offset {
		return nil
	}
	if err := p.building.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.building.Release(1)
	return p.walk(ctx, p.covered(), offset, func(from, to boundary, _ bool) {
		p.segment.mu.Lock()
		defer p.segment.mu.Unlock()
		p.built.addSparse(from)
		p.end = to
	})
}

// remeasure replaces entries whose file has gone bad.
func (p *PositionIndex) remeasure(ctx context.Context) error {
	if err := p.building.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.building.Release(1)
	fresh := p.segment.newPositionIndex(p.measure, p.built.origin)
	if err := fresh.extend(ctx, p.covered().offset); err != nil {
		return err
	}
	p.segment.mu.Lock()
	defer p.segment.mu.Unlock()
	p.built.unmap()
	p.built, p.end, p.saved = fresh.built, fresh.end, 0
	return nil
}

// isSaved reports whether the index has a file. In topicfs's own folders, that leaves out aborted records.
func (p *PositionIndex) isSaved() bool {
	folder := p.segment.folder
	return folder.ExtrasPath != "" && p.measure.TrySize == nil && !folder.ReadUncommitted
}

// load loads what an earlier run saved. A bad file only costs the time to measure again.
func (p *PositionIndex) load() {
	_ = p.building.Acquire(context.Background(), 1) // it fails only with its context
	defer p.building.Release(1)
	s := p.segment
	if !p.isSaved() {
		return
	}
	trailer, entriesBytes, err := readTrailer(s.folder.Pool.disk, s.positionsPath(p.measure.Name))
	if err != nil {
		return
	}
	end, crc, ok := decodeTrailer(trailer)
	if !ok || entriesBytes%positionEntryBytes != 0 || end.position > s.end().position {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.built.index = storedIndex(p.measure.Name, checksum{Bytes: uint32(entriesBytes), CRC: crc})
	p.end, p.saved = end, end.position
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
	indexes := slices.Collect(maps.Values(s.positionIndexes))
	s.mu.Unlock()
	err := s.saveBlocks(durable)
	for _, p := range indexes {
		err = errors.Join(err, p.save(durable.Bytes))
	}
	return err
}

func (p *PositionIndex) save(durable int64) error {
	if !p.isSaved() {
		return nil
	}
	if !p.building.TryAcquire(1) {
		return nil // it is still growing, and a later call will find it
	}
	defer p.building.Release(1)
	s := p.segment
	s.mu.Lock()
	pending, end, closed := p.built.index, p.end, s.closed != nil
	s.mu.Unlock()
	if closed || end.position <= p.saved || end.position > durable || s.folder.shortOfRoom() {
		return nil
	}
	sum := pending.sum
	pending.tail = slices.Concat(pending.tail, encodeTrailer(end, sum.CRC))
	pending.sum.Bytes += trailerBytes
	if err := pending.writeTail(s.folder.Pool.disk, s.positionsPath(p.measure.Name)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.built.markStored(sum)
	p.saved = end.position
	return nil
}
