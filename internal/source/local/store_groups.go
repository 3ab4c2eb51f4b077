package local

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
)

// maxPendingBytes bounds the offsets that all open transactions hold.
const maxPendingBytes = 64 << 20

func (s *Store) Groups(context.Context) (names []string, err error) {
	err = s.viewGroups(nil, "", func(tables *state.Tables) error {
		for name := range tables.Groups() {
			if len(s.topicsOf(tables, name)) > 0 {
				names = append(names, name)
			}
		}
		return nil
	})
	if lister := s.members.Load(); lister != nil {
		names = append(names, (*lister).Names()...)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// topicsOf leaves out those that have been deleted, or that cannot be opened.
func (s *Store) topicsOf(tables *state.Tables, group string) (topics []*topic) {
	for name := range tables.TopicsOf(group) {
		if t, err := s.find(name); err == nil {
			topics = append(topics, t)
		}
	}
	return topics
}

func (s *Store) Commits(_ context.Context, names []string) (commits []source.Commit, err error) {
	only := ""
	if len(names) == 1 {
		only = names[0]
	}
	err = s.viewGroups(nil, only, func(tables *state.Tables) (err error) {
		if names == nil {
			names = slices.Collect(tables.Groups())
		}
		for _, name := range names {
			for topicName := range tables.TopicsOf(name) {
				t, topicErr := s.find(topicName)
				if topicErr == nil {
					topicErr = t.checkGroup(tables, name)
				}
				if err = cmp.Or(err, source.UnlessGone(topicErr)); topicErr == nil {
					commits = append(commits, t.commits(tables, name)...)
				}
			}
		}
		return err
	})
	return commits, err
}

// byTopic sorts out one group's commits.
func (s *Store) byTopic(commits []source.Commit) (map[*topic][]source.Commit, error) {
	byTopic := map[*topic][]source.Commit{}
	for _, c := range commits {
		t, err := s.find(c.Topic)
		if err != nil {
			return nil, err
		}
		byTopic[t] = append(byTopic[t], c)
	}
	return byTopic, nil
}

func (s *Store) StoreCommits(_ context.Context, commits []source.Commit) error {
	byTopic, err := s.byTopic(commits)
	if err != nil || len(commits) == 0 {
		return err
	}
	name := commits[0].Group
	err = s.makeOrRemove(name, slices.Collect(maps.Keys(byTopic)), func() (madeOrRemoved bool, err error) {
		err = s.state.commit(func(tables *state.Tables, change *state.Change) (err error) {
			for t, own := range byTopic {
				exists := t.storeCommits(tables, change, own)
				madeOrRemoved, err = madeOrRemoved || exists != tables.Has(name, t.name), cmp.Or(err, t.checkRoomForGroup(tables, name))
			}
			return err
		})
		return madeOrRemoved, err
	})
	for t := range byTopic {
		if err == nil {
			err = t.noteCommit()
		}
	}
	return err
}

// storeCommits reports whether the group is left with any offset in the topic.
func (t *topic) storeCommits(tables *state.Tables, change *state.Change, commits []source.Commit) (exists bool) {
	name, deleted := commits[0].Group, map[int]bool{}
	for _, c := range commits {
		if deleted[c.Partition] = c.Offset == source.NoCommit; deleted[c.Partition] {
			change.DeleteOffset(c)
		} else {
			change.SetOffset(c)
		}
	}
	isKept := func(c source.Commit) bool { return !deleted[c.Partition] }
	if slices.ContainsFunc(commits, isKept) || slices.ContainsFunc(t.commits(tables, name), isKept) {
		return true
	}
	t.deleteGroup(tables, change, name)
	return false
}

// addPending is txn.Options.AddPending.
func (s *Store) addPending(producerID int64, commits []source.Commit) error {
	byTopic, err := s.byTopic(commits)
	if err != nil || len(commits) == 0 {
		return err
	}
	name := commits[0].Group
	return s.makeOrRemove(name, slices.Collect(maps.Keys(byTopic)), func() (bool, error) {
		return false, s.state.commit(func(tables *state.Tables, change *state.Change) (err error) {
			bytes := tables.PendingBytes()
			for _, c := range commits {
				change.AddPending(producerID, c)
				bytes += state.CommitBytes(c)
			}
			if bytes > maxPendingBytes {
				return fault.OverLimit.Errorf("the offsets in open transactions would take over %d MiB", maxPendingBytes>>20)
			}
			for t := range byTopic {
				err = cmp.Or(err, t.checkRoomForGroup(tables, name))
			}
			return err
		})
	})
}

// checkNotPending keeps files away from a group that a client's transaction is about to move.
func (s *Store) checkNotPending(name string) error {
	var holder state.Transaction
	_ = s.state.View(func(tables *state.Tables) error { // if it cannot be read, the change fails too
		if producerID, found := tables.PendingProducer(name); found {
			holder, _ = tables.Ongoing(producerID)
		}
		return nil
	})
	if holder.ID == "" {
		return nil
	}
	return fault.Busy.Errorf("the open transaction %.200q holds offsets of the group %s", holder.ID, name).
		Remedy("try again once it has ended, or has timed out")
}

// membersPrefix starts the name of the mirrored file that lists a group's members. A hash of the group's name follows.
const membersPrefix = "topicfs.members."

func (s *Store) SetMemberLister(lister source.MemberLister) { s.members.Store(&lister) }

func (s *Store) Members(_ context.Context, name string) (source.Membership, error) {
	if lister := s.members.Load(); lister != nil {
		return (*lister).Members(name), nil
	}
	return source.Membership{State: source.GroupEmpty}, nil
}

func (s *Store) IfNoMembers(name string, change func() error) error {
	unlessPending := func() error {
		if err := s.checkNotPending(name); err != nil {
			return err
		}
		return change()
	}
	if lister := s.members.Load(); lister != nil {
		return (*lister).IfNoMembers(name, unlessPending)
	}
	return unlessPending()
}

func hashOf(name string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(name))) }

// SaveMembers needs no lock, since the coordinator serialises the calls for one group.
func (s *Store) SaveMembers(name string, record []byte) error {
	if err := s.checkOpen(); err != nil {
		return err
	}
	path := s.path(membersPrefix + hashOf(name))
	if len(record) == 0 {
		// If the removal is lost in a power cut, the members come back and time out.
		return disk.RemoveIfPresent(s.disk, path)
	}
	return s.explainFull(disk.WriteMirrored(s.disk, path, record))
}

func (s *Store) SavedMembers() (records [][]byte, err error) {
	entries, err := s.disk.ReadDir(s.dir)
	for _, entry := range entries {
		// A topic may have such a name too, but its file and folders add a suffix.
		hash, found := strings.CutPrefix(entry.Name(), membersPrefix)
		if !found || len(hash) != len(hashOf("")) || strings.ContainsAny(hash, ".-") {
			continue
		}
		record, readErr := disk.ReadMirrored(s.disk, s.path(entry.Name()))
		if err = errors.Join(err, readErr); readErr == nil {
			records = append(records, record)
		}
	}
	return records, err
}
