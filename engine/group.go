package engine

import (
	"context"
	"errors"
	"maps"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/group"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

type groupPart struct {
	group     string
	partition int
}

// Position is where a group stands in a partition.
type Position struct {
	Partition int
	// Next is the first offset not yet committed, never below the log's start. A Kafka client may have put it past End.
	Next int64
	// End is the offset after the last readable record.
	End int64
	// Uncommitted says that the group has no offset here, so that Next is the log's start.
	Uncommitted bool
	// Missed counts the offsets before Next that were deleted before the group had committed them.
	Missed int64
}

func newPosition(partition int, committed, start, end int64) Position {
	p := Position{Partition: partition, Next: max(committed, start), End: end, Uncommitted: committed < 0}
	if !p.Uncommitted {
		p.Missed = p.Next - committed
	}
	return p
}

// AllGroups returns the source's groups as Kafka has them, each across its topics. It is plumbing.
func (e *Engine) AllGroups() groups.Directory { return groups.Of(e.source, &e.members) }

// Groups returns the names of the topic's groups, sorted.
func (t *Topic) Groups(ctx context.Context) ([]string, error) { return t.source.GroupNames(ctx) }

// CreateGroup makes a group at the earliest offsets.
func (t *Topic) CreateGroup(ctx context.Context, name string) error {
	if err := errors.Join(t.engine.checkWritable(), group.CheckName(name)); err != nil {
		return err
	}
	offsets := make([]int64, t.Info().Partitions)
	for number := range offsets {
		// A partition that cannot be read starts at 0, and does not hold up the others.
		if start, _, err := t.source.Partition(number).Bounds(ctx); err == nil {
			offsets[number] = start
		} else if !errors.Is(err, fault.Damaged) {
			return err
		}
	}
	return t.engine.AllGroups().IfNoMembers(ctx, name, func() error { return t.source.CreateGroup(ctx, name, offsets) })
}

// DeleteGroup removes a group. It deletes no record.
func (t *Topic) DeleteGroup(ctx context.Context, name string) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	t.groupsMu.Lock()
	defer t.groupsMu.Unlock()
	maps.DeleteFunc(t.warnedAt, func(key groupPart, _ int64) bool { return key.group == name })
	return t.engine.AllGroups().IfNoMembers(ctx, name, func() error { return t.source.DeleteGroup(ctx, name) })
}

// SyncGroup makes a group's offsets durable. On a cluster, it keeps them from expiring.
func (t *Topic) SyncGroup(ctx context.Context, name string) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	return t.source.SyncGroup(ctx, name)
}

// Positions returns where a group stands in one partition, or in all.
func (t *Topic) Positions(ctx context.Context, name string, partition int) ([]Position, error) {
	first, offsets, err := t.groupOffsets(ctx, name, partition)
	if err != nil {
		return nil, err
	}
	var positions []Position
	for i, next := range offsets {
		number := first + i
		if partition != AllPartitions && partition != number {
			continue
		}
		start, end, err := t.source.Partition(number).Bounds(ctx)
		if err != nil {
			return nil, err
		}
		if checker, ok := t.source.Partition(number).(source.GroupChecker); ok && next > end && checker.CheckGroups() {
			next = end
		}
		if next >= 0 && next < start {
			t.noteMissed(groupPart{name, number}, next, start)
		} else if next > end {
			t.warnOfGroup(groupPart{name, number}, next, fault.Invalid.Errorf(
				"the group %s stands at %d, past the log's end, %d, so it will not get the records below that", name, next, end).
				Remedy("to get them, write latest to its offsets"))
		}
		positions = append(positions, newPosition(number, next, start, end))
	}
	return positions, nil
}

// groupOffsets returns those of the partitions from first on, which include the one that is asked for.
func (t *Topic) groupOffsets(ctx context.Context, name string, partition int) (first int, offsets []int64, err error) {
	if finder, ok := t.source.(source.OffsetFinder); ok && partition >= 0 && partition < t.Info().Partitions {
		offset, err := finder.GroupOffset(ctx, name, partition)
		return partition, []int64{offset}, err
	}
	offsets, err = t.source.GroupOffsets(ctx, name)
	return 0, offsets, err
}

