package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// commitCache shares one reading of all the source's commits among the topics.
type commitCache struct {
	mu      sync.Mutex
	readAt  time.Time
	byTopic map[string][]source.Commit
	err     error
}

// sourceCommits returns the topic's commits, if they are wanted now. Beside an error, it returns those that could be read.
func (t *topicCopy) sourceCommits(ctx context.Context, refresh bool) ([]source.Commit, error) {
	if !t.Groups || !refresh {
		return nil, nil
	}
	cache := &t.commits
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.byTopic == nil || t.Follow && time.Since(cache.readAt) >= refreshInterval/2 {
		var commits []source.Commit
		commits, cache.err = groups.Of(t.Source).Commits(ctx, nil)
		cache.byTopic, cache.readAt = map[string][]source.Commit{}, time.Now()
		for _, commit := range commits {
			cache.byTopic[commit.Topic] = append(cache.byTopic[commit.Topic], commit)
		}
	}
	if cache.err != nil {
		return cache.byTopic[t.name.from], fmt.Errorf("not all groups can be read: %w", cache.err)
	}
	return cache.byTopic[t.name.from], nil
}

// translate gives each commit the destination's offset of the first record that it leaves pending.
func (t *topicCopy) translate(commits []source.Commit) (byGroup map[string][]source.Commit, err error) {
	byGroup = map[string][]source.Commit{}
	for _, commit := range commits {
		p := t.partitions[commit.Partition]
		at, begun := t.state.Positions[commit.Partition]
		if p == nil || !begun || commit.Offset == source.NoCommit {
			continue
		}
		commit.Topic, commit.LeaderEpoch = t.name.to, nil // the destination has epochs of its own
		if commit.Offset >= 0 {
			offsets, err := p.target.offsets()
			if err != nil {
				return nil, err
			}
			commit.Offset = offsets.toDest(commit.Offset, at)
			offsets.close()
		}
		byGroup[commit.Group] = append(byGroup[commit.Group], commit)
	}
	return byGroup, nil
}

// carryGroups goes on after a group that cannot be set.
func (t *topicCopy) carryGroups(ctx context.Context, commits []source.Commit) error {
	byGroup, first := t.translate(commits)
	for _, name := range slices.Sorted(maps.Keys(byGroup)) {
		err := t.carryGroup(ctx, name, byGroup[name])
		if err != nil {
			err = fmt.Errorf("the group %s is not carried over: %w", name, err)
		}
		// A group that has members in the destination cannot be set. That must not stop a copy that those members read from.
		if t.Follow && errors.Is(err, fault.Busy) {
			t.warnOnce(source.GroupPrefix+name, err)
			continue
		}
		first = cmp.Or(first, err)
	}
	return cmp.Or(first, t.checkpoint(ctx, true))
}

// carryGroup sets an offset that has moved in the source or is missing in the destination.
// So a consumer that has gone on in the destination is not put back.
func (t *topicCopy) carryGroup(ctx context.Context, name string, commits []source.Commit) error {
	offsets, last := map[int]int64{}, t.state.Groups[name]
	for _, commit := range commits {
		offsets[commit.Partition] = commit.Offset
	}
	if t.carried[name] && maps.Equal(offsets, last) {
		return nil
	}
	own, err := source.NextOffsets(ctx, t.dest, name)
	if err != nil && !errors.Is(err, fault.NotFound) {
		return err
	}
	commits = slices.DeleteFunc(commits, func(c source.Commit) bool {
		was, known := last[c.Partition]
		return known && was == c.Offset && c.Partition < len(own) && own[c.Partition] != source.NoCommit
	})
	if len(commits) > 0 {
		if err := groups.Of(t.Dest).Store(ctx, name, commits); err != nil {
			return err
		}
		if err := t.dest.SyncGroup(ctx, name); err != nil {
			return err
		}
		t.change(func(s *state) { s.Groups[name] = offsets })
	}
	if !t.carried[name] {
		t.carried[name] = true
		t.groups.Add(1)
	}
	return nil
}
