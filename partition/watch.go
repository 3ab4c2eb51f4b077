package partition

import "sync"

// watchers is who wants to hear of appends.
type watchers struct {
	mu       sync.Mutex
	channels map[*chan<- struct{}]struct{}
	calls    map[*func() bool]struct{}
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

// Notify runs call whenever Watch would send, after the sends. call must not block, nor use the log.
// It reports whether it has made a goroutine runnable, to which an append then yields.
func (l *Log) Notify(call func() bool) (stop func()) {
	w := &l.watchers
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.calls == nil {
		w.calls = map[*func() bool]struct{}{}
	}
	w.calls[&call] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.calls, &call)
	}
}

// Wake wakes the watchers for a reason of the owner's, such as a new partition.
func (l *Log) Wake() { l.watchers.wake() }

// wake reports whether it has made any goroutine runnable.
func (w *watchers) wake() (heard bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for wake := range w.channels {
		select {
		case *wake <- struct{}{}:
			heard = heard || len(*wake) == 0 // a send stays in the channel unless a goroutine was waiting
		default:
		}
	}
	for call := range w.calls {
		if started := (*call)(); started {
			heard = true
		}
	}
	return heard
}
