package local

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/progress"
	"topicfs/internal/source"
	"topicfs/internal/source/local/format1"
	"topicfs/internal/source/local/state"
)

// maxGroups bounds what commits under ever new names can make one topic hold.
const maxGroups = 100_000

func (t *topic) viewGroups(group string, read func(*state.Tables) error) error {
	return t.store.viewGroups(t, group, func(tables *state.Tables) error {
		if err := t.alive(); err != nil {
			return err
		}
		return read(tables)
	})
}

// viewGroup fails for a group that the topic does not have.
func (t *topic) viewGroup(name string, read func(*state.Tables)) error {
	return t.viewGroups(name, func(tables *state.Tables) error {
		err := t.checkGroup(tables, name)
		if err == nil {
			read(tables)
		}
		return err
	})
}

func (t *topic) checkGroup(tables *state.Tables, name string) error {
	switch {
	case !tables.Has(name, t.name):
		return t.errNoGroup(name)
	case tables.Offset(name, state.Partition{Topic: t.name}).Next == format1.Unreadable:
		return fault.Damaged.Errorf("the offsets of the group %q in %s were damaged", name, t.name).Remedy("rmdir the group and make it again")
	}
	return nil
}

func (t *topic) errNoGroup(name string) error {
	return fault.NotFound.Errorf("%s has no group %q", t.name, name)
}

func (t *topic) GroupNames(context.Context) (names []string, err error) {
	err = t.viewGroups("", func(tables *state.Tables) error {
		names = slices.Collect(tables.GroupsIn(t.name))
		return nil
	})
	slices.Sort(names)
	return names, err
}

func (t *topic) hasGroup(name string) (exists bool, err error) {
	err = t.viewGroups(name, func(tables *state.Tables) error {
		exists = tables.Has(name, t.name)
		return nil
	})
	return exists, err
}

func (t *topic) GroupOffsets(_ context.Context, name string) (offsets []source.GroupOffset, err error) {
	err = t.viewGroup(name, func(tables *state.Tables) { offsets = tables.Offsets(name, t.name, t.Info().Partitions) })
	return offsets, err
}

func (t *topic) GroupOffset(_ context.Context, name string, number int) (offset source.GroupOffset, err error) {
	err = t.viewGroup(name, func(tables *state.Tables) {
		offset = tables.Offset(name, state.Partition{Topic: t.name, Number: number})
	})
	return offset, err
}

func (t *topic) commits(tables *state.Tables, name string) []source.Commit {
	return tables.RealCommits(name, t.name, t.Info().Partitions)
}

func (t *topic) GroupCommits(_ context.Context, name string, partitions []int32) (commits []source.Commit, pending []int32, err error) {
	err = t.viewGroups(name, func(tables *state.Tables) error {
		for _, number := range partitions {
			if tables.IsPending(name, state.Partition{Topic: t.name, Number: int(number)}) {
				pending = append(pending, number)
			}
		}
		commits = t.commits(tables, name)
		return source.UnlessGone(t.checkGroup(tables, name))
	})
	if err == nil && !t.store.readOnly {
		// A client on another machine outlives a power cut, and must not go on from a commit that this would undo.
		err = t.store.state.log.SyncDecided()
	}
	return commits, pending, err
}

func (t *topic) CreateGroup(_ context.Context, name string, offsets []int64) error {
	return t.store.makeOrRemove(name, []*topic{t}, func() (bool, error) {
		return true, t.store.state.commit(func(tables *state.Tables, change *state.Change) error {
			if tables.Has(name, t.name) {
				return cmp.Or[error](t.alive(), fault.Exists.Errorf("%s has a group %q already", t.name, name))
			}
			for number, offset := range offsets {
				change.SetOffset(source.Commit{Group: name, Topic: t.name, Partition: number, Offset: offset})
			}
			return t.checkRoomForGroup(tables, name)
		})
	})
}

// checkRoomForGroup must come within the change, so that no deletion of the topic comes between the two.
func (t *topic) checkRoomForGroup(tables *state.Tables, name string) error {
	if !tables.Has(name, t.name) && tables.CountGroupsIn(t.name) >= maxGroups {
		return fault.OverLimit.Errorf("%s has %d groups, and takes no more", t.name, maxGroups).Remedy("remove those that are no longer used")
	}
	return t.alive()
}

