package transfer

import (
	"context"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/produce"
)

// maxGap bounds the offsets between two records, since every 2^31 of them take a segment.
const maxGap = 1 << 46

// folderTarget keeps the offsets. Batches cover a data folder's offsets without a hole, so empty ones fill the gaps.
type folderTarget struct{ *partitionCopy }

func (f *folderTarget) locate(_ context.Context, saved *position, dest bounds) (position, error) {
	if saved != nil && saved.End <= dest.end {
		return *saved, nil
	}
	return position{Last: noRecord}, nil
}

func (f *folderTarget) offsets() (*offsetMap, error) { return sameOffsets(), nil }

// prepare gives a partition that has no record yet the source's start. It never deletes one.
func (f *folderTarget) prepare(ctx context.Context, at *position) error {
	start, _, err := f.source.Bounds(ctx)
	if err != nil || at.Last != noRecord {
		return err
	}
	// Once a checkpoint says that the copy has begun, a later start is a loss, which the next pass reports.
	if !f.hasCheckpoint() && start > at.End {
		c := newChunk(*at)
		if err := f.skip(c, start); err != nil {
			return err
		}
		if err := f.store(ctx, c); err != nil {
			return err
		}
		*at = c.to
	}
	return f.dest.DeleteBefore(ctx, min(start, at.End))
}

func (f *folderTarget) pack(c *chunk, b batch.Batch) error {
	if b.BaseOffset() < c.to.End {
		return f.packRest(c, b)
	}
	if err := f.skip(c, b.BaseOffset()); err != nil {
		return err
	}
	c.addWhole(b)
	c.to.End = b.NextOffset()
	return nil
}

// packRest is for a batch that begins before the position: the log starts inside it, or cleaning has joined it to copied records.
func (f *folderTarget) packRest(c *chunk, b batch.Batch) error {
	reader := batch.GetReader()
	defer batch.PutReader(reader)
	var rest batch.Builder // not the chunk's, which would store a part of a batch that turns out to be damaged
	rest.Reset(batch.Shape{Codec: b.Codec(), TargetBytes: batch.MaxBytes}, c.to.End)
	rest.SetStamp(b.Stamp())
	var rec batch.Record
	var count int64
	for reader.Reset(b); reader.Next(&rec); {
		if rec.Offset >= c.to.End {
			rest.SkipTo(rec.Offset)
			rest.Add(&rec)
			count++
		}
	}
	if err := reader.Err(); err != nil {
		return err
	}
	rest.SkipTo(b.NextOffset())
	c.set.Data = append(c.set.Data, rest.Finish().Data...)
	c.records, c.to.End = c.records+count, b.NextOffset()
	return nil
}

func (f *folderTarget) skip(c *chunk, next int64) error {
	if next-c.to.End > maxGap {
		return fault.Invalid.Errorf("no record lies between the offsets %d and %d, and a data folder takes gaps of up to %d",
			c.to.End, next, int64(maxGap))
	}
	for c.to.End < next {
		c.builder.Reset(batch.Shape{}, c.to.End)
		c.to.End = min(next, c.to.End+math.MaxInt32)
		c.builder.SkipTo(c.to.End)
		c.flush()
	}
	c.to.Next = c.to.End
	return nil
}

func (f *folderTarget) seal(c *chunk) error {
	last, err := c.seal()
	if last != noRecord {
		c.to.Last = last
	}
	c.set.Digests = c.set.AllDigests() // this takes the work off the goroutine that stores
	return err
}

func (f *folderTarget) store(ctx context.Context, c *chunk) error {
	return f.topic.output.AppendCopy(ctx, produce.Copy{Partition: f.number, End: c.from.End, Batches: &c.set})
}
