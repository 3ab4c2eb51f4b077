package transfer

import (
	"cmp"
	"context"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

// Each batch costs a round trip, so those below these sizes are joined. A compressed batch
// has the lower limit, since joining means compressing its records again.
const minWholeBytes, minWholeCompressedBytes = 256 << 10, 16 << 10

// clusterTarget gives records the destination's next offsets, and keeps a map of them.
type clusterTarget struct {
	*partitionCopy
	appender source.ConditionalAppender
	mapFile  offsetFile

	// shift is the source's offset less the destination's, in the last run that was packed.
	shift int64
}

const noShift = math.MinInt64

func (k *clusterTarget) offsets() (*offsetMap, error) { return k.mapFile.open() }

func (k *clusterTarget) locate(ctx context.Context, saved *position, dest bounds) (at position, err error) {
	if err := k.mapFile.repair(); err != nil {
		return at, err
	}
	offsets, err := k.offsets()
	if err != nil {
		return at, err
	}
	defer offsets.close()
	_, mapped := offsets.toSource(dest.end - 1)
	switch {
	case saved != nil && saved.End == dest.end && (mapped || dest.start == dest.end):
		return *saved, nil
	case saved != nil && saved.End < dest.end && dest.start == dest.end:
		// What was stored after the checkpoint has expired, so it cannot be compared.
		// It is copied again, which leaves no record there twice.
		at, at.End = *saved, dest.end
	case saved != nil && mapped && saved.End < dest.end:
		return *saved, nil
	case saved != nil && saved.End > dest.end && offsets.len() > 0:
		// The destination has lost its tail, and the map says what it still has.
		first := min(max(dest.start, offsets.at(0).dest), dest.end)
		next, known := offsets.toSource(first)
		if !known {
			next = offsets.at(0).source
		}
		at = position{Next: next, End: first, Last: noRecord}
	default:
		if at, err = k.rebuildMap(ctx, dest); err != nil {
			return at, err
		}
	}
	at.ProducerID, err = k.appender.NewProducerID(ctx)
	return at, err
}

// rebuildMap is for a destination without a checkpoint. Any records that it has must be the source's first ones.
func (k *clusterTarget) rebuildMap(ctx context.Context, dest bounds) (position, error) {
	const maxRuns = 1 << 16
	from, err := openCursor(ctx, k.source, 0, source.NoEnd)
	if err != nil {
		return position{}, err
	}
	defer from.stop()
	to, err := openCursor(ctx, k.dest, dest.start, dest.end)
	if err != nil {
		return position{}, err
	}
	defer to.stop()
	at, runs, shift := position{Next: from.start, End: dest.end, Last: noRecord}, []run{}, int64(noShift)
	for to.current != nil {
		if from.current == nil || !from.current.SameContent(to.current) {
			return at, k.topic.errOtherRecords("the one at its offset %d is not the source's next", to.current.Offset)
		}
		if own := (run{from.current.Offset, to.current.Offset}); own.source-own.dest != shift {
			runs, shift = append(runs, own), own.source-own.dest
		}
		at.Next, at.Last, at.Fingerprint = from.current.Offset+1, from.current.Offset, from.current.Fingerprint()
		if err := cmp.Or(from.advance(), to.advance()); err != nil {
			return at, err
		}
		if len(runs) == maxRuns || to.current == nil {
			if err := k.mapFile.append(runs); err != nil {
				return at, err
			}
			runs = runs[:0]
		}
	}
	if at.Last == noRecord {
		return at, k.mapFile.write(0, run{at.Next, at.End})
	}
	return at, nil
}

// prepare makes the next record start a run. That replaces any runs that were stored for a write that then failed.
func (k *clusterTarget) prepare(context.Context, *position) error {
	k.shift = noShift
	return nil
}

func (k *clusterTarget) pack(c *chunk, b batch.Batch) error {
	own := k.topic.dest.Info().Settings
	limit := int(min(own.MaxMessageBytes, own.SegmentBytes))
	minBytes := minWholeCompressedBytes
	if b.Codec() == batch.Uncompressed {
		minBytes = minWholeBytes
	}
	// A broker refuses a batch that has gaps, or a stamp that only a log sets: its append time or a delete horizon.
	acceptable := len(b) <= limit && int64(b.Count()) == b.Span() && b.Stamp() == (batch.Stamp{})
	if acceptable && len(b) >= minBytes && b.BaseOffset() >= c.to.Next {
		c.flush()
		c.addWhole(b)
		k.place(c, b.BaseOffset(), b.Span())
		return nil
	}
	if shape := (batch.Shape{Codec: b.Codec(), TargetBytes: min(limit, chunkBytes), LimitBytes: limit}); shape != c.shape {
		c.flush()
		c.shape = shape
		c.builder.Reset(shape, 0)
	}
	reader := batch.GetReader()
	defer batch.PutReader(reader)
	var rec batch.Record
	for reader.Reset(b); reader.Next(&rec); {
		if rec.Offset >= c.to.Next {
			c.builder.Add(&rec)
			c.records++
			k.place(c, rec.Offset, 1)
		}
	}
	// If another batch like this would not fit, the chunk ends here. Otherwise its small rest would cost a second round trip.
	if c.builder.Len()+len(b) > c.shape.TargetBytes && 2*c.shape.TargetBytes > chunkBytes {
		c.bytes = chunkBytes
	}
	return reader.Err()
}

// place gives some adjoining records of the source the destination's next offsets.
func (k *clusterTarget) place(c *chunk, first, count int64) {
	if shift := first - c.to.End; shift != k.shift {
		c.runs, k.shift = append(c.runs, run{first, c.to.End}), shift
	}
	c.to.Next, c.to.Last, c.to.End = first+count, first+count-1, c.to.End+count
}

// skip never moves back. The last batch may reach past the end that was asked for, if the source has joined it to newer records.
func (k *clusterTarget) skip(c *chunk, next int64) error {
	c.to.Next = max(c.to.Next, next)
	return nil
}

func (k *clusterTarget) seal(c *chunk) error {
	_, err := c.seal() // place has noted the last record's offset in the source
	return err
}

// store writes the map first, so that whatever the cluster keeps of the chunk can be traced to the source.
func (k *clusterTarget) store(ctx context.Context, c *chunk) error {
	if err := k.mapFile.append(c.runs); err != nil {
		return err
	}
	// Each batch takes a round trip, and a chunk may hold many. So each gets a write of its own, with the whole timeout.
	write := produce.Copy{Partition: k.number, End: c.from.End, ProducerID: c.from.ProducerID}
	for _, b := range c.set.All() {
		write.Batches = &batch.Set{Data: b}
		if err := k.topic.output.AppendCopy(ctx, write); err != nil {
			return k.afterRefusal(ctx, c, err)
		}
		write.End += int64(b.Count())
	}
	return nil
}
