package local

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// groupIndexMaxAge is how long a follower may overlook that a group has come to a further topic.
// Only a look at every topic's folder can show that.
const groupIndexMaxAge = time.Second

// groupIndex says which topics have a group, so that finding its offsets takes no look at the others.
// Its lock is taken after a topic's groups.mu.
type groupIndex struct {
	mu       sync.Mutex
	byGroup  map[string]map[*topic]bool
	unlisted map[*topic]bool // topics whose groups are not known, and so may be any
	listedAt time.Time       // when a follower last looked at every topic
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
	if delete(x.byGroup[name], t); len(x.byGroup[name]) == 0 {
		delete(x.byGroup, name)
	}
}

func (x *groupIndex) setUnlisted(t *topic, unlisted bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.unlisted[t] = true; !unlisted {
		delete(x.unlisted, t)
	}
}

func (x *groupIndex) topicsOf(name string) (topics []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, set := range []map[*topic]bool{x.byGroup[name], x.unlisted} {
		for t := range set {
			topics = append(topics, t.name)
		}
	}
	return topics
}

// TopicsOfGroup implements source.GroupIndex.
func (s *Store) TopicsOfGroup(_ context.Context, name string) ([]string, error) {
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

// refreshGroupIndex lists the groups of a follower's topics again, unless it lately has and found this one.
func (s *Store) refreshGroupIndex(name string) {
	x := &s.groupIndex
	x.mu.Lock()
	current := x.byGroup[name] != nil && s.now().Sub(x.listedAt).Abs() < groupIndexMaxAge
	x.mu.Unlock()
	if current {
		return
	}
	for _, t := range s.allTopics() {
		_ = t.locked(func() error { return nil }) // a topic that fails counts as unlisted, and so is asked again
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.listedAt = s.now()
}
