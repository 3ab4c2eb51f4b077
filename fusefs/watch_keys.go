package fusefs

import (
	"context"
	"time"

	"topicfs/internal/vfs"
)

// keyEventRest is how many times as long as a round of events on keys/ took, the next one waits.
const keyEventRest = 4

// watchKeys raises the inotify events that an appended key would have raised had it been
// written through its file, for as long as the kernel knows the folder's node.
func (f *filesystem) watchKeys(ctx context.Context, n *node, keys vfs.Keys, missed bool) {
	wake := make(chan struct{}, 1)
	watcher := keys.Watch(ctx, wake)
	go func() {
		defer watcher.Stop()
		if missed {
			f.touchPath(n.Path())
		}
		for f.awaitRecords(n, wake) {
			began := time.Now()
			changes, named := watcher.Next(context.Background())
			if !named {
				f.touchPath(n.Path())
			}
			for _, change := range changes {
				f.raiseKeyEvents(n, change)
			}
			time.Sleep(max(eventGap, keyEventRest*time.Since(began)))
		}
	}()
}

func (f *filesystem) raiseKeyEvents(folder *node, change vfs.Change) {
	act := actWrite
	if change.Created {
		act = actCreate
	} else if change.Deleted {
		act = actRemove
	}
	f.actOut(act, folder, change)
}
