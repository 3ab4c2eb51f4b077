package segment

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// maxPieces bounds an extent's memory, and the system calls that send it.
const maxPieces = 1024

// Extent finds the batches that hold records of the offsets [from, to), as far as maxBytes, damage or the
// segment's end. It includes the first whatever its size, and fails if damage comes before that.
//
// It leaves out batches without such records, which some clients cannot get past. A batch whose
// leader epoch is above the folder's gets a Head that gives it none, since clients act on the epoch.
func (s *Segment) Extent(ctx context.Context, from, to, maxBytes int64) (disk.Extent, error) {
	var maxEpoch int32
	if s.folder.LeaderEpoch != nil {
		maxEpoch = s.folder.LeaderEpoch()
	}
	extent, end, known := disk.Extent{Next: from, WithFile: s.withReader}, s.end(), s.stillChecked()
	sc := s.Scan(from)
	if !s.IsArchived() { // its bytes must be at hand when they are sent, since the answer cannot then be taken back
		sc.skims = &known
	}
	defer sc.Close()

	var seen stretch
	var seenTraits traits
	var err error
	// Checked batches that all go out as they lie need not be looked at one by one.
	mayJump := sc.skims != nil && !known.traits.gaps && known.traits.maxEpoch <= uint32(maxEpoch)
	for extent.Size < max(maxBytes, 1) && len(extent.Pieces) < maxPieces {
		var b batch.Batch
		if b, err = sc.Next(ctx, min(to, end.offset)); err != nil {
			break
		}
		size, position := int64(b.Size()), sc.position-int64(b.Size())
		if seen == (stretch{}) {
			seen.from = boundary{offset: b.BaseOffset(), position: position}
		}
		seen.to, seenTraits = boundary{offset: sc.offset, position: sc.position}, seenTraits.with(traitsOf(b))
		if extent.Size > 0 && extent.Size+size > maxBytes {
			break
		}
		if err = sc.addTo(&extent, b, position, maxEpoch); err != nil {
			break
		}
		if within, ok := known.at(sc.position); ok && mayJump && extent.Size > 0 && extent.Size < maxBytes {
			at, limit := seen.to, min(sc.position+maxBytes-extent.Size, end.position)
			goal := within.to
			if goal.position > limit || goal.offset > to {
				goal, mayJump = sc.lastIndexed(at, boundary{offset: to, position: limit}), false
			}
			extent.Add(disk.Piece{Position: at.position, Size: goal.position - at.position}, goal.offset-at.offset)
			sc.moveTo(goal)
		}
		extent.Next = sc.offset
	}
	if seen != (stretch{}) {
		s.noteChecked(seen, seenTraits)
	}
	// A reader who has got some batches meets the trouble when it goes on from there.
	if extent.Size > 0 || err == io.EOF { //nolint:errorlint // damage may wrap io.EOF
		return extent, nil
	}
	return disk.Extent{}, err
}

// addTo adds the batch that the scanner has just returned, if it has records that the scanner was asked for.
func (sc *Scanner) addTo(extent *disk.Extent, b batch.Batch, position int64, maxEpoch int32) error {
	piece := disk.Piece{Position: position, Size: int64(b.Size())}
	if uint32(b.LeaderEpoch()) > uint32(maxEpoch) {
		piece.Head = b.HeadWithoutEpoch()
		piece.Position, piece.Size = position+int64(len(piece.Head)), piece.Size-int64(len(piece.Head))
	}
	records, err := sc.countWanted(b, position)
	if err == nil && records > 0 {
		extent.Add(piece, records)
	}
	return err
}

// countWanted counts a batch's records from the scanner's first offset on. It decodes them only if the header cannot tell.
func (sc *Scanner) countWanted(header batch.Batch, position int64) (count int64, err error) {
	switch {
	case header.BaseOffset() >= sc.from || header.Count() == 0:
		return int64(header.Count()), nil
	case !traitsOf(header).gaps:
		return header.NextOffset() - sc.from, nil
	}
	b, err := sc.batchAt(position, sc.position)
	if corrupt, ok := errors.AsType[*corruptError](err); ok {
		sc.segment.noteDamage(position)
		err = sc.segment.locate(corrupt.error)
	}
	if err != nil {
		return 0, err
	}
	var records batch.Reader
	var rec batch.Record
	for records.Reset(b); records.Next(&rec); {
		if rec.Offset >= sc.from {
			count++
		}
	}
	if err := records.Err(); err != nil {
		return 0, sc.segment.locate(err)
	}
	return count, nil
}

// lastIndexed returns the last boundary between at and limit that the index has. After any error it returns at.
func (sc *Scanner) lastIndexed(at, limit boundary) boundary {
	entry, err := sc.segment.entryBefore(func(entry indexEntry) bool { return entry.position > limit.position || entry.last >= limit.offset })
	if err == nil && entry.position > at.position {
		if header, err := sc.headerOnly(entry.position, sc.segment.end().position); err == nil && header.NextOffset() == entry.last+1 {
			return boundary{offset: header.BaseOffset(), position: entry.position}
		}
	}
	return at
}

// headerOnly is headerAt for a caller who skips the records. It reads ahead only as far as the usual gap between two index entries.
func (w *window) headerOnly(position, limit int64) (batch.Batch, error) {
	const aheadBytes = 4<<10 + batch.HeaderBytes
	if _, err := w.bytesAt(position, batch.HeaderBytes, min(limit, position+aheadBytes)); err != nil {
		return nil, err
	}
	return w.headerAt(position, limit)
}
