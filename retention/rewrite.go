package retention

import (
	"context"
	"errors"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

// clean rewrites the segments that the pass changes, and merges small neighbours.
func (p *pass) clean(ctx context.Context, segments []segment.Summary) error {
	for len(segments) > 0 {
		count, rewrite, err := p.nextGroup(ctx, segments)
		if err == nil && rewrite {
			err = p.rewrite(ctx, segments[:count])
		}
		if err != nil {
			return err
		}
		segments = segments[count:]
	}
	if p.to > max(p.log.CleanedTo(), p.start) {
		p.log.SetCleanedTo(p.to)
	}
	return nil
}

// nextGroup returns how many of the first segments become one, and whether that takes a rewrite.
func (p *pass) nextGroup(ctx context.Context, segments []segment.Summary) (count int, rewrite bool, err error) {
	count = p.countFitting(segments)
	// A large segment is not copied merely to merge a small one into it.
	if large := segments[0].Bytes > min(p.policy.SegmentBytes/2, 64<<20); count > 1 && !large {
		return count, true, nil
	}
	if changed, err := p.changes(ctx, segments[0]); err != nil || !changed {
		return 1, false, err
	}
	return count, true, nil
}

// countFitting goes by sizes before cleaning, but for segments known to end up empty.
func (p *pass) countFitting(segments []segment.Summary) int {
	var logBytes, offsetIndexBytes, timeIndexBytes int64
	for i, s := range segments {
		fits := s.Next-1-segments[0].Base <= math.MaxInt32
		if !p.empties(s) {
			alone := logBytes == 0
			logBytes += s.Bytes
			offsetIndexBytes += int64(s.OffsetIndex.Bytes)
			timeIndexBytes += int64(s.TimeIndex.Bytes)
			fits = fits && (alone || logBytes <= p.policy.SegmentBytes && max(offsetIndexBytes, timeIndexBytes) <= p.policy.SegmentIndexBytes)
		}
		if i > 0 && !fits {
			return i
		}
	}
	return len(segments)
}

// rewrite replaces a run of segments with one that holds their survivors.
func (p *pass) rewrite(ctx context.Context, group []segment.Summary) (err error) {
	from, to := group[0].Base, group[len(group)-1].Next
	target, err := p.log.Rewrite(from, to)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Abort()) }()

	out := &p.packer
	out.reset(target, p.policy, from)
	err = p.scan(ctx, p.wanted(max(from, p.start)), to, func(b batch.Batch) (int64, error) {
		var err error
		if p.wanted(b.BaseOffset()) < b.NextOffset() {
			err = p.copySurvivors(b)
		}
		return p.wanted(b.NextOffset()), err
	})
	if err == nil {
		err = out.finish(to)
	}
	if err == nil {
		err = target.Commit(max(p.from, min(to, p.to)))
	}
	if err != nil {
		return err
	}
	p.result.Retired += len(group)
	p.result.FreedBytes += totalBytes(group) - out.written
	for _, s := range group {
		p.result.Keyless += p.stats[s.Base].keyless
	}
	return nil
}

func (p *pass) copySurvivors(b batch.Batch) error {
	// Smaller batches are packed together, which saves their headers.
	const worthKeepingBytes = 4 << 10
	kept, err := p.filter(b)
	if err != nil {
		return err
	}
	if !kept.changed && len(b) >= worthKeepingBytes {
		p.packer.addBatch(b, kept.records)
		return p.packer.writeIfFull()
	}
	for i := range kept.records {
		stamp := batch.Stamp{AppendTime: b.Stamp().AppendTime}
		if kept.records[i].Offset < p.to {
			stamp.Horizon = kept.horizon
		}
		p.packer.addRecord(&kept.records[i], b.Codec(), stamp)
	}
	return p.packer.writeIfFull()
}

// packer gathers a new segment's batches, which cover every offset, into large writes.
type packer struct {
	target  *partition.Rewrite
	policy  *settings.Topic
	written int64

	ready   batch.Set
	builder batch.Builder // what follows ready
	codec   batch.Codec   // the builder's
}

func (k *packer) reset(target *partition.Rewrite, policy *settings.Topic, first int64) {
	k.target, k.policy, k.written = target, policy, 0
	k.restart(first)
}

func (k *packer) restart(next int64) {
	k.builder.Reset(batch.ShapeFor(k.codec.String(), k.policy.MaxMessageBytes, k.policy.SegmentBytes), next)
}

// seal moves the builder's batches to ready, covering all offsets below end.
func (k *packer) seal(end int64) {
	k.builder.SkipTo(end)
	set := k.builder.Finish()
	k.ready.Data = append(k.ready.Data, set.Data...)
	k.ready.LineBytes = append(k.ready.LineBytes, set.LineBytes...)
	k.restart(end)
}

// addRecord keeps the codec that the record had, as Kafka does, so that no segment swells.
func (k *packer) addRecord(rec *batch.Record, codec batch.Codec, stamp batch.Stamp) {
	if codec != k.codec {
		k.codec = codec
		k.seal(k.builder.NextOffset())
	}
	k.builder.SetStamp(stamp)
	k.builder.SkipTo(rec.Offset)
	k.builder.Add(rec)
}

// addBatch copies a batch as it is.
func (k *packer) addBatch(b batch.Batch, records []batch.Record) {
	var lineBytes int64
	lines := batch.Lines()
	for i := range records {
		lineBytes += lines.Size(&records[i])
	}
	k.seal(b.BaseOffset())
	k.ready.Data = append(k.ready.Data, b...)
	k.ready.LineBytes = append(k.ready.LineBytes, lineBytes)
	k.restart(b.NextOffset())
}

func (k *packer) writeIfFull() error {
	const writeBytes = 512 << 10
	if len(k.ready.Data)+k.builder.Len() < writeBytes {
		return nil
	}
	return k.finish(k.builder.NextOffset())
}

// finish writes all that has been added, and covers the offsets below end.
func (k *packer) finish(end int64) error {
	k.seal(end)
	if len(k.ready.Data) == 0 {
		return nil
	}
	err := k.target.Append(&k.ready)
	k.written += int64(len(k.ready.Data))
	k.ready = batch.Set{Data: k.ready.Data[:0], LineBytes: k.ready.LineBytes[:0]}
	return err
}
