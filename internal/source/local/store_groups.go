package local

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/source"
)

// groupIndexMaxAge is how long a follower may overlook that a group has come to a further topic.
// Only a look at every topic's folder can show that.
const groupIndexMaxAge = time.Second

// anyGroup is the name under which the index has the topics whose groups are not known. No group has that name.
const anyGroup = ""

// groupIndex says which topics have a group, so that finding its offsets takes no look at the others.
// Its lock is taken after a topic's groups.mu.
type groupIndex struct {
	mu       sync.Mutex
	byGroup  map[string]map[*topic]bool
	listedAt time.Time // when a follower last looked at every topic
}

func (x *groupIndex) add(t *topic, name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byGroup[name] == nil {
		x.byGroup[name] = map[*topic]bool{}
	}
	x.byGroup[name][t] = true
}

func (x *groupIndex) remove(t *topic, name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.byGroup[name], t)
	if len(x.byGroup[name]) == 0 {
		delete(x.byGroup, name)
	}
}

func (x *groupIndex) topicsOf(name string) (topics []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, key := range []string{name, anyGroup} {
		for t := range x.byGroup[key] {
			topics = append(topics, t.name)
		}
	}
	return topics
}

func (s *Store) Groups(ctx context.Context) (names []string, err error) {
	err = source.EachTopic(ctx, s, nil, func(t source.Topic) error {
		own, err := t.GroupNames(ctx)
		names = append(names, own...)
		return err
	})
	if lister := s.members.Load(); lister != nil {
		names = append(names, (*lister).Names()...)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (s *Store) Commits(ctx context.Context, names []string) (commits []source.Commit, err error) {
	if names == nil {
		names, err = s.Groups(ctx)
	}
	for _, name := range names {
		topics, groupErr := s.topicsOfGroup(name)
		if len(topics) > 0 {
			groupErr = source.EachTopic(ctx, s, topics, func(t source.Topic) error {
				own, err := t.(*topic).GroupCommits(ctx, name)
				commits = append(commits, own...)
				return err
			})
		}
		err = cmp.Or(err, groupErr)
	}
	return commits, err
}

// topicsOfGroup returns the topics that have a group, and those whose groups are not known.
func (s *Store) topicsOfGroup(name string) ([]string, error) {
	if err := s.refresh(); err != nil {
		return nil, err
	}
	if s.readOnly {
		s.refreshGroupIndex(name)
	}
	topics := s.groupIndex.topicsOf(name)
	s.mu.RLock()
	defer s.mu.RUnlock()
	topics = slices.AppendSeq(topics, maps.Keys(s.broken))
	slices.Sort(topics)
	return slices.Compact(topics), nil
}

// refreshGroupIndex lists the groups of a follower's topics again, unless that was done
// within groupIndexMaxAge and this group is known.
func (s *Store) refreshGroupIndex(name string) {
	x := &s.groupIndex
	x.mu.Lock()
	current := x.byGroup[name] != nil && s.now().Sub(x.listedAt).Abs() < groupIndexMaxAge
	x.mu.Unlock()
	if current {
		return
	}
	for _, t := range s.allTopics() {
		_ = t.locked(func() error { return nil }) // a topic that fails is put under anyGroup, and so is asked again
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.listedAt = s.now()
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
	if lister := s.members.Load(); lister != nil {
		return (*lister).IfNoMembers(name, change)
	}
	return change()
}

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
