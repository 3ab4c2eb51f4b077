package partition

import (
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/segment"
)

// tally is what readers need to know of a closed segment, which no longer changes. A log keeps its
// tallies side by side, so that opening a view or finding a time need not visit thousands of segments.
type tally struct {
	next, bytes, maxTimestamp int64
	// The segment's plain lines start at lineStart, counted from some earlier segment.
	lineStart, lineBytes int64
}

// tallies is those of adjoining segments, oldest first. Readers keep copies, so its elements never change.
type tallies []tally

// setSegments needs mu. It takes the tallies of as many of the first segments as are known, and adds the others.
func (l *Log) setSegments(segments []*segment.Segment, known tallies) {
	l.segments, l.tallies = segments, known
	l.relistings++
	if l.folder.Broker {
		return // its segments are known only as far as they have been read
	}
	for _, s := range segments[len(known) : len(segments)-1] {
		summary := s.Summary()
		l.tallies = append(l.tallies, tally{
			next: summary.Next, bytes: summary.Bytes, maxTimestamp: summary.MaxTimestamp,
			lineStart: l.tallies.lineEnd(), lineBytes: summary.LineBytes,
		})
	}
}

func (t tallies) after(count int) tallies { return t[min(count, len(t)):] }

func (t tallies) lineEnd() int64 {
	if len(t) == 0 {
		return 0
	}
	return t[len(t)-1].lineStart + t[len(t)-1].lineBytes
}

// countBefore returns how many of the first segments hold only records from before a time.
func (t tallies) countBefore(timestamp int64) int {
	if i := slices.IndexFunc(t, func(each tally) bool { return each.maxTimestamp >= timestamp }); i >= 0 {
		return i
	}
	return len(t)
}

// Totals describes some segments together.
type Totals struct {
	Segments            int
	Bytes, MaxTimestamp int64
}

func (t tallies) totals() Totals {
	sum := Totals{Segments: len(t), MaxTimestamp: batch.NoTimestamp}
	for _, each := range t {
		sum.Bytes, sum.MaxTimestamp = sum.Bytes+each.bytes, max(sum.MaxTimestamp, each.maxTimestamp)
	}
	return sum
}

// Totals adds up what Segments describes.
func (l *Log) Totals() Totals {
	list := l.segmentsFrom(0)
	sum := list.tallies.totals()
	for _, s := range list.segments[len(list.tallies):] {
		summary := s.Summary()
		sum = Totals{sum.Segments + 1, sum.Bytes + summary.Bytes, max(sum.MaxTimestamp, summary.MaxTimestamp)}
	}
	return sum
}
