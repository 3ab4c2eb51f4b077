package fusefs

import (
	"context"
	"time"

	"topicfs/internal/vfs/tree"
)

// keyEventRest is how many times as long as a round of events on keys/ took, the next one waits.
const keyEventRest = 4

// keyChange is a change in the keys/ that has a node id.
type keyChange struct {
	tree.KeyChange
	folder uint64
}

// watchKeys raises the inotify events that an appended key would have raised had it been
// written through its file, for as long as the kernel knows the folder's node.
func (f *filesystem) watchKeys(ctx context.Context, n *node, keys *tree.Keys, missed bool) {
	wake := make(chan struct{}, 1)
	watcher := keys.Watch(ctx, wake)
	go func() {
		defer watcher.Stop()
		if missed {
			f.raiseFolderEvent(n)
		}
		for f.awaitRecords(n, wake) {
			began := time.Now()
			changes, named := watcher.Next(context.Background())
			if !named {
				f.raiseFolderEvent(n)
			}
			for _, change := range changes {
				f.raiseKeyEvents(n, change)
			}
			time.Sleep(max(eventGap, keyEventRest*time.Since(began)))
		}
	}()
}

func (f *filesystem) raiseFolderEvent(n *node) {
	f.notifier.mu.Lock()
	defer f.notifier.mu.Unlock()
	f.notifier.touch(n.Path())
}

func (f *filesystem) raiseKeyEvents(folder *node, change tree.KeyChange) {
	act := actWrite
	if change.Created {
		act = actCreate
	} else if change.Deleted {
		act = actRemove
	}
	f.notifier.mu.Lock()
	defer f.notifier.mu.Unlock()
	f.notifier.acting.Store(&keyChange{change, folder.id})
	defer f.notifier.acting.Store(nil)
	f.notifier.ask(act, tree.Join(folder.Path(), change.Name))
}
