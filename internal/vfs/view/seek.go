package view

import (
	"context"
	"errors"
	"math"
	"slices"

	"topicfs/internal/base/fault"
)

// cheapToRender is so few bytes that rendering them costs less than a step of a search.
const cheapToRender = 32 << 10

// locate returns what is left of the run's extents from shortly before a position, and how
// many bytes to skip to reach it: part of a record, or up to slack.
func (e mergeRun) locate(ctx context.Context, position, slack int64) (left []extent, skip int64, err error) {
	s := search{window: slices.Clone(e.extents), target: position - e.start, slack: slack, first: math.MinInt64, last: math.MinInt64}
	if len(e.extents) > 1 {
		for _, w := range e.extents {
			s.last = max(s.last, w.part.TimestampBound())
		}
	}
	for step := 0; s.first < s.last && s.target > slack; step++ {
		if err := s.splitAtOrAfter(ctx, s.pivot(ctx, step)); err != nil {
			return nil, 0, err
		}
	}
	if s.first == s.last {
		if err := s.enterTie(ctx); err != nil {
			return nil, 0, err
		}
	}
	for i := range s.window {
		s.window[i].to = e.extents[i].to
	}
	return s.window, s.target, nil
}

// search closes in on a byte of a merge. The window holds the records whose running
// maximum timestamps are from first to last, and target counts from its start.
type search struct {
	window        []extent
	first, last   int64
	target, slack int64
	cuts          []location
}

// pivot picks a time above first and not above last. The record that lies as far
// through the widest extent as the target does through the window is nearly always
// close, whatever the size of the data. Halving the times bounds the other cases.
func (s *search) pivot(ctx context.Context, step int) int64 {
	const trustedSteps = 6
	half := s.halfwayFrom(s.first)
	if step >= trustedSteps && step%2 == 0 {
		return half
	}
	widest := s.window[0]
	for _, w := range s.window {
		if w.size() > widest.size() {
			widest = w
		}
	}
	// Aim a little early, since landing there ends the search.
	share := float64(s.target-s.slack/2) / float64(sizeOf(s.window))
	into := min(int64(share*float64(widest.size())), widest.size()-1)
	offset, _, err := widest.part.RecordAt(ctx, widest.from.position+into)
	if err != nil {
		return half
	}
	timestamp, err := widest.part.timestampAt(ctx, offset, widest.to.offset)
	if err != nil {
		return half
	}
	return min(max(timestamp, s.first+1), s.last)
}

// halfwayFrom returns the middle of (timestamp, last], without overflow. timestamp must be below last.
func (s *search) halfwayFrom(timestamp int64) int64 {
	return s.last - int64(uint64(s.last-timestamp)/2)
}

// splitAtOrAfter tries later times if the records at one cannot be read. Otherwise the
// deletion of a log's oldest segments would keep a reader from the bytes that follow them.
func (s *search) splitAtOrAfter(ctx context.Context, timestamp int64) error {
	for {
		err := s.split(ctx, timestamp)
		if timestamp == s.last || !unreadable(err) {
			return err
		}
		timestamp = s.halfwayFrom(timestamp)
	}
}

// split cuts the window at a time, and keeps the side that holds the target.
func (s *search) split(ctx context.Context, timestamp int64) error {
	s.cuts = s.cuts[:0]
	var before int64
	for _, w := range s.window {
		cut, err := w.cutAt(ctx, timestamp)
		if err != nil {
			return err
		}
		s.cuts = append(s.cuts, cut)
		before += cut.position - w.from.position
	}
	if before > s.target {
		s.last = timestamp - 1
		for i, cut := range s.cuts {
			s.window[i].to = cut
		}
		return nil
	}
	s.first, s.target = timestamp, s.target-before
	for i, cut := range s.cuts {
		s.window[i].from = cut
	}
	return nil
}

// cutAt returns the place of the extent's first record at or after a time.
func (s extent) cutAt(ctx context.Context, timestamp int64) (location, error) {
	if s.size() == 0 {
		return s.from, nil
	}
	offset, err := s.part.OffsetForTime(ctx, s.from.offset, s.to.offset, timestamp)
	if err != nil || offset <= s.from.offset {
		return s.from, err
	}
	if offset >= s.to.offset {
		return s.to, nil
	}
	position, err := s.part.PositionOf(ctx, offset)
	return location{offset, min(max(position, s.from.position), s.to.position)}, err
}

// enterTie moves to the target's record once the window has one timestamp, so that its extents follow one another by rank.
func (s *search) enterTie(ctx context.Context) error {
	for i := 0; i < len(s.window) && s.target > 0; i++ {
		w := &s.window[i]
		if s.target >= w.size() {
			s.target -= w.size()
			w.from = w.to
			continue
		}
		position := w.from.position + s.target
		offset, start, err := w.part.RecordAt(ctx, position)
		if err != nil {
			return err
		}
		w.from, s.target = location{offset, start}, max(position-start, 0)
		break
	}
	return nil
}

// unreadable reports whether err is about some records alone, so that others may be read.
func unreadable(err error) bool { return errors.Is(err, fault.Stale) || errors.Is(err, fault.Damaged) }
