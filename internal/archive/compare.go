package archive

import (
	"context"
	"fmt"

	"topicfs/partition"
	"topicfs/segment"
)

// compare fences a folder that has been put back to an earlier state, even if it has been written on since.
// It looks at a log once, when that first differs from the archive's.
func (w *Writer) compare(ctx context.Context, id LogID, archived *Log, image *partition.Image) error {
	differs := image.End() < archived.End()
	for i := 0; i < len(image.Segments) && !differs && !w.rounds.compared[id]; i++ {
		s := &image.Segments[i]
		var stored *Stored
		w.view(func(c *Catalog) { stored = c.Stored[c.byName[nameOf(id, s.Identity())]] })
		if was := archived.find(s.Identity()); stored == nil || was != nil && was.summary == segmentOf(s, was.ID).summary {
			continue
		}
		differs = stored.Bytes > s.Bytes || stored.Whole && stored.Bytes < s.Bytes || !stored.Whole && stored.differsFrom(ctx, s.Segment)
		w.rounds.compared[id] = !differs && !stored.Whole
	}
	if !differs {
		return nil
	}
	return w.inTurn(ctx, func() error {
		return w.fenceAsOlder(fmt.Sprintf("%s has other records there, up to offset %d", id.Folder(), archived.End()-1))
	})
}

// differsFrom reports whether a segment has sound batches in the place of the last block, which are not those.
// Bytes that a disk has damaged are no such difference.
func (s *Stored) differsFrom(ctx context.Context, local *segment.Segment) bool {
	last := len(s.Blocks) - 1
	from, to := s.boundaryAt(s.Blocks.startOf(last)), s.Blocks[last].End
	if _, matches := readLocal(local, nil, from.Position, s.Blocks[last]); matches {
		return false
	}
	for _, err := range local.Scan(from.Offset).All(ctx, to.Offset) {
		if err != nil {
			return false
		}
	}
	return true
}
