package fusefs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/inotify"
	"topicfs/internal/vfs"
)

const (
	// eventGap is the least time between two inotify events on a log.
	eventGap = 10 * time.Millisecond
	// After a round of events on keys/, the next one waits keyEventRest times as long as that one took.
	keyEventRest = 4
	// partsEventRest is the same for parts/. A mere ls -l of the partition starts that watch, so it must cost next to nothing.
	partsEventRest = 100
	// aliasName is a name in the root by which the helper, and nobody else, reaches a node that has lost its own name.
	aliasName = ".topicfs alias"
)

// helper is the inotify helper, with what the filesystem must know to answer its requests.
type helper struct {
	*inotify.Helper
	mu     sync.Mutex             // lets one goroutine at a time give it work
	alias  atomic.Uint64          // the node that aliasName means
	acting atomic.Pointer[change] // what it is repeating for its events, if anything
}

// change is one that has happened in a folder.
type change struct {
	vfs.Change
	folder uint64 // its node's id
}

// watch raises inotify events on a log, keys/, parts/ or a growing part for as long as the kernel knows the node.
// The kernel does not say whether anyone listens. missed says that an earlier server may have died before it raised an event.
func (f *filesystem) watch(ctx context.Context, n *node, missed bool) {
	if f.mountFlags&syscall.MS_RDONLY != 0 { // the kernel would refuse all that the helper does
		return
	}
	switch watched := n.Node.(type) {
	case vfs.Growing:
		f.watchGrowth(n, watched, missed)
	case vfs.Parts:
		f.watchParts(ctx, n, watched, missed)
	case vfs.Keys:
		f.watchKeys(ctx, n, watched, missed)
	}
}

// watchGrowth raises an event whenever a file has grown, and a last one once it can grow no more.
func (f *filesystem) watchGrowth(n *node, file vfs.Growing, missed bool) {
	wake := make(chan struct{}, 1)
	if missed {
		wake <- struct{}{}
	}
	watcher := file.Watch(wake)
	go func() {
		defer watcher.Stop()
		for last := false; !last && f.awaitRecords(n, wake); {
			last = file.Closed()
			watcher.Extend()
			f.raiseEvent(n)
			time.Sleep(eventGap)
		}
	}()
}

// awaitRecords reports false once the node or the helper is gone.
func (f *filesystem) awaitRecords(n *node, wake <-chan struct{}) bool {
	select {
	case <-wake:
		return true
	case <-n.unwatch:
	case <-f.helper.Stopped():
	}
	return false
}

// raiseEvent goes by the log's own name where it can, so that those who watch its folder hear too.
func (f *filesystem) raiseEvent(n *node) {
	f.helper.mu.Lock()
	defer f.helper.mu.Unlock()
	if f.nodes.isNewest(n) {
		f.helper.Do(inotify.Touch, n.Path())
		if f.nodes.isNewest(n) { // or the touch may have reached a newer node
			return
		}
	}
	f.helper.alias.Store(n.id)
	f.helper.Do(inotify.Touch, aliasName)
	// This lookup fails, which makes the kernel drop the alias and so let go of the node.
	f.helper.alias.Store(0)
	f.helper.Do(inotify.Touch, aliasName)
}

func (f *filesystem) touchPath(path string) {
	f.helper.mu.Lock()
	defer f.helper.mu.Unlock()
	f.helper.Do(inotify.Touch, path)
}

// replay has the helper repeat a change that has happened already, so that the kernel raises its events.
func (f *filesystem) replay(act inotify.Action, folder *node, happened vfs.Change) {
	f.helper.mu.Lock()
	defer f.helper.mu.Unlock()
	f.helper.acting.Store(&change{happened, folder.id})
	defer f.helper.acting.Store(nil)
	f.helper.Do(act, vfs.Join(folder.Path(), happened.Name))
}

// lookUpForHelper returns a watched node as it stands, or nil. An ordinary lookup could give the
// name a new node, and the helper's touch would then miss those who watch the old one.
func (f *filesystem) lookUpForHelper(at dentry) *node {
	if at == (dentry{fuse.FUSE_ROOT_ID, aliasName}) {
		return f.nodes.use(f.helper.alias.Load())
	}
	n := f.nodes.useAt(at)
	if n != nil && n.unwatch == nil {
		f.nodes.done(n)
		return nil
	}
	return n
}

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
				f.replay(actionFor(change), n, change)
			}
			time.Sleep(max(eventGap, keyEventRest*time.Since(began)))
		}
	}()
}

func actionFor(change vfs.Change) inotify.Action {
	switch {
	case change.Created:
		return inotify.Create
	case change.Deleted:
		return inotify.Remove
	}
	return inotify.Write
}

// watchParts raises the inotify events of a folder of rotated logs, for as long as the kernel knows its node.
func (f *filesystem) watchParts(ctx context.Context, n *node, parts vfs.Parts, missed bool) {
	wake := make(chan struct{}, 1)
	watcher := parts.Watch(ctx, wake)
	go func() {
		defer watcher.Stop()
		// Events may have been lost, and a new file makes a log shipper look at the whole folder again.
		if newest, ok := watcher.Newest(); ok && missed {
			f.replay(inotify.Mknod, n, vfs.Change{Name: newest, Created: true})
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
					f.replay(inotify.Remove, n, change)
				} else {
					f.replay(inotify.Mknod, n, change)
					f.touchPath(vfs.Join(n.Path(), change.Name))
				}
			}
			time.Sleep(rest)
		}
	}()
}

// touchUnwatched raises an event for a part that has no node, for those who watch only the folder.
// The touch gives it a node, which raises its own events from then on.
func (f *filesystem) touchUnwatched(folder *node, name string) {
	if n := f.lookUpForHelper(dentry{folder.id, name}); n != nil {
		f.nodes.done(n)
		return
	}
	f.touchPath(vfs.Join(folder.Path(), name))
}
