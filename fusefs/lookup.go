package fusefs

import (
	"cmp"
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sync/semaphore"

	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/selfdir"
)

// staleNode answers a request about a node that was dropped. The kernel then looks its path up again.
const staleNode = fuse.Status(syscall.ESTALE)

func (f *filesystem) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	status := f.inFolder(in.NodeId, func(parent *node, folder vfs.Folder) fuse.Status {
		name := selfdir.NameFor(in.Uid, folder, name)
		ctx, err := f.afterCloses(cancel, parent)
		if err = cmp.Or(err, checkMerged(parent.Node, in)); err != nil {
			return f.miss(in.Uid, parent, name, err)
		}
		if ctx.Done() == nil {
			ctx = f.queryContext(cancel)
		}
		n, err := f.lookUpFor(ctx, in.Pid, parent, folder, name)
		if err == nil {
			err = f.fillEntry(ctx, n, occasion{helper: f.helper.Is(in.Pid)}, out)
			if !f.helper.Is(in.Pid) {
				cacheKeys(n, out)
			}
			f.nodes.done(n)
		}
		if err != nil {
			return f.miss(in.Uid, parent, name, err)
		}
		return fuse.OK
	})
	return f.staleOpens.note(in.Pid, status)
}

func (f *filesystem) Forget(id, lookups uint64) {
	if !f.Restoring() || !f.later.postpone(id, func() { f.nodes.forget(id, lookups) }) {
		f.nodes.forget(id, lookups)
	}
}

func (f *filesystem) inFolder(id uint64, serve func(*node, vfs.Folder) fuse.Status) fuse.Status {
	n := f.nodes.use(id)
	if n == nil {
		return staleNode
	}
	defer f.nodes.done(n)
	folder, ok := n.Node.(vfs.Folder)
	if !ok {
		return fuse.ENOTDIR
	}
	return serve(n, folder)
}

// lookUpFor is lookUp for a thread's LOOKUP, which may need another node than the name's usual one.
func (f *filesystem) lookUpFor(ctx context.Context, thread uint32, parent *node, folder vfs.Folder, name string) (*node, error) {
	at := dentry{parent.id, name}
	if f.helper.Is(thread) {
		if n := f.lookUpForHelper(at); n != nil {
			return n, nil
		}
	}
	if !f.needsOwnNode(folder, thread) {
		return f.lookUpUnreserved(ctx, thread, parent, folder, name)
	}
	found, err := folder.Lookup(ctx, name)
	var content vfs.Content
	if file, ok := found.(vfs.File); ok && err == nil {
		content, err = file.Load(ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	n := newNode(found, at, content)
	f.nodes.add(n, false)
	return n, nil
}

// lookUpUnreserved leaves a node to its soleReader, and gives the name a new one.
func (f *filesystem) lookUpUnreserved(ctx context.Context, thread uint32, parent *node, folder vfs.Folder, name string) (*node, error) {
	for {
		n, err := f.lookUp(ctx, parent, folder, name)
		if err != nil || !n.grows() || f.helper.Is(thread) || n.sole.admit(walker{thread, f.staleOpens.isLast(thread)}) {
			return n, err
		}
		f.nodes.unnameNode(n)
		f.nodes.done(n)
	}
}

// lookUp returns the node that a name means now, with the caller as its user.
func (f *filesystem) lookUp(ctx context.Context, parent *node, folder vfs.Folder, name string) (*node, error) {
	found, err := folder.Lookup(ctx, name)
	if err != nil {
		return nil, err
	}
	return f.nodeFor(ctx, dentry{parent.id, name}, found)
}

// nodeFor keeps a name's node where it can, since inotify, and flock on a folder, go by the node.
func (f *filesystem) nodeFor(ctx context.Context, at dentry, found vfs.Node) (*node, error) {
	old := f.nodes.useAt(at)
	same := old != nil && old.Inode() == found.Inode() && old.Topic() == found.Topic() && !old.retired()
	var previous, content vfs.Content
	var err error
	if same {
		previous = old.content
	}
	if file, ok := found.(vfs.File); ok {
		content, err = file.Load(ctx, previous)
	}
	if err == nil && same && (content == previous || old.fits(ctx, content) && f.nodes.swap(old, content)) {
		return old, nil
	}
	if old != nil {
		f.nodes.done(old)
	}
	if err != nil {
		return nil, err
	}
	n := newNode(found, at, content)
	f.nodes.add(n, true)
	f.watch(ctx, n, false)
	return n, nil
}

func newNode(found vfs.Node, at dentry, content vfs.Content) *node {
	n := &node{Node: found, dentry: at, content: content, access: found.Access()}
	n.size.turn = semaphore.NewWeighted(1)
	switch found.(type) {
	case vfs.Growing, vfs.Keys, vfs.Parts:
		n.unwatch = make(chan struct{})
	}
	return n
}

// retired reports whether a growing file's node should be left to those who have it open.
func (n *node) retired() bool {
	if !n.grows() || n.writable() {
		return false
	}
	// Another program's lookup would raise the size while a sendfile or a mapping uses the page cache. A new
	// mode needs a new node too: while a file grows, the kernel discards replies about it, and keeps the old mode.
	size := n.size.get()
	return size.paged && !size.final && n.opens.Load() > 0 || n.access != n.Access()
}

// fits reports whether a node can take other content. The kernel's size can be raised
// reliably, but not lowered.
func (n *node) fits(ctx context.Context, content vfs.Content) bool {
	if !n.grows() || n.writable() {
		return true
	}
	stat, err := content.Stat(ctx)
	return err == nil && stat.Size >= n.size.get().bytes
}

// writable reports whether a file takes writes. Such a file keeps its node, or a watch on it would miss the next write.
func (n *node) writable() bool { return n.Access().Mode&0o222 != 0 }

// fillEntry describes a node to the kernel, which then holds a reference to it.
func (f *filesystem) fillEntry(ctx context.Context, n *node, on occasion, out *fuse.EntryOut) error {
	valid, err := f.describe(ctx, n, on, &out.Attr)
	if err != nil {
		return err
	}
	out.NodeId = n.id
	out.SetAttrTimeout(valid)
	if n.Flags().Cacheable {
		out.SetEntryTimeout(f.cacheTimeout)
	}
	f.nodes.addLookup(n)
	return nil
}
