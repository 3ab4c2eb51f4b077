package tree

import (
	"context"

	"topicfs/internal/vfs"
)

// PartsWatcher watches Parts for files that come and go. It serves one goroutine.
type PartsWatcher struct {
	arrivals Watcher
	folder   *Parts
	known    []vfs.Entry
}

// Watch returns a watcher that sends on wake, without blocking, when records arrive or are cleaned.
func (f *Parts) Watch(ctx context.Context, wake chan<- struct{}) vfs.PartsWatcher {
	w := &PartsWatcher{arrivals: Watcher{baseNode: &f.baseNode, wake: wake}, folder: f}
	w.arrivals.Extend()
	w.known, _ = f.List(ctx) // without it, Next takes every part for a new one
	return w
}

// Newest returns the name of the part that was growing at the last look, if there was one.
func (w *PartsWatcher) Newest() (name string, ok bool) {
	if len(w.known) == 0 {
		return "", false
	}
	return w.known[len(w.known)-1].Name, true
}

// Next returns the parts that have come or gone since its last call. One that has a new inode has come.
func (w *PartsWatcher) Next(ctx context.Context) (changes []vfs.Change) {
	now, err := w.folder.List(ctx)
	if err != nil {
		return nil
	}
	gone := make(map[string]uint64, len(w.known))
	for _, part := range w.known {
		gone[part.Name] = part.Inode
	}
	for _, part := range now {
		if inode, known := gone[part.Name]; !known || inode != part.Inode {
			changes = append(changes, vfs.Change{Name: part.Name, Created: true})
		}
		delete(gone, part.Name)
	}
	for _, part := range w.known {
		if _, isGone := gone[part.Name]; isGone {
			changes = append(changes, vfs.Change{Name: part.Name, Deleted: true})
		}
	}
	w.known = now
	return changes
}

// Stop ends the watch.
func (w *PartsWatcher) Stop() { w.arrivals.Stop() }

// Deleted returns an empty file that stands for a part which has gone, for as long as its removal is acted out.
func (f *Parts) Deleted(name string) vfs.File {
	return &generated{baseNode: f.child(name, readMask, vfs.Flags{}), render: func(context.Context) ([]byte, error) { return nil, nil }}
}

// GrowingPart is the newest part as of its lookup, whose growth can be watched.
type GrowingPart struct {
	*partFile
	// Closed reports whether a later part has begun.
	closed func() bool
}

func (p GrowingPart) Closed() bool { return p.closed() }

// Watch is as for a Log.
func (p GrowingPart) Watch(wake chan<- struct{}) vfs.Watcher { return Log{&p.viewFile}.Watch(wake) }
