package state

import (
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// Each change is stored twice, in two adjoining batches whose sequences are 0 and 1. So damage to either costs nothing.
const copies = 2

// replay is how far the log has been read, and whether damage has cost a change.
type replay struct {
	next int64
	// unpaired is the span of the last batch if that was a first copy, and otherwise 0.
	unpaired int64
	// uncovered counts the offsets of the last damage that no copy has been seen for.
	uncovered int64
	damage    error // the last
	lost      bool
}

// take reports whether a batch has a change that has not been applied yet.
func (r *replay) take(b batch.Batch) bool {
	isSecond, hadFirst := b.BaseSequence() == 1, r.unpaired > 0
	if isSecond {
		r.uncovered -= b.Span()
	}
	r.next, r.unpaired, r.uncovered, r.lost = b.NextOffset(), 0, 0, r.lost || r.uncovered > 0
	if b.BaseSequence() == 0 {
		r.unpaired = b.Span()
	}
	return !isSecond || !hadFirst
}

func (r *replay) passDamage(next int64, cause error) {
	r.uncovered += next - r.next - r.unpaired
	r.next, r.unpaired, r.damage = next, 0, cause
}

// loss is the error for all who would otherwise be given older offsets, or none, as if they were right.
func (r *replay) loss() error {
	if !r.lost && r.uncovered <= 0 {
		return nil
	}
	return fault.Damaged.Errorf("both copies of a commit are damaged, so no group's offsets can be trusted: %v", r.damage).
		Remedy("unmount and run topicfs check --repair; groups then go on from their last commit that can be read")
}
