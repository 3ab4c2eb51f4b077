package groups

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"topicfs/internal/base/progress"
	"topicfs/internal/source"
)

// Unknown is an end offset that could not be read, and the lag behind it.
const Unknown = -1

// Position is where a group stands in a partition.
type Position struct {
	Group, Topic string
	Partition    int
	// Next is the first offset that the group will read, and never below the log's start. A Kafka client may have put it past End.
	Next int64
	// End is the offset after the last readable record. If it is Unknown, Next is the offset as it is stored.
	End int64
	// Uncommitted says that the group has no offset here, so that it reads from the log's start.
	Uncommitted bool
	// Missed counts the offsets before Next that were deleted before the group had committed them.
	Missed int64

	committed source.GroupOffset
}

// RunsOf returns what the group has done or attempted past its committed offset.
func RunsOf(p Position) []progress.Run {
	return progress.Decode(p.committed.Next, p.committed.Metadata).Runs
}

// Lag counts the offsets that the group has yet to commit, or is Unknown.
func (p Position) Lag() int64 {
	if p.End == Unknown {
		return Unknown
	}
	return max(p.End-p.Next, 0)
}

// unknownBounds stands for bounds that could not be read.
var unknownBounds = source.Bounds{Start: source.NoCommit, End: Unknown}

func newPosition(c source.Commit, b source.Bounds) Position {
	if b.Err != nil {
		b = unknownBounds
	}
	p := Position{Group: c.Group, Topic: c.Topic, Partition: c.Partition, Next: max(c.Offset, b.Start), End: b.End, Uncommitted: c.Offset < 0}
	if strings.HasPrefix(c.Metadata, progress.Prefix) {
		p.committed = source.GroupOffset{Next: c.Offset, Metadata: c.Metadata}
	}
	if !p.Uncommitted {
		p.Missed = p.Next - c.Offset
	}
	return p
}

// Positions says where the groups of sorted commits stand in every partition of the topics
// that they have an offset in. Beside the positions, it returns why any end is unknown.
func (d Directory) Positions(ctx context.Context, commits []source.Commit) (positions []Position, err error) {
	if len(commits) == 0 {
		return nil, nil
	}
	var topics []string
	for _, c := range commits {
		topics = append(topics, c.Topic)
	}
	slices.Sort(topics)
	byTopic, err := d.source.ListBounds(ctx, slices.Compact(topics))
	for _, bounds := range byTopic {
		for _, b := range bounds {
			err = cmp.Or(err, source.UnlessGone(b.Err))
		}
	}
	first := 0 // where the positions of a commit's group and topic begin
	for i, c := range commits {
		bounds := byTopic[c.Topic]
		if i == 0 || c.Group != commits[i-1].Group || c.Topic != commits[i-1].Topic {
			first = len(positions)
			for number, b := range bounds {
				uncommitted := source.Commit{Group: c.Group, Topic: c.Topic, Partition: number, Offset: source.NoCommit}
				positions = append(positions, newPosition(uncommitted, b))
			}
		}
		if c.Partition >= 0 && c.Partition < len(bounds) {
			positions[first+c.Partition] = newPosition(c, bounds[c.Partition])
		} else { // a broker's folder has the commits of partitions that lie elsewhere
			positions = append(positions, newPosition(c, unknownBounds))
		}
	}
	return positions, err
}
