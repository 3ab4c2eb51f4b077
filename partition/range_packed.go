package partition

import (
	"context"
	"errors"
	"sort"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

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
	i := sort.Search(len(r.pieces)-1, func(i int) bool { return r.pieces[i].to > p.from })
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
	if s.Summary().Next <= p.to || !isPackingOf(s, p.segment) {
		return false
	}
	p.segment, p.positions = s, nil
	return true
}

// rangeRoute reads the segments that a range has measured.
type rangeRoute struct {
	*Range
	current *segment.Segment
}

func (r *rangeRoute) segmentAt(offset int64) (*segment.Segment, error) {
	p, err := r.pieceAt(offset)
	r.current = p.segment
	return p.segment, err
}

func (r *rangeRoute) reroute(offset int64) bool {
	p, err := r.pieceAt(offset)
	return err == nil && (p.segment != r.current || r.movePiece(&p, fault.Stale))
}

func (r *rangeRoute) end() int64 { return r.lastPiece().to }

func (r *Range) lastPiece() piece {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pieces[len(r.pieces)-1]
}
