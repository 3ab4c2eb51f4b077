package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/broker/offsetslog"
	"topicfs/partition"
)

const offsetsTopic = "__consumer_offsets"

// groups follows the partitions of __consumer_offsets that the folders hold. Each group lies in one of them.
type groups struct {
	mu     sync.Mutex
	logs   map[int]*offsetsLog
	closed bool
}

type offsetsLog struct {
	replay replay
	state  *offsetslog.State
}

func (l *offsetsLog) catchUp(ctx context.Context, root *root, folder string) error {
	restarted, err := l.replay.refresh(root, folder)
	if restarted {
		l.state = offsetslog.NewState()
	}
	if err != nil {
		return err
	}
	return l.replay.run(ctx, func(b batch.Batch) error {
		if b.Control() {
			l.state.EndTransaction(b)
			return nil
		}
		return eachRecord(b, func(rec *batch.Record) error { return l.state.Apply(b, rec) })
	})
}

// eachCoordinator brings every partition's state up to date, and visits those that could be read.
func (s *Source) eachCoordinator(ctx context.Context, visit func(*offsetslog.State)) (failures error) {
	// Opening the topic warns of its partitions that are not here.
	if _, err := s.Topic(ctx, offsetsTopic); errors.Is(err, fault.NotFound) {
		return nil
	} else if err != nil {
		return err
	}
	root, err := s.currentRoot()
	if err != nil {
		return err
	}
	g := &s.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return s.errClosed()
	}
	for number, log := range g.logs {
		if !slices.Contains(root.partitions[offsetsTopic], number) {
			log.replay.close()
			delete(g.logs, number)
		}
	}
	for _, number := range root.partitions[offsetsTopic] {
		folder := partition.FolderName(offsetsTopic, number)
		if g.logs[number] == nil {
			g.logs[number] = &offsetsLog{replay: s.newReplay(folder)}
		}
		log := g.logs[number]
		if err = log.catchUp(ctx, root, folder); errors.Is(err, fault.Stale) {
			err = log.catchUp(ctx, root, folder)
		}
		failures = cmp.Or(failures, err)
		if err == nil {
			visit(log.state)
		}
	}
	return failures
}

func (g *groups) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	for _, log := range g.logs {
		log.replay.close()
	}
}

// Groups implements source.Coordinator.
func (s *Source) Groups(ctx context.Context) (names []string, err error) {
	err = s.eachCoordinator(ctx, func(state *offsetslog.State) { names = append(names, state.Groups()...) })
	return sortedSet(names), s.unlessPartial(len(names), err)
}

// unlessPartial turns damage in one partition of __consumer_offsets into a warning if the others had an
// answer, so that the damage does not put their groups out of reach.
func (s *Source) unlessPartial(found int, err error) error {
	if found == 0 || !errors.Is(err, fault.Damaged) {
		return err
	}
	fault.Report(s.opts.Log, offsetsTopic, err)
	return nil
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// Commits implements source.Coordinator. They may be in topics and partitions that are not here.
func (s *Source) Commits(ctx context.Context, names []string) (commits []source.Commit, err error) {
	err = s.eachCoordinator(ctx, func(state *offsetslog.State) {
		wanted := names
		if names == nil {
			wanted = state.Groups()
		}
		for _, name := range sortedSet(wanted) {
			commits = append(commits, state.Commits(name)...)
		}
	})
	slices.SortFunc(commits, func(a, b source.Commit) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	if len(names) == 1 {
		err = s.unlessPartial(len(commits), err)
	}
	return commits, err
}

// Members implements source.Coordinator. The log records a group only once a rebalance has given it members or left it empty.
func (s *Source) Members(ctx context.Context, name string) (source.Membership, error) {
	group := source.Membership{State: source.GroupEmpty}
	err := s.eachCoordinator(ctx, func(state *offsetslog.State) {
		if state.HasMembers(name) {
			group.Members = append(group.Members, state.Members(name, s.metadata.topicNames())...)
		}
	})
	if len(group.Members) > 0 {
		group.State = "Stable"
	}
	return group, s.unlessPartial(len(group.Members), err)
}

func (t *topic) GroupNames(ctx context.Context) (names []string, err error) {
	err = t.source.eachCoordinator(ctx, func(state *offsetslog.State) { names = append(names, state.GroupsIn(t.name)...) })
	return sortedSet(names), t.source.unlessPartial(len(names), err)
}

func (t *topic) GroupOffsets(ctx context.Context, name string) ([]source.GroupOffset, error) {
	commits, err := t.source.Commits(ctx, []string{name})
	if err != nil {
		return nil, err
	}
	commits = slices.DeleteFunc(commits, func(commit source.Commit) bool { return commit.Topic != t.name })
	if len(commits) == 0 {
		return nil, fault.NotFound.Errorf("%s has no group %q", t.name, name)
	}
	return source.OffsetsByPartition(commits, t.Info().Partitions), nil
}
