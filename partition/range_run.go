package partition

import (
	"slices"
	"sort"

	"topicfs/internal/base/batch"
	"topicfs/segment"
)

// run is closed segments that lie wholly in a range of plain lines. Their tallies have their sizes,
// so one piece stands for them all, and a range costs no more to open in a long log than in a short one.
type run struct {
	segments []*segment.Segment
	tallies  tallies
}

// addRun takes the tallied segments that follow the last piece, up to an offset. It returns the new last piece.
func (r *Range) addRun(last piece, to int64) piece {
	count := sort.Search(len(r.ahead.tallies), func(i int) bool { return r.ahead.tallies[i].next > to })
	if r.measure.Name != batch.Lines().Name {
		return last
	}
	if last.to < r.log.transactionsEnd.Load() { // a tally counts aborted records too
		if i := slices.IndexFunc(r.ahead.segments[:count], func(s *segment.Segment) bool { return s.AbortedCount() > 0 }); i >= 0 {
			count = i
		}
	}
	if count == 0 {
		return last
	}
	segments, tallies := r.ahead.segments[:count], r.ahead.tallies[:count]
	r.ahead.skip(count)
	added := piece{
		run: &run{segments, tallies}, segment: segments[count-1],
		from: last.to, to: tallies[count-1].next,
		start: last.start + last.size, size: tallies.lineEnd() - tallies[0].lineStart,
	}
	r.publish(added, true, tallies.totals().MaxTimestamp)
	return added
}

// part returns the piece for one of the segments of p's run.
func (p *piece) part(i int) piece {
	t := p.run.tallies
	part := piece{segment: p.run.segments[i], from: p.from, to: t[i].next, start: p.start + t[i].lineStart - t[0].lineStart, size: t[i].lineBytes}
	if i > 0 {
		part.from = t[i-1].next
	}
	return part
}

// find returns the first part of p's run that is reached, or else the last. Without a run that is p itself.
func (p *piece) find(reached func(piece) bool) piece {
	if p.run == nil {
		return *p
	}
	return p.part(sort.Search(len(p.run.segments)-1, func(i int) bool { return reached(p.part(i)) }))
}

// parts returns a piece for each segment of p's run.
func (p *piece) parts() []piece {
	parts := make([]piece, len(p.run.segments))
	for i := range parts {
		parts[i] = p.part(i)
	}
	return parts
}
