package node

// Watcher watches the partitions that a node covers. It serves one goroutine.
type Watcher struct {
	node  *Base
	wake  chan<- struct{}
	stops []func()
}

// WatchPartitions sends on wake, without blocking, when records or partitions arrive.
func (b *Base) WatchPartitions(wake chan<- struct{}) *Watcher {
	w := &Watcher{node: b, wake: wake}
	w.Extend()
	return w
}

// Extend also watches the partitions that have been added. Call it after each wake.
func (w *Watcher) Extend() {
	first, end := w.node.Partitions()
	for number := first + len(w.stops); number < end; number++ {
		w.stops = append(w.stops, w.node.topic.Reader(number).Watch(w.wake))
	}
}

// Stop ends the watch.
func (w *Watcher) Stop() {
	for _, stop := range w.stops {
		stop()
	}
}
