package partition

import (
	"context"
	"errors"
	"slices"
	"sort"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Packing gives a closed segment's records to a new one with fewer batches. No reader may
// notice, so one whose segment has been unlinked goes on in the packed one.

// Repack starts to replace a closed segment, which must never have been rewritten, with one that has the same committed records.
func (l *Log) Repack(ctx context.Context, base int64) (*Rewrite, error) {
	s := l.SegmentAt(base)
	packed := s.Summary()
	if packed.Base != base || packed.Generation != 0 {
		return nil, l.errSegmentsGone(base, packed.Next)
	}
	aborted, err := s.AbortedLineBytes(ctx)
	if err != nil {
		return nil, err
	}
	packed.LineBytes -= aborted
	return l.rewrite(base, packed.Next, packed.PackedGeneration())
}

// isPackingOf reports whether s shows all that was ever appended to original, which a follower may have seen only the start of.
func (l *Log) isPackingOf(s, original *segment.Segment) bool {
	if s.Base() != original.Base() || original.Identity().Generation != 0 {
		return false
	}
	summary := s.Summary()
	if l.opts.ReadUncommitted && summary.LineBytes != original.Summary().LineBytes {
		return false // it has lost aborted records, which these readers see
	}
	return summary.Generation == summary.PackedGeneration()
}

// packingOf returns the segment that original has been packed into, or nil.
func (l *Log) packingOf(original *segment.Segment) *segment.Segment {
	if l.isFollower() && l.CatchUp() != nil || l.closedError() != nil {
		return nil
	}
	if s := l.SegmentAt(original.Base()); l.isPackingOf(s, original) {
		return s
	}
	// The packed segment may itself have been cleaned away. Readers may still use it until file.delete.delay.ms has passed.
	l.mu.Lock()
	retired := l.retired
	l.mu.Unlock()
	if i := slices.IndexFunc(retired, func(r retiredSegment) bool { return l.isPackingOf(r.segment, original) }); i >= 0 {
		return retired[i].segment
	}
	return nil
}

func (l *Log) isFollower() bool { return l.folder.Holds != nil }

// movePiece reports whether err says that a piece's segment is gone, and the piece now lies in the packed
// one. Its text keeps its size and place. The new segment is measured only when a position is asked for.
func (r *Range) movePiece(p *piece, err error) bool {
	if p.lost != nil || !errors.Is(err, fault.Stale) {
		return false
	}
	packed := r.log.packingOf(p.segment)
	if packed != nil {
		p.segment, p.positions = packed, nil
		r.replacePiece(*p)
	}
	return packed != nil
}

// replacePiece leaves a piece that has grown meanwhile to its next reader.
func (r *Range) replacePiece(p piece) {
	r.mu.Lock()
	defer r.mu.Unlock()
	holds := func(known piece) bool { return known.to > p.from }
	search := func() int { return sort.Search(len(r.pieces)-1, func(i int) bool { return holds(r.pieces[i]) }) }
	i := search()
	if known := r.pieces[i]; known.run != nil {
		// A run can tell all of a piece but that it has moved to another segment.
		if known.find(holds).segment == p.segment {
			return
		}
		r.pieces = slices.Replace(r.pieces, i, i+1, known.parts()...)
		i = search()
	}
	if known := r.pieces[i]; p.to > p.from && known.from == p.from && known.to == p.to && known.lost == nil {
		r.pieces[i] = p
	}
}

// withPositions runs use on a piece that has been measured, wherever its records now lie.
func (r *Range) withPositions(ctx context.Context, p *piece, use func() error) (err error) {
	for again := true; again; again = r.movePiece(p, err) {
		err = nil
		if p.positions == nil {
			if p.lost != nil {
				return p.lost
			}
			if err = r.measureTo(ctx, p, p.to); err == nil {
				r.replacePiece(*p)
			}
		}
		if err == nil {
			err = use()
		}
	}
	return err
}

// finishInPacked lets a follower's range over one segment reach the records that
// were appended and packed while the follower was not looking.
func (r *Range) finishInPacked(p *piece) bool {
	if !r.log.isFollower() || p.lost != nil {
		return false
	}
	s := r.log.SegmentAt(p.segment.Base())
	if s.Summary().Next <= p.to || !r.log.isPackingOf(s, p.segment) {
		return false
	}
	p.segment, p.positions = s, nil
	return true
}
