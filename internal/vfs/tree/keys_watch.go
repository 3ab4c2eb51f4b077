package tree

import (
	"context"

	"topicfs/engine"
	"topicfs/internal/vfs"
)

// KeysWatcher watches Keys for the changes that come by appends. It serves one goroutine.
type KeysWatcher struct {
	arrivals Watcher
	changes  *engine.KeyChanges // nil where the keys cannot be named
}

// Watch returns a watcher that sends on wake, without blocking, when records or partitions arrive.
func (k *Keys) Watch(ctx context.Context, wake chan<- struct{}) vfs.KeysWatcher {
	w := &KeysWatcher{arrivals: Watcher{baseNode: &k.baseNode, wake: wake}}
	w.arrivals.Extend()
	// A mere ls -l of the topic starts a watch, and must not lead to downloads.
	if !k.tree.traits.CostlySizes {
		w.changes, _ = k.topic.Keys().Changes(ctx) // without it, Next reports false
	}
	return w
}

// Next returns the changes since its last call, or false if it cannot name them. Call it after each wake.
func (w *KeysWatcher) Next(ctx context.Context) (changes []vfs.Change, named bool) {
	w.arrivals.Extend()
	if w.changes == nil {
		return nil, false
	}
	changed, named := w.changes.Next(ctx)
	for _, change := range changed {
		if name := keyName(change.Key); len(name) <= longestName {
			changes = append(changes, vfs.Change{Name: name, Created: change.Created, Deleted: change.Deleted})
		}
	}
	return changes, named
}

// Stop ends the watch.
func (w *KeysWatcher) Stop() {
	w.arrivals.Stop()
	if w.changes != nil {
		w.changes.Close()
	}
}
