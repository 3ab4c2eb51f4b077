package segment

import (
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// Extent finds the batches from the one that covers an offset, as far as maxBytes or the segment's
// end. It includes the first whatever its size. It reads only headers, and so checks no CRC.
func (s *Segment) Extent(from, maxBytes int64) (disk.Extent, error) {
	end := s.end()
	if from >= end.offset {
		return disk.Extent{}, nil
	}
	w := window{segment: s}
	defer w.Close()
	start, last, err := s.findBatch(&w, from, end.position)
	if err != nil {
		return disk.Extent{}, err
	}
	if limit := start + maxBytes; limit >= end.position {
		last = end
	} else if last.position < limit {
		last = s.lastBoundary(&w, last, limit)
	}
	return disk.Extent{Position: start, Size: last.position - start, Next: last.offset, WithFile: s.withFile}, nil
}

// findBatch returns where the batch that covers an offset starts, and the boundary after it.
func (s *Segment) findBatch(w *window, offset, limit int64) (start int64, after boundary, err error) {
	entry, err := s.entryAtOrBefore(offset)
	if err != nil {
		return 0, after, err
	}
	for start = entry.position; ; start = after.position {
		header, err := w.headerOnly(start, limit)
		if err != nil || header.BaseOffset() > offset || after.position > 0 && header.BaseOffset() != after.offset {
			break
		}
		if after = (boundary{offset: header.NextOffset(), position: start + int64(header.Size())}); after.offset > offset {
			return start, after, nil
		}
	}
	// A scanner passes over damage that lies before the offset, and describes any other.
	scanner := s.Scan(offset)
	defer scanner.Close()
	b, err := scanner.Next(offset + 1)
	if err != nil {
		return 0, after, err
	}
	return scanner.position - int64(len(b)), boundary{offset: scanner.offset, position: scanner.position}, nil
}

// lastBoundary moves on from a boundary to the last one within limit. It stops early
// at any trouble, which the reader meets if it goes on from there.
func (s *Segment) lastBoundary(w *window, at boundary, limit int64) boundary {
	var entry indexEntry
	err := s.readIndex(&s.content.offsets, func() {
		before, _ := s.content.offsets.bisect(offsetEntryBytes, func(entry []byte) bool { return s.decodeEntry(entry).position > limit })
		if before != nil {
			entry = s.decodeEntry(before)
		}
	})
	if err == nil && entry.position > at.position {
		if header, err := w.headerOnly(entry.position, s.end().position); err == nil && header.NextOffset() == entry.last+1 {
			at = boundary{offset: header.BaseOffset(), position: entry.position}
		}
	}
	for {
		header, err := w.headerOnly(at.position, limit)
		if err != nil || header.BaseOffset() != at.offset {
			return at
		}
		at = boundary{offset: header.NextOffset(), position: at.position + int64(header.Size())}
	}
}

// headerOnly is headerAt for a caller who skips the records. It reads ahead only as far as the usual gap between two index entries.
func (w *window) headerOnly(position, limit int64) (batch.Batch, error) {
	const aheadBytes = 4<<10 + batch.HeaderBytes
	if _, err := w.bytesAt(position, batch.HeaderBytes, min(limit, position+aheadBytes)); err != nil {
		return nil, err
	}
	return w.headerAt(position, limit)
}
