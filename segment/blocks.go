package segment

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// BlockBytes is the most that a Block holds, unless it is a single batch. It is what a reader's window takes at once.
const BlockBytes = 1 << largestReadShift

// Boundary is the point between two batches.
type Boundary struct {
	Offset, Position int64
	// LineBytes is the size of all the segment's records before it, as in a Summary.
	LineBytes int64
}

func (b Boundary) internal() boundary { return boundary{b.Offset, b.Position, b.LineBytes} }

// End returns the boundary after the segment's last batch.
func (s Summary) End() Boundary { return Boundary{s.Next, s.Bytes, s.LineBytes} }

// Block describes the batches between the block before it and End. It is the least that is fetched from an archive.
// An archive stores these fields in this order.
type Block struct {
	End Boundary
	// Earliest and Latest bound the timestamps of its records.
	Earliest, Latest int64
	CRC              uint32
}

// Blocks reads and describes the batches between two boundaries. Damaged bytes are described too, and damage is then their error.
func (s *Segment) Blocks(ctx context.Context, from, to Boundary) (blocks []Block, damage, err error) {
	var records batch.Reader
	at, blockStart, firstDamaged := from, from.Position, -1
	scanner := s.scanAt(from.internal(), to.Position)
	for b, err := range scanner.All(ctx, math.MaxInt64) {
		if len(blocks) == 0 || scanner.position-blockStart > BlockBytes {
			blocks, blockStart = append(blocks, Block{Earliest: math.MaxInt64, Latest: batch.NoTimestamp}), at.Position
		}
		last := &blocks[len(blocks)-1]
		var digest batch.Digest
		if IsDamage(err) {
			if damage == nil {
				damage, firstDamaged = err, len(blocks)-1
			}
			digest.MinTimestamp, last.Latest = batch.NoTimestamp, math.MaxInt64
			last.CRC, err = s.extendCRC(last.CRC, at.Position, scanner.position)
		} else if err == nil {
			last.CRC, last.Latest = crc32.Update(last.CRC, castagnoli, b), max(last.Latest, b.MaxTimestamp())
			digest, err = records.Digest(b)
		}
		if err != nil {
			return nil, nil, err
		}
		at = Boundary{min(scanner.offset, to.Offset), scanner.position, at.LineBytes + digest.LineBytes}
		last.End, last.Earliest = at, min(last.Earliest, digest.MinTimestamp)
	}
	if at != to && (damage == nil || at.Position != to.Position) {
		return nil, nil, fault.Damaged.Errorf("%s does not hold the offsets %d-%d where it should", s.Path(), from.Offset, to.Offset-1).
			Remedy("%s", s.mode.remedy)
	}
	// The text that is missing was that of the damaged records.
	for i := firstDamaged; damage != nil && i < len(blocks); i++ {
		blocks[i].End.LineBytes += to.LineBytes - at.LineBytes
	}
	return blocks, damage, nil
}

func (s *Segment) extendCRC(crc uint32, from, to int64) (uint32, error) {
	buffer := make([]byte, min(to-from, BlockBytes))
	for ; from < to; from += int64(len(buffer)) {
		buffer = buffer[:min(to-from, BlockBytes)]
		if n, err := s.ReadLocal(buffer, from); n < len(buffer) {
			return 0, fault.Damaged.Errorf("%s cannot be read at position %d: %v", s.Path(), from+int64(n), err).Remedy("%s", s.mode.remedy)
		}
		crc = crc32.Update(crc, castagnoli, buffer)
	}
	return crc, nil
}

// ReadLocal reads the .log file on the disk, and verifies nothing.
func (s *Segment) ReadLocal(p []byte, position int64) (int, error) { return s.readOwn(p, position) }

// Download durably makes the files of a segment from the folder's archive, and returns its summary with that of the indexes.
func Download(ctx context.Context, folder *Folder, summary Summary) (Summary, error) {
	s := Open(folder, Empty(summary.Base, summary.Generation))
	defer s.Close(fault.Closed)
	err := s.create()
	if err == nil {
		err = s.withFile(func(file disk.File) error {
			return errors.Join(copyArchived(ctx, file, folder.Archived(summary.Identity()), summary.Bytes), file.Sync())
		})
	}
	if err == nil {
		s.content, err = s.deriveLike(summary)
	}
	if err != nil {
		return Summary{}, err
	}
	if summary, err = s.flush(true); err == nil {
		err = s.SaveExtras(summary)
	}
	return summary, err
}

func copyArchived(ctx context.Context, to io.WriterAt, from Archived, size int64) error {
	buffer := make([]byte, min(size, BlockBytes))
	for position := int64(0); position < size; {
		n, readErr := from.ReadAt(ctx, buffer[:min(size-position, BlockBytes)], position)
		if _, err := to.WriteAt(buffer[:n], position); err != nil || readErr != nil {
			return cmp.Or(readErr, err)
		}
		position += int64(n)
	}
	return nil
}
