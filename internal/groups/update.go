package groups

import (
	"context"
	"maps"
	"slices"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Update gathers checked changes to a group's offsets, and stores them together. It serves one goroutine.
type Update struct {
	topic *Topic
	group string
	ends  map[int]int64 // by partition, as last seen
	moves map[int]move
}

type move struct {
	next   int64
	rewind bool // whether next applies even if it is below the committed offset
}

// Update starts a change to a group's offsets.
func (t *Topic) Update(name string) *Update {
	return &Update{topic: t, group: name, ends: map[int]int64{}, moves: map[int]move{}}
}

// Commit marks a record and all before it as handled. An earlier offset is ignored.
func (u *Update) Commit(ctx context.Context, partition int, offset int64) error {
	if err := u.check(ctx, partition, offset, 1); err != nil {
		return err
	}
	move := u.moves[partition]
	move.next = max(move.next, offset+1)
	u.moves[partition] = move
	return nil
}

// MoveTo rewinds or skips, so that next is the offset to be read next.
func (u *Update) MoveTo(ctx context.Context, partition int, next int64) error {
	if err := u.check(ctx, partition, next, 0); err != nil && !u.standsAt(ctx, partition, next) {
		return err
	}
	u.moves[partition] = move{next: next, rewind: true}
	return nil
}

// standsAt lets a saved copy of the offsets be written back, even if a Kafka client has committed past the end.
func (u *Update) standsAt(ctx context.Context, partition int, next int64) bool {
	stored, _ := u.topic.source.GroupOffsets(ctx, u.group) // without them the refusal stands
	return next >= 0 && partition >= 0 && partition < len(stored) && stored[partition] == next
}

// check requires offset to lie at least margin below the partition's end.
func (u *Update) check(ctx context.Context, partition int, offset, margin int64) error {
	if err := source.CheckOffset(offset); err != nil {
		return err
	}
	if end, known := u.ends[partition]; known && offset <= end-margin {
		return nil
	}
	if err := source.CheckPartition(u.topic.source, partition, fault.Invalid); err != nil {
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
func (u *Update) Store(ctx context.Context) error {
	if len(u.moves) == 0 {
		return nil
	}
	return u.apply(ctx, func(stored map[int]int64) error {
		maps.DeleteFunc(u.moves, func(partition int, m move) bool { return !m.rewind && m.next <= stored[partition] })
		if len(u.moves) == 0 {
			return nil
		}
		return u.topic.source.SetGroupOffsets(ctx, u.group, u.targets(ctx))
	})
}

// StoreWith is Update.Store for a transaction in the source s: it leaves the storing to store, which adds the records.
// It fails with fault.Exists, without calling store, unless the update moves the group on in each of its partitions.
func StoreWith(ctx context.Context, u *Update, s source.Source, store func(source.GroupCommit) error) error {
	return u.apply(ctx, func(stored map[int]int64) error {
		if s != u.topic.all.source {
			return fault.Invalid.Errorf("the group and the records belong to different sources")
		}
		for partition, m := range u.moves {
			if m.next <= stored[partition] {
				return fault.Exists.Errorf("offset %d of partition %d is committed already, so nothing was stored", m.next-1, partition).
					Remedy("lock the group's folder under each partition before reading it")
			}
		}
		return store(source.GroupCommit{Topic: u.topic.source, Group: u.group, To: u.targets(ctx)})
	})
}

// targets returns the offsets to store. A commit also passes the markers after its record, or the lag would never reach 0.
func (u *Update) targets(ctx context.Context) map[int]int64 {
	targets := make(map[int]int64, len(u.moves))
	for partition, m := range u.moves {
		if log, ok := u.topic.source.Partition(partition).(source.StorePartition); ok && !m.rewind {
			m.next = log.SkipHidden(ctx, m.next)
		}
		targets[partition] = m.next
	}
	return targets
}

// apply gives store the stored offsets of the partitions that are to move. Until that returns, nobody else can move or join the group.
func (u *Update) apply(ctx context.Context, store func(stored map[int]int64) error) error {
	defer clear(u.moves)
	t := u.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all.IfNoMembers(ctx, u.group, func() error {
		partitions := slices.Collect(maps.Keys(u.moves))
		offsets, err := storedOffsets(ctx, t.source, u.group, partitions)
		if err != nil {
			return err
		}
		stored := make(map[int]int64, len(partitions))
		for i, partition := range partitions {
			stored[partition] = offsets[i]
		}
		return store(stored)
	})
}
