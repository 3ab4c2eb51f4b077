package groups

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/source"
)

// Topic is the groups of one topic. It is safe for concurrent use.
type Topic struct {
	all     Directory
	source  source.Topic
	log     *slog.Logger
	metrics *metrics.Metrics

	mu       sync.Mutex               // makes a commit's read and write one step
	warnedAt map[groupPartition]int64 // where each group that stood outside its log was last said to resume
}

type groupPartition struct {
	group     string
	partition int
}

// In returns the groups of a topic. It holds their lock, so there must be only one for each topic.
func (d Directory) In(topic source.Topic, log *slog.Logger, m *metrics.Metrics) *Topic {
	return &Topic{all: d, source: topic, log: log, metrics: m, warnedAt: map[groupPartition]int64{}}
}

// Create makes a group at the earliest offsets.
func (t *Topic) Create(ctx context.Context, name string) error {
	offsets := make([]int64, t.source.Info().Partitions)
	for number := range offsets {
		// A partition that cannot be read starts at 0, and does not hold up the others.
		if start, _, err := t.source.Partition(number).Bounds(ctx); err == nil {
			offsets[number] = start
		} else if !errors.Is(err, fault.Damaged) {
			return err
		}
	}
	return t.all.IfNoMembers(ctx, name, func() error { return t.source.CreateGroup(ctx, name, offsets) })
}

// Delete removes a group's offsets.
func (t *Topic) Delete(ctx context.Context, name string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.warnedAt, func(key groupPartition, _ int64) bool { return key.group == name })
	return t.all.IfNoMembers(ctx, name, func() error { return t.source.DeleteGroup(ctx, name) })
}

// storedOffsets returns a group's offset in each of these partitions, which the topic has.
func storedOffsets(ctx context.Context, topic source.Topic, name string, partitions []int) (offsets []source.GroupOffset, err error) {
	offsets = make([]source.GroupOffset, len(partitions))
	if stored, ok := topic.(source.StoreTopic); ok { // which need not go through all of a wide topic's
		for i := 0; i < len(partitions) && err == nil; i++ {
			offsets[i], err = stored.GroupOffset(ctx, name, partitions[i])
		}
		return offsets, err
	}
	all, err := topic.GroupOffsets(ctx, name)
	if err != nil {
		return nil, err
	}
	for i, number := range partitions {
		offsets[i] = all[number]
	}
	return offsets, nil
}

// Positions returns where a group stands in one partition, or in all. It warns if that is outside a log.
func (t *Topic) Positions(ctx context.Context, name string, partition int) (positions []Position, err error) {
	var offsets []source.GroupOffset
	if partition == source.AllPartitions {
		offsets, err = t.source.GroupOffsets(ctx, name)
	} else if err = source.CheckPartition(t.source, partition, fault.NotFound); err == nil {
		offsets, err = storedOffsets(ctx, t.source, name, []int{partition})
	}
	if err != nil {
		return nil, err
	}
	for i, offset := range offsets {
		p, err := t.position(ctx, groupPartition{name, max(partition, 0) + i}, offset)
		if err != nil {
			return nil, err
		}
		positions = append(positions, p)
	}
	return positions, nil
}

func (t *Topic) position(ctx context.Context, where groupPartition, stored source.GroupOffset) (Position, error) {
	offset, log := stored.Next, t.source.Partition(where.partition)
	start, end, err := log.Bounds(ctx)
	if err != nil {
		return Position{}, err
	}
	logEnd := end // past the stable offset, where a client that reads uncommitted records may stand
	if own, ok := log.(source.StorePartition); ok && offset > end {
		if _, _, logEnd, err = own.Offsets(); err != nil {
			return Position{}, err
		}
		if own.CheckGroups() {
			offset = min(offset, logEnd)
		}
	}
	commit := source.Commit{Group: where.group, Topic: t.source.Info().Name, Partition: where.partition, Offset: offset, Metadata: stored.Metadata}
	p := newPosition(commit, source.Bounds{Start: start, End: end})
	if p.Missed > 0 {
		t.noteMissed(where, offset, start)
	} else if offset > logEnd {
		t.warn(where, offset, fault.Invalid.Errorf(
			"the group %s stands at %d, past the log's end, %d, so it will not get the records below that", where.group, offset, logEnd).
			Remedy("to get them, write latest to its offsets"))
	}
	return p, nil
}

// noteMissed counts each offset once, however often the group is looked at while the log's start moves on.
func (t *Topic) noteMissed(where groupPartition, next, start int64) {
	before, warned := t.warn(where, start, fault.Stale.Errorf(
		"the group %s missed %d offsets: it stood at %d, and resumes at the log's start, %d", where.group, start-next, next, start).
		Remedy("consume more often, or raise the topic's retention"))
	if before < start {
		next = max(next, before)
	}
	if warned {
		t.metrics.Missed(t.source.Info().Name, where.group, start-next)
	}
}

// warn warns once for each offset at which a group is found to resume, and returns the one before.
func (t *Topic) warn(where groupPartition, resumesAt int64, warning error) (before int64, warned bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before = t.warnedAt[where]
	if before == resumesAt {
		return before, false
	}
	t.warnedAt[where] = resumesAt
	fault.Report(t.log, source.PathOf(t.source.Info().Name, where.partition), warning)
	return before, true
}