// noteMissed counts each offset once, however often the group is looked at while the log's start moves on.
func (t *Topic) noteMissed(where groupPart, next, start int64) {
	before, warned := t.warnOfGroup(where, start, fault.Stale.Errorf(
		"the group %s missed %d offsets: it stood at %d, and resumes at the log's start, %d", where.group, start-next, next, start).
		Remedy("consume more often, or raise the topic's retention"))
	if before < start {
		next = max(next, before)
	}
	if warned {
		t.engine.opts.Metrics.Missed(t.Info().Name, where.group, start-next)
	}
}

// warnOfGroup warns once for each offset at which a group is found to resume, and returns the one before.
func (t *Topic) warnOfGroup(where groupPart, resumesAt int64, warning error) (before int64, warned bool) {
	t.groupsMu.Lock()
	defer t.groupsMu.Unlock()
	if before = t.warnedAt[where]; before == resumesAt {
		return before, false
	}
	if t.warnedAt == nil {
		t.warnedAt = map[groupPart]int64{}
	}
	t.warnedAt[where] = resumesAt
	t.warn(where.partition, warning)
	return before, true
}

// GroupUpdate gathers checked changes to a group's offsets, and stores them
// together. It serves one goroutine.
type GroupUpdate struct {
	topic *Topic
	group string
	ends  map[int]int64
	moves map[int]groupMove
}

type groupMove struct {
	next   int64
	rewind bool // whether next applies even if it is below the committed offset
}

// UpdateGroup starts a change to a group's offsets.
func (t *Topic) UpdateGroup(name string) (*GroupUpdate, error) {
	if err := t.engine.checkWritable(); err != nil {
		return nil, err
	}
	return &GroupUpdate{topic: t, group: name, ends: map[int]int64{}, moves: map[int]groupMove{}}, nil
}

// Commit marks a record and all before it as handled. An earlier offset is ignored.
func (u *GroupUpdate) Commit(ctx context.Context, partition int, offset int64) error {
	if err := u.check(ctx, partition, offset, 1); err != nil {
		return err
	}
	move := u.moves[partition]
	move.next = max(move.next, offset+1)
	u.moves[partition] = move
	return nil
}

// MoveTo rewinds or skips, so that next is the offset to be read next.
func (u *GroupUpdate) MoveTo(ctx context.Context, partition int, next int64) error {
	if err := u.check(ctx, partition, next, 0); err != nil && !u.standsAt(ctx, partition, next) {
		return err
	}
	u.moves[partition] = groupMove{next: next, rewind: true}
	return nil
}

// standsAt lets a saved copy of the offsets be written back, even if a Kafka client has committed past the end.
func (u *GroupUpdate) standsAt(ctx context.Context, partition int, next int64) bool {
	stored, _ := u.topic.source.GroupOffsets(ctx, u.group) // without them the refusal stands
	return next >= 0 && partition >= 0 && partition < len(stored) && stored[partition] == next
}

// check requires offset to lie at least margin below the partition's end.
func (u *GroupUpdate) check(ctx context.Context, partition int, offset, margin int64) error {
	if err := checkOffset(offset); err != nil {
		return err
	}
	if end, known := u.ends[partition]; known && offset <= end-margin {
		return nil
	}
	if err := u.topic.checkPartition(partition, fault.Invalid); err != nil {
		return err
	}
	_, end, err := u.topic.source.Partition(partition).Bounds(ctx)
	if err != nil {
		return err
	}
	u.ends[partition] = end
	if offset > end-margin {
		return fault.Invalid.Errorf("the offset %d is past the end of partition %d, whose next record gets %d", offset, partition, end)
	}
	return nil
}

// Store stores the changes gathered since the last call, and forgets them.
func (u *GroupUpdate) Store(ctx context.Context) error {
	if len(u.moves) == 0 {
		return nil
	}
	defer clear(u.moves)
	u.topic.groupsMu.Lock()
	defer u.topic.groupsMu.Unlock()
	return u.topic.engine.AllGroups().IfNoMembers(ctx, u.group, func() error { return u.store(ctx) })
}

func (u *GroupUpdate) store(ctx context.Context) error {
	scope := AllPartitions
	if len(u.moves) == 1 {
		for scope = range u.moves {
			break
		}
	}
	first, stored, err := u.topic.groupOffsets(ctx, u.group, scope)
	if err != nil {
		return err
	}
	changed := map[int]int64{}
	for partition, move := range u.moves {
		if move.rewind || move.next > stored[partition-first] {
			changed[partition] = move.next
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return u.topic.source.SetGroupOffsets(ctx, u.group, changed)
}
