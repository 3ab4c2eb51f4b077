package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"topicfs/internal/base/retry"
)

// watcher keeps the partitions that have listeners up to date. It refreshes their topics' metadata,
// and asks for the ends of those that Watch was called on. It fetches no records.
type watcher struct {
	source *Source

	mu         sync.Mutex
	partitions map[*partition]bool // run is under way while there are any
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (p *partition) Watch(wake chan<- struct{}) (stop func()) { return p.listen(wake, true) }

// listen sends on wake at any news of the partition. With watch set, the watcher also asks for its end regularly.
func (p *partition) listen(wake chan<- struct{}, watch bool) (stop func()) {
	p.mu.Lock()
	p.listeners[&wake] = watch
	p.mu.Unlock()
	if p.topic.alive() != nil {
		signal(wake)
	}
	p.topic.source.watcher.add(p)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.listeners, &wake)
	}
}

func (p *partition) hasListeners() (some, watching bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, watch := range p.listeners {
		watching = watching || watch
	}
	return len(p.listeners) > 0, watching
}

func (p *partition) wake() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wakeLocked()
}

func (p *partition) wakeLocked() {
	for wake := range p.listeners {
		signal(*wake)
	}
}

// setEnd takes a leader's word for where the records end. It ignores a lower end that
// was asked for before the log last grew, since that answer is merely late.
func (p *partition) setEnd(offset int64, asked time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shownEnd.Store(max(p.shownEnd.Load(), offset))
	known := p.end()
	if offset == known || offset < known && !asked.After(p.grewAt) {
		return
	}
	if known != unknown && offset > known {
		p.grewAt = time.Now()
	}
	p.knownEnd.Store(offset)
	p.wakeLocked()
}

// raiseEnd notes that a leader has shown records at least this far.
func (p *partition) raiseEnd(offset int64) { p.setEnd(offset, time.Time{}) }

// Remind forgets the end, so that the next answer about it wakes the listeners.
func (p *partition) Remind() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.knownEnd.Store(unknown)
}

// noteAppend notes this source's own records. It leaves shownEnd alone, since an open transaction may still hide them.
func (p *partition) noteAppend(next int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grewAt = time.Now()
	if next > p.end() {
		p.knownEnd.Store(next)
		p.wakeLocked()
	}
}

func (p *partition) LastAppend() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.grewAt
}

func (p *partition) end() int64 { return p.knownEnd.Load() }

func (p *partition) hasShown(end int64) bool { return end <= p.shownEnd.Load() }

func (w *watcher) add(p *partition) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.partitions) == 0 {
		w.source.spawn(w.run)
	}
	w.partitions[p] = true
}

func (w *watcher) run(ctx context.Context) {
	// After a walk of the whole tree every log is watched, so the pace falls as their number grows.
	const fastest, slowest, perPartition = 200 * time.Millisecond, 5 * time.Second, 2 * time.Millisecond
	for wait := fastest; retry.Sleep(ctx, wait); {
		due, watched, running := w.work()
		if !running {
			return
		}
		w.ask(ctx, due, watched)
		wait = min(max(time.Duration(len(watched))*perPartition, fastest), slowest)
	}
}

// work returns the topics that are due a refresh, and the partitions to ask about. It drops those that nobody listens to.
func (w *watcher) work() (due []string, watched []*partition, running bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for p := range w.partitions {
		some, watching := p.hasListeners()
		if !some || p.topic.alive() != nil {
			delete(w.partitions, p)
			continue
		}
		if time.Since(p.topic.state.Load().metadataAt) > 2*freshFor {
			due = append(due, p.topic.name)
		}
		if watching {
			watched = append(watched, p)
		}
	}
	slices.Sort(due)
	return slices.Compact(due), watched, len(w.partitions) > 0
}

// ask ignores errors: the next round tries again, and a reader gets them from its own requests.
func (w *watcher) ask(ctx context.Context, due []string, watched []*partition) {
	s, asked := w.source, time.Now()
	ctx, cancel := context.WithTimeout(ctx, s.config.RequestTimeout)
	defer cancel()
	var all sync.WaitGroup
	if len(due) > 0 {
		all.Go(func() { _ = s.refresh(ctx, due...) })
	}
	for leader, partitions := range groupBy(watched, (*partition).leader) {
		all.Go(func() {
			ends, _ := s.listOffsets(ctx, s.broker(leader), partitions, atEnd, s.isolation())
			for _, p := range partitions {
				if end, answered := ends[p.name()]; answered {
					p.setEnd(end.Offset, asked)
				}
			}
		})
	}
	all.Wait()
}
