package tree

import (
	"sync"

	"topicfs/engine"
)

// Log is the view of all that is retained, whose growth can be watched.
type Log struct{ *viewFile }

func (s *site) logFile(name string, parsed viewName) (Node, error) {
	node, err := s.viewFile(name, parsed, span{from: atOffset(0)})
	if file, ok := node.(*viewFile); ok && !file.follow {
		return Log{file}, nil
	}
	return node, err
}

// Watch returns a watcher that sends on wake, without blocking, when records arrive.
func (l Log) Watch(wake chan<- struct{}) *Watcher {
	w := &Watcher{site: &l.site, wake: wake}
	if l.partition == engine.AllPartitions {
		l.tree.topicWatchers.Store(w, nil)
	}
	w.Extend()
	return w
}

// Watcher watches a Log.
type Watcher struct {
	site *site
	wake chan<- struct{}

	mu      sync.Mutex
	stops   []func()
	stopped bool
}

// Extend takes in the partitions that have been added. The tree calls it for those that it adds itself.
func (w *Watcher) Extend() {
	w.mu.Lock()
	defer w.mu.Unlock()
	first, end := w.site.partitions()
	for number := first + len(w.stops); number < end && !w.stopped; number++ {
		partition, err := w.site.topic.Partition(number)
		if err != nil {
			return
		}
		w.stops = append(w.stops, partition.Watch(w.wake))
	}
}

// Stop ends the watch.
func (w *Watcher) Stop() {
	w.site.tree.topicWatchers.Delete(w)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	for _, stop := range w.stops {
		stop()
	}
}

// extendWatchers follows whatever may have added partitions to the site's topic.
func (s *site) extendWatchers() {
	for key := range s.tree.topicWatchers.Range {
		if w := key.(*Watcher); w.site.topic == s.topic {
			w.Extend()
		}
	}
}
