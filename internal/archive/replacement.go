package archive

import (
	"context"
	"slices"
	"sort"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// replacement says which ids a segment stands in for, oldest first, and where it ends.
type replacement struct {
	IDs       []int64 `json:"ids"`
	Next      int64   `json:"next"`
	LineBytes int64   `json:"line_bytes"`
}

func (r *replacement) last() int64 {
	if len(r.IDs) == 0 {
		return 0
	}
	return r.IDs[len(r.IDs)-1]
}

// firstID returns the id under which a segment was first stored.
func (s *Stored) firstID(id int64) int64 {
	if s.Replaces == nil || len(s.Replaces.IDs) == 0 {
		return id
	}
	return s.Replaces.IDs[0]
}

// useReplacements gives an earlier image the segments that erasures have put in place of its own.
func (a *Archive) useReplacements(ctx context.Context, c *Catalog, image Image) error {
	replacedBy := map[int64]int64{}
	for id, s := range c.Stored {
		for i := 0; s.Replaces != nil && i < len(s.Replaces.IDs); i++ {
			replacedBy[s.Replaces.IDs[i]] = id
		}
	}
	for logID, log := range image.Logs {
		for i, s := range log.Segments {
			id := replacedBy[s.ID]
			if id == 0 {
				continue
			}
			end, err := a.boundaryIn(ctx, id, c.Stored[id], s.Next)
			if err != nil {
				return err
			}
			if image.Logs[logID] == log { // which other images may share
				image.Logs[logID] = &Log{log.logState, slices.Clone(log.Segments), log.Producers}
			}
			replaced := &image.Logs[logID].Segments[i]
			replaced.ID, replaced.Bytes, replaced.LineBytes = id, end.Position, end.LineBytes
		}
	}
	return nil
}

// boundaryIn finds where the batch before an offset ends in a replacement. Only for a segment that was still growing does it ask the store.
func (a *Archive) boundaryIn(ctx context.Context, id int64, stored *Stored, offset int64) (at segment.Boundary, err error) {
	if offset >= stored.Replaces.Next {
		return segment.Boundary{Offset: offset, Position: stored.Bytes, LineBytes: stored.Replaces.LineBytes}, nil
	}
	r := a.readerOf(stored.Name, id)
	var blocks blockList
	if blocks, err = r.Blocks(ctx, stored.Bytes); err != nil {
		return at, err
	}
	i := sort.Search(len(blocks)-1, func(i int) bool { return blocks[i].End.Offset > offset })
	if at.Offset = stored.Base; i > 0 {
		at = blocks[i-1].End
	}
	block, err := r.readBlock(ctx, blocks, i, nil)
	if err != nil || at.Offset == offset {
		return at, err
	}
	if damagedAt, err := checkBatches(block, at.Offset); err != nil {
		return at, fault.Damaged.Errorf("the history of %s is damaged at offset %d: %w", stored.Log.Folder(), damagedAt, err)
	}
	var records batch.Reader
	for _, b := range (batch.Set{Data: block}).All() {
		if b.NextOffset() > offset {
			break
		}
		digest, err := records.Digest(b)
		if err != nil {
			return at, err
		}
		at = segment.Boundary{Offset: b.NextOffset(), Position: at.Position + int64(len(b)), LineBytes: at.LineBytes + digest.LineBytes}
	}
	return at, nil
}
