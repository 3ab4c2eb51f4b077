package groups

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/group"
	"topicfs/internal/source"
)

// Commits returns the offsets of the named groups, or of all if names is nil, sorted by
// group, topic and partition. Beside an error, it returns those that it could read.
func (d Directory) Commits(ctx context.Context, names []string) (commits []group.Commit, err error) {
	if coordinator, ok := d.source.(source.Coordinator); ok {
		commits, err = coordinator.Commits(ctx, names)
	} else if index, ok := d.source.(source.GroupIndex); ok && names != nil {
		for _, name := range names {
			topics, groupErr := index.TopicsOfGroup(ctx, name)
			if len(topics) > 0 {
				commits, groupErr = d.appendCommits(ctx, commits, topics, []string{name})
			}
			err = cmp.Or(err, groupErr)
		}
	} else {
		commits, err = d.appendCommits(ctx, nil, nil, names)
	}
	return slices.SortedFunc(slices.Values(commits), func(a, b group.Commit) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Topic, b.Topic), a.Partition-b.Partition)
	}), err
}

// appendCommits takes nil for all topics, and for all groups.
func (d Directory) appendCommits(ctx context.Context, commits []group.Commit, topics, names []string) ([]group.Commit, error) {
	err := d.eachTopic(ctx, topics, func(topic source.Topic) error {
		own, err := commitsIn(ctx, topic, names)
		commits = append(commits, own...)
		return err
	})
	return commits, err
}

// TopicCommits returns a group's offsets in one topic of a data folder.
func (d Directory) TopicCommits(ctx context.Context, name, topicName string) ([]group.Commit, error) {
	topic, err := d.source.Topic(ctx, topicName)
	if err != nil {
		return nil, unlessGone(err)
	}
	return commitsIn(ctx, topic, []string{name})
}

func commitsIn(ctx context.Context, topic source.Topic, names []string) (commits []group.Commit, err error) {
	stored, ok := topic.(source.ClientGroups)
	if !ok {
		return nil, nil
	}
	if names == nil {
		names, err = topic.GroupNames(ctx)
	}
	for _, name := range names {
		own, groupErr := stored.GroupCommits(ctx, name)
		commits, err = append(commits, own...), errors.Join(err, unlessGone(groupErr))
	}
	return commits, err
}

// Store sets a group's offsets in one topic, whether or not it has any there yet. It
// compares them with nothing, as a broker does not, and leaves the members to its caller.
// In a data folder it keeps their metadata, and NoCommit deletes an offset.
func (d Directory) Store(ctx context.Context, name, topicName string, commits []group.Commit) error {
	if d.source.Traits().ReadOnly {
		return fault.ReadOnly.Errorf("the source is read-only")
	}
	if err := group.CheckName(name); err != nil {
		return err
	}
	topic, err := d.source.Topic(ctx, topicName)
	if err != nil {
		return err
	}
	offsets, partitions := map[int]int64{}, topic.Info().Partitions
	for _, c := range commits {
		if c.Partition < 0 || c.Partition >= partitions || len(c.Metadata) > group.MaxMetadataBytes {
			return fault.Invalid.Errorf("%s cannot take the offset %d with %d bytes of metadata in partition %d",
				topicName, c.Offset, len(c.Metadata), c.Partition)
		}
		offsets[c.Partition] = c.Offset
	}
	if stored, ok := topic.(source.ClientGroups); ok {
		return stored.StoreCommits(ctx, name, commits)
	}
	return topic.SetGroupOffsets(ctx, name, offsets)
}

// ListBounds returns the bounds of each partition of the named topics, or of all if names is nil.
// It leaves out topics that do not exist. Beside an error, it returns those that it could read.
func (d Directory) ListBounds(ctx context.Context, names []string) (map[string][]source.Bounds, error) {
	if surveyor, ok := d.source.(source.BoundsLister); ok {
		return surveyor.ListBounds(ctx, names)
	}
	survey := map[string][]source.Bounds{}
	return survey, d.eachTopic(ctx, names, func(topic source.Topic) error {
		info := topic.Info()
		bounds := make([]source.Bounds, info.Partitions)
		for number := range bounds {
			if b := &bounds[number]; info.Absent[number] {
				b.Err = fault.NotFound.Errorf("partition %d of %s lies on other brokers", number, info.Name)
			} else {
				b.Start, b.End, b.Err = topic.Partition(number).Bounds(ctx)
			}
		}
		survey[info.Name] = bounds
		return nil
	})
}

// Positions says where the groups of sorted commits stand in every partition of the topics
// that they have an offset in. Beside the positions, it returns why any end is unknown.
func (d Directory) Positions(ctx context.Context, commits []group.Commit) (positions []group.Position, err error) {
	if len(commits) == 0 {
		return nil, nil
	}
	var topics []string
	for _, c := range commits {
		topics = append(topics, c.Topic)
	}
	slices.Sort(topics)
	survey, err := d.ListBounds(ctx, slices.Compact(topics))
	for _, bounds := range survey {
		for _, b := range bounds {
			err = cmp.Or(err, unlessGone(b.Err))
		}
	}
	for len(commits) > 0 {
		first, count := commits[0], 1
		for count < len(commits) && commits[count].Group == first.Group && commits[count].Topic == first.Topic {
			count++
		}
		positions = appendPositions(positions, commits[:count], survey[first.Topic])
		commits = commits[count:]
	}
	return positions, err
}

// appendPositions takes the commits of one group in one topic.
func appendPositions(positions []group.Position, commits []group.Commit, bounds []source.Bounds) []group.Position {
	name, topic := commits[0].Group, commits[0].Topic
	for number, b := range bounds {
		p := group.Position{Group: name, Topic: topic, Partition: number, Next: group.NoCommit, End: group.Unknown, Uncommitted: true}
		if len(commits) > 0 && commits[0].Partition == number {
			p.Next, p.Uncommitted, commits = max(commits[0].Offset, group.NoCommit), commits[0].Offset < 0, commits[1:]
		}
		if b.Err == nil {
			if !p.Uncommitted {
				p.Missed = max(b.Start-p.Next, 0)
			}
			p.Next, p.End = max(p.Next, b.Start), b.End
		}
		positions = append(positions, p)
	}
	// A broker's folder has the commits of partitions that lie elsewhere.
	for _, c := range commits {
		positions = append(positions, group.Position{Group: name, Topic: topic, Partition: c.Partition,
			Next: max(c.Offset, group.NoCommit), End: group.Unknown, Uncommitted: c.Offset < 0})
	}
	return positions
}