func (t *topic) DeleteGroup(_ context.Context, name string) error {
	return t.store.makeOrRemove(name, []*topic{t}, func() (bool, error) {
		return true, t.store.state.Update(func(tables *state.Tables, change *state.Change) error {
			if !tables.Has(name, t.name) {
				return cmp.Or(t.alive(), t.errNoGroup(name))
			}
			t.deleteGroup(tables, change, name)
			return t.alive()
		})
	})
}

func (t *topic) deleteGroup(tables *state.Tables, change *state.Change, name string) {
	for _, c := range tables.Commits(name, t.name) {
		change.DeleteOffset(c)
	}
}

func (t *topic) SetGroupOffsets(_ context.Context, name string, offsets map[int]source.GroupOffset) error {
	err := t.store.state.commit(func(tables *state.Tables, change *state.Change) error {
		return t.moveGroup(tables, change, name, offsets)
	})
	if err != nil {
		return err
	}
	return t.noteCommit()
}

func (t *topic) moveGroup(tables *state.Tables, change *state.Change, name string, offsets map[int]source.GroupOffset) error {
	for _, number := range slices.Sorted(maps.Keys(offsets)) {
		change.SetOffset(source.Commit{Group: name, Topic: t.name, Partition: number, Offset: offsets[number].Next, Metadata: offsets[number].Metadata})
	}
	return cmp.Or(t.alive(), t.checkGroup(tables, name))
}

// noteCommit holds commits to the topic's flush.messages and flush.ms.
func (t *topic) noteCommit() error {
	if now := t.Info().Settings; t.unsyncedCommits.Add(1) >= now.FlushMessages || now.FlushMs == 0 {
		if err := t.syncCommits(); err != nil {
			return err
		}
		return t.awaitArchiveOfWrite()
	}
	t.noteUnflushed()
	return nil
}

func (t *topic) syncCommits() error {
	t.unsyncedCommits.Store(0)
	return t.store.state.Sync()
}

func (t *topic) SyncGroup(ctx context.Context, name string) error {
	if err := t.viewGroup(name, func(*state.Tables) {}); err != nil {
		return err
	}
	if err := t.syncCommits(); err != nil {
		return err
	}
	return t.awaitArchive(ctx, source.RequestStart(ctx))
}

// lowerTo durably brings back every commit, also of single records, that lies past a partition's end, which power loss can leave. It must succeed
// before the partition takes writes, or the group would skip them. Groups that cannot be read do not keep it from that.
func (t *topic) lowerTo(p *part, end int64) error {
	s := t.store
	if s.state.ReadError() != nil {
		return nil
	}
	var lowered []source.Commit
	err := s.state.Update(func(tables *state.Tables, change *state.Change) error {
		lowered = nil
		for name := range tables.GroupsIn(t.name) {
			was := tables.Offset(name, p.id())
			if now := progress.Decode(was.Next, was.Metadata); now.Truncate(end) {
				metadata, _ := now.Metadata(len(was.Metadata)) // it has only lost runs
				lowered = append(lowered, source.Commit{Group: name, Offset: was.Next})
				change.SetOffset(source.Commit{Group: name, Topic: t.name, Partition: p.number, Offset: now.Next, Metadata: metadata})
			}
		}
		return t.alive()
	})
	if err != nil {
		return err
	}
	for _, c := range lowered {
		if c.Offset <= end {
			continue // it has lost only what it had done ahead
		}
		p.report(fault.Stale.Errorf("the group %s stood at %d, past the log's end, and was lowered to %d: "+
			"records that it had read were lost before they were synced, or a client had committed ahead", c.Group, c.Offset, end).
			Remedy("sync records before they are consumed, or set flush.messages=1"))
	}
	if p.lowered = p.lowered || lowered != nil; p.lowered {
		return s.state.Sync()
	}
	return nil
}

// forgetTopic durably deletes the offsets and the outcomes under a name that no topic has.
func (s *Store) forgetTopic(name string) error {
	s.txns.ForgetTopic(name)
	if s.state.ReadError() != nil {
		return nil // topics work without the state log
	}
	for done := false; !done; {
		err := s.state.Update(func(tables *state.Tables, change *state.Change) error {
			done = tables.ForgetTopic(name, change)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return s.state.Sync()
}
