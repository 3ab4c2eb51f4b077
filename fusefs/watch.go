package fusefs

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/vfs"
)

const (
	// eventGap is the least time between two inotify events on a log.
	eventGap = 10 * time.Millisecond
	// aliasName, in the root and for the helper alone, reaches a node that has lost its name.
	aliasName = ".topicfs alias"
)

// watch raises inotify events on a log, keys/, parts/ or a growing part for as long as the kernel knows the node.
// The kernel does not say whether anyone listens. missed says that an earlier server may have owed one.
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

// watchGrowth ends with the first event after the file was closed.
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
	case <-f.notifier.stopped:
	}
	return false
}

// raiseEvent goes by the log's own name where it can, so that those who watch its folder hear too.
func (f *filesystem) raiseEvent(n *node) {
	f.notifier.mu.Lock()
	defer f.notifier.mu.Unlock()
	if f.nodes.isNewest(n) {
		if f.notifier.touch(n.Path()); f.nodes.isNewest(n) {
			return
		}
	}
	f.notifier.alias.Store(n.id)
	f.notifier.touch(aliasName)
	// This lookup fails, which makes the kernel drop the alias and so let go of the node.
	f.notifier.alias.Store(0)
	f.notifier.touch(aliasName)
}

func (f *filesystem) touchPath(path string) {
	f.notifier.mu.Lock()
	defer f.notifier.mu.Unlock()
	f.notifier.touch(path)
}

// change is one in the folder that has a node id.
type change struct {
	vfs.Change
	folder uint64
}

// actOut has the helper do to a name what has happened to it already.
func (f *filesystem) actOut(act action, folder *node, happened vfs.Change) {
	f.notifier.mu.Lock()
	defer f.notifier.mu.Unlock()
	f.notifier.acting.Store(&change{happened, folder.id})
	defer f.notifier.acting.Store(nil)
	f.notifier.ask(act, vfs.Join(folder.Path(), happened.Name))
}

// lookUpForHelper returns a watched node as it stands, or nil. The helper's own lookups
// must not take a name from the node that it is to touch.
func (f *filesystem) lookUpForHelper(at dentry) *node {
	if at == (dentry{fuse.FUSE_ROOT_ID, aliasName}) {
		return f.nodes.use(f.notifier.alias.Load())
	}
	n := f.nodes.useAt(at)
	if n != nil && n.unwatch == nil {
		f.nodes.done(n)
		return nil
	}
	return n
}
