package retention

import (
	"context"
	"errors"
	"math"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/segment"
)

// clean rewrites the segments that the pass changes, and merges small neighbours.
func (p *pass) clean(ctx context.Context, segments []segment.Summary) (err error) {
	p.commits = commits{log: p.log, result: p.result, segments: len(p.log.Segments())}
	for len(segments) > 0 && err == nil {
		var count int
		var rewrite bool
		if count, rewrite, err = p.nextGroup(ctx, segments); err == nil && rewrite {
			err = p.rewrite(ctx, segments[:count])
		}
		// Segments without survivors take no room to replace, and free some for the caller's next try.
		if disk.IsFull(err) && p.empties(segments[0]) {
			err = errors.Join(err, p.rewrite(ctx, segments[:p.countEmptied(segments[:count])]))
		}
		if err == nil && p.commits.due() {
			err = p.commits.commit(ctx)
		}
		segments = segments[count:]
	}
	// What was written before an error is kept.
	if failure := p.commits.commit(ctx); err == nil {
		err = failure
	}
	if err == nil && p.to > max(p.log.CleanedTo(), p.start) {
		p.log.SetCleanedTo(p.to)
	}
	return err
}

// countEmptied returns how many of the first segments are known to have no survivor.
func (p *pass) countEmptied(segments []segment.Summary) (count int) {
	for count < len(segments) && p.empties(segments[count]) {
		count++
	}
	return count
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
			indexesFit := max(offsetIndexBytes, timeIndexBytes) <= p.policy.SegmentIndexBytes
			fits = fits && (alone || logBytes <= p.policy.SegmentBytes && indexesFit)
		}
		if i > 0 && !fits {
			return i
		}
	}
	return len(segments)
}

// rewrite writes the segment that is to replace a run of them with their survivors.
func (p *pass) rewrite(ctx context.Context, group []segment.Summary) error {
	from, to := group[0].Base, group[len(group)-1].Next
	target, err := p.log.Rewrite(from, to)
	if err != nil {
		return err
	}
	out := &p.packer
	out.reset(target.Append, p.policy, from)
	if err = p.copyRange(ctx, max(from, p.start), to); err == nil {
		err = out.finish(to)
	}
	if err != nil {
		return errors.Join(err, target.Abort())
	}
	p.commits.add(target, group, out.written, max(p.from, min(to, p.to)))
	return nil
}

// copyRange gives the packer the survivors of the offsets [from, to).
func (p *pass) copyRange(ctx context.Context, from, to int64) error {
	var lastEpoch int32
	err := p.scan(ctx, max(from, to-1), to, func(b batch.Batch, _ bool) (int64, error) {
		lastEpoch = b.LeaderEpoch()
		return to, nil
	})
	if err != nil {
		return err
	}
	return p.scan(ctx, from, to, func(b batch.Batch, dead bool) (next int64, err error) {
		p.packer.reach(b)
		if !dead && p.wanted(b.BaseOffset()) < b.NextOffset() {
			err = p.copySurvivors(b)
		}
		if b.LeaderEpoch() != lastEpoch { // a leap to the next survivor could miss where an epoch starts
			return b.NextOffset(), err
		}
		return p.wanted(b.NextOffset()), err
	})
}

func (p *pass) copySurvivors(b batch.Batch) error {
	// Smaller batches are packed together, which saves their headers.
	const worthKeepingBytes = 4 << 10
	out, err := p.filter(b)
	if err != nil {
		return err
	}
	if !out.changed && len(b) >= worthKeepingBytes {
		p.packer.addBatch(b, out.digest)
		return p.packer.writeIfFull()
	}
	var rec batch.Record
	for _, kept := range p.kept {
		if !out.start.Next(&rec) || !kept {
			continue
		}
		stamp := batch.Stamp{AppendTime: b.Stamp().AppendTime}
		if rec.Offset < p.to {
			stamp.Horizon = out.horizon
		}
		// It keeps the codec that it had, as in Kafka, so that no segment swells.
		if err := p.packer.addRecord(&rec, b.Codec(), stamp); err != nil {
			return err
		}
	}
	return p.packer.writeIfFull()
}
