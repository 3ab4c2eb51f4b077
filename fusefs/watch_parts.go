package fusefs

import (
	"context"
	"time"

	"topicfs/internal/vfs"
)

// partsEventRest is how many times as long as listing parts/ took, the next look waits. A mere
// ls -l of the partition starts the watch, so it must cost next to nothing.
const partsEventRest = 100

// watchParts raises the inotify events of a folder of rotated logs, for as long as the kernel knows its node.
func (f *filesystem) watchParts(ctx context.Context, n *node, parts vfs.Parts, missed bool) {
	wake := make(chan struct{}, 1)
	watcher := parts.Watch(ctx, wake)
	go func() {
		defer watcher.Stop()
		// A new file makes a shipper look at the whole folder again.
		if newest, ok := watcher.Newest(); ok && missed {
			f.actOut(actMknod, n, vfs.Change{Name: newest, Created: true})
		}
		for f.awaitRecords(n, wake) {
			if newest, ok := watcher.Newest(); ok {
				f.touchUnwatched(n, newest)
			}
			began := time.Now()
			changes := watcher.Next(context.Background())
			rest := max(eventGap, partsEventRest*time.Since(began))
			for _, change := range changes {
				if change.Deleted {
					f.actOut(actRemove, n, change)
				} else {
					f.actOut(actMknod, n, change)
					f.touchPath(vfs.Join(n.Path(), change.Name))
				}
			}
			time.Sleep(rest)
		}
	}()
}

// touchUnwatched tells those who watch only the folder. The touch gives the file a node, which raises its own events from then on.
func (f *filesystem) touchUnwatched(folder *node, name string) {
	if n := f.lookUpForHelper(dentry{folder.id, name}); n != nil {
		f.nodes.done(n)
		return
	}
	f.touchPath(vfs.Join(folder.Path(), name))
}
