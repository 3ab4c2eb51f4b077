package transfer

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// resume finds where each partition's copy stands. If any partition is refused, nothing is stored in the whole topic.
// It returns the errors of the partitions that must wait, or one that holds for the whole topic.
func (t *topicCopy) resume(ctx context.Context) (failures partitionErrors, err error) {
	waiting := t.partitionsWhere(func(p *partitionCopy) bool { return !p.resumed })
	if len(waiting) == 0 {
		return nil, nil
	}
	// After an error all the steps below must run again, or records would be stored without a checkpoint or in a promoted topic.
	defer func() {
		for _, p := range waiting {
			p.resumed = p.resumed && err == nil
		}
	}()
	var proven atomic.Bool
	failures = t.eachPartition(ctx, waiting, func(p *partitionCopy) error {
		matched, err := p.verify(ctx)
		if matched {
			proven.Store(true)
		}
		return err
	})
	// The same records may come under a new id: from a restored backup, or from a dead cluster's folder.
	id := fmt.Sprintf("%x", t.source.Info().ID)
	copiedTo, _ := t.state.furthest()
	if t.state.SourceID != "" && t.state.SourceID != id && copiedTo > 0 {
		if slices.ContainsFunc(failures, isFinal) || len(failures) == 0 && !proven.Load() {
			err = refusedError{fault.Stale.Errorf("the source is not the topic that was copied to %s before: "+
				"it was deleted and made anew, or is another one", t.name.to).Remedy("copy to a new topic, as %s:NEW_NAME", t.name.from)}
		} else if len(failures) > 0 {
			err = failures[0]
		}
	} else if i := slices.IndexFunc(failures, isFinal); i >= 0 {
		err = failures[i]
	}
	if err != nil {
		return nil, err
	}
	if folder, ok := t.dest.(source.StoreTopic); ok {
		if err := folder.Demote(); err != nil {
			return nil, err
		}
	}
	verified := slices.DeleteFunc(slices.Clone(waiting), func(p *partitionCopy) bool { return !p.resumed })
	failures = append(failures, t.eachPartition(ctx, verified, func(p *partitionCopy) error {
		err := p.target.prepare(ctx, &p.at)
		if err == nil {
			p.moveTo(p.at)
		}
		return err
	})...)
	t.change(func(s *state) { s.SourceID = id })
	return failures, t.checkpoint(ctx, true)
}

func (p *partitionCopy) savedPosition() *position {
	p.topic.mu.Lock()
	defer p.topic.mu.Unlock()
	if at, saved := p.topic.state.Positions[p.number]; saved {
		return &at
	}
	return nil
}

func (p *partitionCopy) hasCheckpoint() bool { return p.savedPosition() != nil }

// verify sets the position to the destination's end, and reports whether any record proved to be in both.
func (p *partitionCopy) verify(ctx context.Context) (matched bool, err error) {
	var source, dest bounds
	if dest.start, dest.end, err = p.dest.Bounds(ctx); err != nil {
		return false, err
	}
	if source.start, source.end, err = p.source.Bounds(ctx); err != nil {
		return false, err
	}
	saved := p.savedPosition()
	if saved != nil {
		if matched, err = p.checkSource(ctx, *saved, source); err != nil {
			return false, err
		}
	}
	at, err := p.target.locate(ctx, saved, dest)
	if err != nil {
		return false, err
	}
	if at.End < dest.end {
		found, err := p.compare(ctx, &at, dest)
		if err != nil {
			return false, err
		}
		matched = matched || found
		if saved == nil && !matched && at.Last != noRecord {
			return false, p.topic.errOtherRecords("none of them is in the source")
		}
	}
	if saved != nil && dest.end < saved.End {
		p.warn(fault.Stale.Errorf("the destination has lost its offsets from %d on, so they are copied again", dest.end))
	}
	p.at, p.resumed = at, true
	return matched, nil
}

// checkSource refuses a source that no longer has what was copied from it, and reports whether it found the last of that.
func (p *partitionCopy) checkSource(ctx context.Context, at position, source bounds) (matched bool, err error) {
	if source.end < at.Next {
		return false, p.errTruncated("it ends at offset %d, and was copied up to %d", source.end, at.Next)
	}
	if at.Last < source.start {
		return false, nil
	}
	last, err := openCursor(ctx, p.source, at.Last, at.Last+1)
	if err != nil {
		return false, err
	}
	defer last.stop()
	switch found := last.current != nil; {
	case found && last.current.Fingerprint() == at.Fingerprint, !found && p.mayLack(last, at.Last):
		return found, nil
	case !found && p.mayBeErased():
		return p.checkEarlier(ctx, at, source.start)
	}
	return false, p.errReplaced(at.Last)
}

func (p *partitionCopy) mayBeErased() bool {
	_, isErasable := p.source.(source.Erasable)
	return isErasable
}

