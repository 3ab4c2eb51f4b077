package node

// Watcher watches the partitions that a node covers. It serves one goroutine.
type Watcher struct {
	node  *Base
	wake  chan<- struct{}
	stops [][]func() // for each topic
}

// WatchPartitions sends on wake, without blocking, when records or partitions arrive.
func (b *Base) WatchPartitions(wake chan<- struct{}) *Watcher {
	w := &Watcher{node: b, wake: wake, stops: make([][]func(), len(b.topics))}
	w.Extend()
	return w
}

// Extend also watches the partitions that have been added. Call it after each wake.
func (w *Watcher) Extend() {
	for i, topic := range w.node.topics {
		first, end := w.node.Partitions(topic)
		for number := first + len(w.stops[i]); number < end; number++ {
			w.stops[i] = append(w.stops[i], topic.Reader(number).Watch(w.wake))
		}
	}
}

// Stop ends the watch.
func (w *Watcher) Stop() {
	for _, stops := range w.stops {
		for _, stop := range stops {
			stop()
		}
	}
}
