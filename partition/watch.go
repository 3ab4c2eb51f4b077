package partition

import "sync"

// watchers is who wants to hear of appends.
type watchers struct {
	mu       sync.Mutex
	channels map[*chan<- struct{}]struct{}
}

// Watch sends on wake, without blocking, after each append, deletion or compaction, and when the log closes.
func (l *Log) Watch(wake chan<- struct{}) (stop func()) {
	w := &l.watchers
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.channels == nil {
		w.channels = map[*chan<- struct{}]struct{}{}
	}
	w.channels[&wake] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.channels, &wake)
	}
}

// Wake wakes the watchers for a reason of the owner's, such as a new partition.
func (l *Log) Wake() { l.watchers.wake() }

// wake reports whether it woke any watcher that had no wake pending.
func (w *watchers) wake() (heard bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for wake := range w.channels {
		select {
		case *wake <- struct{}{}:
			heard = true
		default:
		}
	}
	return heard
}