// checkEarlier goes by the record before the last that was copied. That one may have been erased, but a truncation could also have given its offset to a marker.
func (p *partitionCopy) checkEarlier(ctx context.Context, at position, start int64) (matched bool, err error) {
	offset, err := lastRecordIn(ctx, p.source, start, at.Last)
	if err != nil || offset == noRecord {
		return false, err
	}
	offsets, err := p.target.offsets()
	if err != nil {
		return false, err
	}
	defer offsets.close()
	from, err := openCursor(ctx, p.source, offset, offset+1)
	if err != nil {
		return false, err
	}
	defer from.stop()
	copiedTo := offsets.toDest(offset, at)
	to, err := openCursor(ctx, p.dest, copiedTo, copiedTo+1)
	if err != nil {
		return false, err
	}
	defer to.stop()
	if copiedTo < to.start || from.current == nil { // retention has taken one of the two
		return false, nil
	} else if to.current == nil || !from.current.SameContent(to.current) {
		return false, p.errReplaced(offset)
	}
	return true, nil
}

// lastRecordIn returns the offset of the last record in [from, to), or noRecord. It reads backwards, in ever larger steps.
func lastRecordIn(ctx context.Context, partition source.Reader, from, to int64) (last int64, err error) {
	last = noRecord
	for step := int64(64); last == noRecord && to > from; to, step = to-step, 2*step {
		for rec, err := range source.Records(ctx, partition, max(to-step, from), to) {
			if err != nil {
				return noRecord, err
			}
			last = rec.Offset
		}
	}
	return last, nil
}

func (p *partitionCopy) errReplaced(offset int64) error {
	return p.errTruncated("its offset %d no longer holds the record that was copied", offset)
}

// mayLack reports whether cleaning or damage can explain that the source has no record at an offset.
func (p *partitionCopy) mayLack(source *cursor, offset int64) bool {
	return offset < source.start || source.sawDamaged || p.mayBeCompacted()
}

func (p *partitionCopy) errTruncated(format string, args ...any) error {
	return refusedError{fault.Stale.Errorf("the source was truncated: %s", fmt.Sprintf(format, args...)).
		Remedy("the destination may have the only copy of some records; copy to a new topic, as %s:NEW_NAME", p.topic.name.from)}
}

// compare moves a position to the destination's end, over records that no checkpoint covers.
// Either side may have been cleaned since they were written, so only what both still have must be equal.
func (p *partitionCopy) compare(ctx context.Context, at *position, dest bounds) (matched bool, err error) {
	offsets, err := p.target.offsets()
	if err != nil {
		return false, err
	}
	defer offsets.close()
	last, _ := offsets.toSource(dest.end - 1)
	reached := position{Next: last + 1, End: dest.end}
	from, err := openCursor(ctx, p.source, at.Next, reached.Next)
	if err != nil {
		return false, err
	}
	defer from.stop()
	to, err := openCursor(ctx, p.dest, at.End, dest.end)
	if err != nil {
		return false, err
	}
	defer to.stop()
	if from.end < reached.Next {
		return false, p.topic.errOtherRecords("it ends at offset %d, past all that the source has; or the source was truncated", dest.end)
	}

	destMayLack := func(offset int64) bool {
		return p.topic.dest.Info().Settings.Compact || p.topic.SkipDamaged || offsets.toDest(offset, reached) < to.start
	}
	for from.current != nil || to.current != nil {
		own := int64(math.MaxInt64) // the source's offset of the destination's record
		if to.current != nil {
			own, _ = offsets.toSource(to.current.Offset)
		}
		switch {
		case from.current != nil && from.current.Offset < own:
			if !destMayLack(from.current.Offset) || !p.hasCheckpoint() && to.current == nil && !matched {
				return false, p.topic.errOtherRecords("it lacks the source's offset %d", from.current.Offset)
			}
			err = from.advance()
		case from.current != nil && from.current.Offset == own && from.current.SameContent(to.current):
			matched = true
			at.noteLast(own, to)
			err = cmp.Or(from.advance(), to.advance())
		case (from.current == nil || from.current.Offset > own) && (p.mayLack(from, own) || p.mayBeErased()):
			at.noteLast(own, to)
			err = to.advance()
		default:
			return false, p.topic.errOtherRecords("the one at its offset %d is not the source's; or the source was truncated",
				to.current.Offset)
		}
		if err != nil {
			return false, err
		}
	}
	at.Next, at.End = reached.Next, reached.End
	return matched, nil
}

// noteLast notes the cursor's record as the last one so far. To save hashing, it passes over those that cannot end their batch.
func (at *position) noteLast(offset int64, c *cursor) {
	if c.current.Offset >= c.lastAtLeast {
		at.Last, at.Fingerprint = offset, c.current.Fingerprint()
	}
}
