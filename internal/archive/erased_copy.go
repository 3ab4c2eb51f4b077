package archive

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/erasure"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// erasedCopy is a stored segment without some records. Each batch and each block keeps its offsets, so the copy can
// stand in for the original in every image, wherever that ends. It is made a block at a time, once to describe it
// and once to upload it, and so needs no room on the disk.
type erasedCopy struct {
	original *reader
	stored   *Stored
	erasures []erasure.Erasure

	blocks  blockList // the original's, once differs has been called
	buffer  []byte
	records batch.Reader
}

func (c *erasedCopy) picks(rec *batch.Record) bool {
	for i := range c.erasures {
		if c.erasures[i].Picks(rec) {
			return true
		}
	}
	return false
}

func (c *erasedCopy) reaches(from, to int64) bool {
	return slices.ContainsFunc(c.erasures, func(e erasure.Erasure) bool { return e.Reaches(from, to) })
}

// startOf returns a block's first offset.
func (c *erasedCopy) startOf(i int) int64 {
	if i == 0 {
		return c.stored.Base
	}
	return c.blocks[i-1].End.Offset
}

func (c *erasedCopy) reachesBlock(i int) bool { return c.reaches(c.startOf(i), c.blocks[i].End.Offset) }

// differs reports whether the original has an erased record.
func (c *erasedCopy) differs(ctx context.Context) (differs bool, err error) {
	const maxSegmentOffsets = 1 << 31
	if !c.reaches(c.stored.Base, c.stored.Base+maxSegmentOffsets) {
		return false, nil
	}
	if c.blocks, err = c.original.Blocks(ctx, c.stored.Bytes); err != nil {
		return false, err
	}
	var block []byte
	for i := range c.blocks {
		var erased int64
		if c.reachesBlock(i) {
			if block, erased, err = c.block(ctx, i, block); err != nil || erased > 0 {
				return err == nil, err
			}
		}
	}
	return false, nil
}

// block puts one of the copy's blocks into buffer, and returns by how much its plain lines are shorter.
func (c *erasedCopy) block(ctx context.Context, i int, buffer []byte) (block []byte, erasedLineBytes int64, err error) {
	if c.buffer, err = c.original.readBlock(ctx, c.blocks, i, c.buffer); err != nil {
		return nil, 0, err
	} else if !c.reachesBlock(i) {
		return append(buffer[:0], c.buffer...), 0, nil
	}
	if offset, err := checkBatches(c.buffer, c.startOf(i)); err != nil {
		return nil, 0, fault.Damaged.Errorf("the history of %s is damaged at offset %d, and may keep erased records until it expires: %w", c.stored.Log.Folder(), offset, err)
	}
	block = buffer[:0]
	for _, b := range (batch.Set{Data: c.buffer}).All() {
		var erased int64
		if block, erased, err = c.records.AppendWithout(block, b, c.picks); err != nil {
			return nil, 0, err
		}
		erasedLineBytes += erased
	}
	return block, erasedLineBytes, nil
}

func (c *erasedCopy) readBlock(ctx context.Context, s *span, i int, buffer []byte) ([]byte, error) {
	block, _, err := c.block(ctx, i, buffer)
	if err == nil && crc32.Checksum(block, castagnoli) != s.blocks[i].CRC {
		err = fmt.Errorf("a block of %s has come out differently the second time", c.stored.Log.Folder())
	}
	return block, err
}

// describe returns the copy as a span without an id. It reads only the blocks that may change.
func (c *erasedCopy) describe(ctx context.Context) (*span, error) {
	s := &span{name: c.stored.Name, from: segment.Boundary{Offset: c.stored.Base}, whole: true, blocks: slices.Clone(c.blocks)}
	var block []byte
	var lessBytes, lessLineBytes int64
	for i := range s.blocks {
		described := &s.blocks[i]
		if c.reachesBlock(i) {
			var erased int64
			var err error
			if block, erased, err = c.block(ctx, i, block); err != nil {
				return nil, err
			}
			described.CRC, lessBytes, lessLineBytes = crc32.Checksum(block, castagnoli), lessBytes+int64(len(c.buffer)-len(block)), lessLineBytes+erased
		}
		described.End.Position, described.End.LineBytes = described.End.Position-lessBytes, described.End.LineBytes-lessLineBytes
		s.to = described.End
	}
	return s, nil
}
