package tree

import "topicfs/internal/vfs"

// Log is the view of all that is retained, whose growth can be watched.
type Log struct{ *viewFile }

func (b *baseNode) logFile(name string, parsed viewName) (vfs.Node, error) {
	node, err := b.viewFile(name, parsed, selection{from: atOffset(0)})
	if file, ok := node.(*viewFile); ok && !file.follow {
		return Log{file}, nil
	}
	return node, err
}

// Watch returns a watcher that sends on wake, without blocking, when records or partitions arrive.
func (l Log) Watch(wake chan<- struct{}) vfs.Watcher {
	w := &Watcher{baseNode: &l.baseNode, wake: wake}
	w.Extend()
	return w
}

func (Log) Closed() bool { return false }

// Watcher watches a Log. It serves one goroutine.
type Watcher struct {
	baseNode *baseNode
	wake     chan<- struct{}
	stops    []func()
}

// Extend also watches the partitions that have been added. Call it after each wake.
func (w *Watcher) Extend() {
	first, end := w.baseNode.partitions()
	for number := first + len(w.stops); number < end; number++ {
		partition, err := w.baseNode.topic.Partition(number)
		if err != nil {
			return
		}
		w.stops = append(w.stops, partition.Watch(w.wake))
	}
}

// Stop ends the watch.
func (w *Watcher) Stop() {
	for _, stop := range w.stops {
		stop()
	}
}
