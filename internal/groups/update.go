package groups

import (
	"context"
	"maps"
	"slices"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/progress"
	"topicfs/internal/source"
)

// Update gathers checked changes to a group's offsets, and stores them together. It serves one goroutine.
type Update struct {
	topic  *Topic
	group  string
	bounds map[int]source.Bounds // by partition, as last seen
	moves  map[int]move
	runs   int // in all moves
}

type move struct {
	next   int64
	rewind bool           // whether next applies even if it is below the committed offset
	runs   []progress.Run // they apply after next
}

// maxRuns bounds the time for which an update keeps others from the topic's groups. It is enough for one in each partition.
const maxRuns = 100_000

// Update starts a change to a group's offsets.
func (t *Topic) Update(name string) *Update {
	return &Update{topic: t, group: name, bounds: map[int]source.Bounds{}, moves: map[int]move{}}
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

// SetRun marks some offsets alone as handled, or notes the attempts at them. The committed offset moves only over what is handled.
func SetRun(ctx context.Context, u *Update, partition int, run progress.Run) error {
	switch {
	case run.First < 0 || run.First > run.Last:
		return fault.Invalid.Errorf("%d-%d is no range of offsets", run.First, run.Last).Remedy("give the lower offset first")
	case u.runs >= maxRuns || len(u.moves[partition].runs) >= MaxMetadataBytes:
		return fault.OverLimit.Errorf("one write has too many ranges").Remedy("write up to %d at a time", MaxMetadataBytes)
	}
	if err := u.check(ctx, partition, run.Last, 1); err != nil {
		return err
	}
	move := u.moves[partition]
	move.runs = append(move.runs, run)
	u.moves[partition] = move
	u.runs++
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
	return next >= 0 && partition >= 0 && partition < len(stored) && stored[partition].Next == next
}

// check requires offset to lie at least margin below the partition's end.
func (u *Update) check(ctx context.Context, partition int, offset, margin int64) error {
	if err := source.CheckOffset(offset); err != nil {
		return err
	}
	if bounds, known := u.bounds[partition]; known && offset <= bounds.End-margin {
		return nil
	}
	if err := source.CheckPartition(u.topic.source, partition, fault.Invalid); err != nil {
		return err
	}
	start, end, err := u.topic.source.Partition(partition).Bounds(ctx)
	if err != nil {
		return err
	}
	u.bounds[partition] = source.Bounds{Start: start, End: end}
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
	return u.apply(ctx, func(stored map[int]source.GroupOffset) error {
		maps.DeleteFunc(u.moves, func(partition int, m move) bool {
			return !m.rewind && m.runs == nil && m.next <= stored[partition].Next
		})
		targets, err := u.targets(ctx, stored)
		if err != nil || len(targets) == 0 {
			return err
		}
		return u.topic.source.SetGroupOffsets(ctx, u.group, targets)
	})
}

// StoreWith is Update.Store for a transaction in the source s: it leaves the storing to store, which adds the records.
// It fails with fault.Exists, without calling store, if one of the update's commits ends at an offset that is committed already.
func StoreWith(ctx context.Context, u *Update, s source.Source, store func(source.GroupCommit) error) error {
	return u.apply(ctx, func(stored map[int]source.GroupOffset) error {
		if s != u.topic.all.source {
			return fault.Invalid.Errorf("the group and the records belong to different sources")
		}
		for partition, m := range u.moves {
			was := progress.Decode(stored[partition].Next, stored[partition].Metadata)
			for _, last := range m.lastOffsets() {
				if was.IsDone(last) {
					return fault.Exists.Errorf("offset %d of partition %d is committed already, so nothing was stored", last, partition).
						Remedy("lock the group's folder under each partition before reading it")
				}
			}
		}
		targets, err := u.targets(ctx, stored)
		if err != nil {
			return err
		}
		return store(source.GroupCommit{Topic: u.topic.source, Group: u.group, To: targets})
	})
}

// lastOffsets returns where each of the move's commits ends.
func (m move) lastOffsets() (last []int64) {
	if m.next > 0 || m.rewind {
		last = append(last, m.next-1)
	}
	for _, run := range m.runs {
		last = append(last, run.Last)
	}
	return last
}

// targets returns what to store.
func (u *Update) targets(ctx context.Context, stored map[int]source.GroupOffset) (map[int]source.GroupOffset, error) {
	targets := make(map[int]source.GroupOffset, len(u.moves))
	for partition, m := range u.moves {
		now := u.progressAfter(ctx, partition, m, stored[partition])
		metadata, fits := now.Metadata(MaxMetadataBytes)
		if !fits {
			return nil, fault.OverLimit.Errorf("too many records of partition %d are committed out of order", partition).
				Remedy("commit the earlier ones first")
		}
		targets[partition] = source.GroupOffset{Next: now.Next, Metadata: metadata}
	}
	return targets, nil
}

// progressAfter lets a commit also pass the markers after its record, or the lag would never reach 0.
func (u *Update) progressAfter(ctx context.Context, partition int, m move, stored source.GroupOffset) progress.Progress {
	now := progress.Decode(stored.Next, stored.Metadata)
	if m.rewind {
		now = progress.Progress{Next: m.next}
	} else if now.Next < 0 && m.next == 0 {
		now.Next = u.bounds[partition].Start
	}
	before := now.Next
	now.Advance(m.next)
	for _, run := range m.runs {
		// Nobody can handle the deleted offsets before the log's first record, unless a command has them already.
		isAttempted := func(earlier progress.Run) bool { return !earlier.Done }
		if run.Done && run.First <= u.bounds[partition].Start && !slices.ContainsFunc(now.Within(0, run.First-1), isAttempted) {
			run.First = 0
		}
		now.Set(run)
	}
	for log, ok := u.topic.source.Partition(partition).(source.StorePartition); ok && now.Next != before; {
		before = log.SkipHidden(ctx, now.Next)
		now.Advance(before)
	}
	return now
}

// apply gives store the stored offsets of the partitions that are to move. Until that returns, nobody else can move or join the group.
func (u *Update) apply(ctx context.Context, store func(stored map[int]source.GroupOffset) error) error {
	defer func() { u.runs = 0; clear(u.moves) }()
	t := u.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all.IfNoMembers(ctx, u.group, func() error {
		partitions := slices.Collect(maps.Keys(u.moves))
		offsets, err := storedOffsets(ctx, t.source, u.group, partitions)
		if err != nil {
			return err
		}
		stored := make(map[int]source.GroupOffset, len(partitions))
		for i, partition := range partitions {
			stored[partition] = offsets[i]
		}
		return store(stored)
	})
}
