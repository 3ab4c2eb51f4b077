package partition

import (
	"slices"

	"topicfs/segment"
)

// Packing gives a closed segment's records to a new one with fewer batches. No reader may
// notice, so one whose segment has been unlinked goes on in the packed one.

// Repack starts to replace a closed segment, which must never have been rewritten, with one that has the same records.
func (l *Log) Repack(base int64) (*Rewrite, error) {
	original := l.SegmentAt(base).Summary()
	if original.Base != base || original.Generation != 0 {
		return nil, l.errSegmentsGone(base, original.Next)
	}
	return l.rewrite(base, original.Next, original.PackedGeneration())
}

// isPackingOf reports whether s holds all that was ever appended to original, which a follower may have seen only the start of.
func isPackingOf(s, original *segment.Segment) bool {
	if s.Base() != original.Base() || original.Identity().Generation != 0 {
		return false
	}
	summary := s.Summary()
	return summary.Generation == summary.PackedGeneration()
}

// packingOf returns the segment that original has been packed into, or nil.
func (l *Log) packingOf(original *segment.Segment) *segment.Segment {
	if l.isFollower() && l.CatchUp() != nil || l.closedError() != nil {
		return nil
	}
	if s := l.SegmentAt(original.Base()); isPackingOf(s, original) {
		return s
	}
	// The packed segment may itself have been cleaned away. Readers may still use it until file.delete.delay.ms has passed.
	l.mu.Lock()
	retired := l.retired
	l.mu.Unlock()
	if i := slices.IndexFunc(retired, func(r retiredSegment) bool { return isPackingOf(r.segment, original) }); i >= 0 {
		return retired[i].segment
	}
	return nil
}

func (l *Log) isFollower() bool { return l.folder.Holds != nil }
