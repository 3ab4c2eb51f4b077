package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// watcher looks after the partitions that someone listens to. It refreshes their
// topics, and asks for the ends of those that are watched. It fetches no records.
type watcher struct {
	source *Source

	mu      sync.Mutex
	wanted  map[*partition]interest
	running bool
}

// interest counts a partition's listeners, and those of them that have no long poll.
type interest struct{ listeners, watches int }

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (p *partition) Watch(wake chan<- struct{}) (stop func()) { return p.listen(wake, true) }

// listen sends on wake at any news of the partition. With watch set, it also goes and asks.
func (p *partition) listen(wake chan<- struct{}, watch bool) (stop func()) {
	p.mu.Lock()
	if p.listeners == nil {
		p.listeners = map[*chan<- struct{}]struct{}{}
	}
	p.listeners[&wake] = struct{}{}
	p.mu.Unlock()
	if p.topic.alive() != nil {
		signal(wake)
	}
	w := &p.topic.source.watcher
	w.count(p, watch, +1)
	return sync.OnceFunc(func() {
		w.count(p, watch, -1)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.listeners, &wake)
	})
}

func (p *partition) wake() { p.moveEnd(func(end int64) (int64, bool) { return end, true }) }

// setEnd takes a leader's word for where the records end.
func (p *partition) setEnd(offset int64) {
	p.moveEnd(func(end int64) (int64, bool) { return offset, offset != end })
}

// raiseEnd notes that the records reach at least this far.
func (p *partition) raiseEnd(offset int64) {
	p.moveEnd(func(end int64) (int64, bool) { return max(offset, end), offset > end })
}

// Remind makes the next answer about the end count as news.
func (p *partition) Remind() { p.moveEnd(func(int64) (int64, bool) { return unknown, false }) }

func (p *partition) moveEnd(move func(end int64) (moved int64, isNews bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	end, isNews := move(p.knownEnd)
	if p.knownEnd != unknown && end > p.knownEnd {
		p.grewAt = time.Now()
	}
	if p.knownEnd = end; isNews {
		for wake := range p.listeners {
			signal(*wake)
		}
	}
}

// noteAppend is raiseEnd for this source's own records, which are new even if the end was not known.
func (p *partition) noteAppend(next int64) {
	p.raiseEnd(next)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grewAt = time.Now()
}

func (p *partition) LastAppend() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.grewAt
}

func (p *partition) end() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.knownEnd
}

func (w *watcher) count(p *partition, watch bool, change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wanted == nil {
		w.wanted = map[*partition]interest{}
	}
	now := w.wanted[p]
	if now.listeners += change; watch {
		now.watches += change
	}
	if w.wanted[p] = now; now.listeners == 0 {
		delete(w.wanted, p)
	} else if !w.running {
		w.running = true
		w.source.spawn(w.run)
	}
}

func (w *watcher) run(ctx context.Context) {
	// After a walk of the whole tree every log is watched, so the pace falls as their number grows.
	const fastest, slowest, perPartition = 200 * time.Millisecond, 5 * time.Second, 2 * time.Millisecond
	for wait := fastest; pause(ctx, wait); {
		due, watched, running := w.work()
		if !running {
			return
		}
		w.ask(ctx, due, watched)
		wait = min(max(time.Duration(len(watched))*perPartition, fastest), slowest)
	}
}

// work returns the topics that are due a refresh, and the partitions to ask about.
func (w *watcher) work() (due []string, watched []*partition, running bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	names := map[string]bool{}
	for p, wanted := range w.wanted {
		if p.topic.alive() != nil {
			continue
		}
		if time.Since(p.topic.state.Load().metadataAt) > 2*freshFor {
			names[p.topic.name] = true
		}
		if wanted.watches > 0 {
			watched = append(watched, p)
		}
	}
	w.running = len(w.wanted) > 0
	return slices.Collect(maps.Keys(names)), watched, w.running
}

// ask passes over errors: the next round tries again, and readers meet them for themselves.
func (w *watcher) ask(ctx context.Context, due []string, watched []*partition) {
	s := w.source
	ctx, cancel := context.WithTimeout(ctx, s.config.RequestTimeout)
	defer cancel()
	var all sync.WaitGroup
	if len(due) > 0 {
		all.Go(func() { _ = s.refresh(ctx, due...) })
	}
	for leader, partitions := range byLeader(watched, func(p *partition) *partition { return p }) {
		all.Go(func() {
			ends, _ := s.listOffsets(ctx, s.broker(leader), partitions, atEnd, s.isolation())
			for _, p := range partitions {
				if end, answered := ends[p.name()]; answered {
					p.setEnd(end.Offset)
				}
			}
		})
	}
	all.Wait()
}
