package partition

import (
	"math"

	"topicfs/internal/base/batch"
	"topicfs/segment"
)

// SegmentAt returns the segment that holds an offset: the first one if that is
// deleted, and the active one if it is yet to be written.
func (l *Log) SegmentAt(offset int64) *segment.Segment { return l.segmentsFrom(offset).segments[0] }

// SegmentRange pins one of the log's segments from an offset in it. Unlike other
// ranges it stops growing when the log rolls.
func (l *Log) SegmentRange(s *segment.Segment, from int64, measure batch.Measure) *Range {
	return &Range{
		log: l, measure: measure, from: from, to: math.MaxInt64, cleanings: l.cleanings.Load(),
		ahead:        segmentList{last: &link{segment: s}}, // a link of its own, which no roll extends
		pieces:       []piece{{segment: s, from: from, to: from}},
		maxTimestamp: batch.NoTimestamp,
	}
}
