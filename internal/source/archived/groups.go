package archived

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// groups reads the image's state log, which it fetches only once somebody asks for a group.
type groups struct {
	log     imageLog
	reading *semaphore.Weighted // a lock that one who waits for the store can give up
	reader  state.Reader
	readOf  *partition.Log
}

func (g *groups) init(s *Source) {
	g.log.source, g.log.id, g.reading = s, local.StateLogID, semaphore.NewWeighted(1)
}

func (g *groups) view(ctx context.Context, read func(*state.Tables) error) (err error) {
	if err := g.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer g.reading.Release(1)
	for range 2 { // the writer may have compacted the log since it was last read
		var log *partition.Log
		if log, err = g.log.open(); err != nil {
			return err
		}
		if log != g.readOf {
			g.reader, g.readOf = state.NewReader(), log
		}
		if err = g.reader.ReadOn(ctx, log); !errors.Is(err, fault.Stale) {
			break
		}
		g.readOf = nil
	}
	if err != nil {
		return err
	}
	tables, err := g.reader.Tables()
	if err != nil {
		g.readOf = nil // the store may have the object back at the next try
		return err
	}
	return read(tables)
}

func (s *Source) Groups(ctx context.Context) (names []string, err error) {
	err = s.groups.view(ctx, func(tables *state.Tables) error {
		for name := range tables.Groups() {
			if len(s.topicsOf(ctx, tables, name)) > 0 {
				names = append(names, name)
			}
		}
		return nil
	})
	slices.Sort(names)
	return names, err
}

// topicsOf leaves out those that have been deleted.
func (s *Source) topicsOf(ctx context.Context, tables *state.Tables, group string) (topics []source.Info) {
	for name := range tables.TopicsOf(group) {
		if t, err := s.Topic(ctx, name); err == nil {
			topics = append(topics, t.Info())
		}
	}
	return topics
}

func (s *Source) Commits(ctx context.Context, names []string) (commits []source.Commit, err error) {
	err = s.groups.view(ctx, func(tables *state.Tables) error {
		if names == nil {
			names = slices.Collect(tables.Groups())
		}
		for _, name := range names {
			for _, topic := range s.topicsOf(ctx, tables, name) {
				commits = append(commits, tables.RealCommits(name, topic.Name, topic.Partitions)...)
			}
		}
		return nil
	})
	return commits, err
}

// Members knows none, since an archive does not keep them.
func (s *Source) Members(context.Context, string) (source.Membership, error) {
	return source.Membership{State: source.GroupEmpty}, nil
}

func (t *topic) GroupNames(ctx context.Context) (names []string, err error) {
	err = t.source.groups.view(ctx, func(tables *state.Tables) error {
		names = slices.Sorted(tables.GroupsIn(t.Info().Name))
		return t.alive()
	})
	return names, err
}

func (t *topic) GroupOffsets(ctx context.Context, name string) (offsets []source.GroupOffset, err error) {
	info := t.Info()
	err = t.source.groups.view(ctx, func(tables *state.Tables) error {
		if !tables.Has(name, info.Name) {
			return fault.NotFound.Errorf("%s has no group %q", info.Name, name)
		}
		offsets = tables.Offsets(name, info.Name, info.Partitions)
		return t.alive()
	})
	return offsets, err
}
