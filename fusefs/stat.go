package fusefs

import (
	"context"

	"topicfs/internal/vfs"
)

// statFunc measures a file for a reply, and keeps the node's kernelSize in step with it.
type statFunc func(context.Context, *node) (vfs.Stat, error)

// grows reports whether a file can get longer without the kernel's knowledge. An append
// file has no size, and a key's follows its writer.
func (n *node) grows() bool { return n.content != nil && !n.Flags().Appends && !n.Flags().OneValue }

// statFor picks the way to answer a thread's LOOKUP or GETATTR.
func (f *filesystem) statFor(thread uint32) statFunc {
	if f.notifier.isHelper(thread) {
		return f.statForHelper
	}
	return f.stat
}

func (f *filesystem) stat(ctx context.Context, n *node) (vfs.Stat, error) {
	return f.statAnd(ctx, n, func() {})
}

func (f *filesystem) statForSetAttr(ctx context.Context, n *node) (vfs.Stat, error) {
	return f.statAnd(ctx, n, func() { n.size.hold(setAttrTimeout) })
}

// statAnd calls next before another request can change the size.
func (f *filesystem) statAnd(ctx context.Context, n *node, next func()) (vfs.Stat, error) {
	if !n.grows() {
		n.size.awaitSetAttr() // or the helper's reply could bring back the size of a key's old value
		return f.statKey(ctx, n)
	}
	if err := n.size.lock(ctx); err != nil {
		return vfs.Stat{}, err
	}
	defer n.size.unlock()
	stat, err := n.content.Stat(ctx)
	if err == nil {
		n.size.set(f.conn, n.id, stat)
		next()
	}
	return stat, err
}

func (f *filesystem) statForHelper(ctx context.Context, n *node) (vfs.Stat, error) {
	return f.statUnchanged(ctx, n, func() {})
}

func (f *filesystem) statForTouch(ctx context.Context, n *node) (vfs.Stat, error) {
	return f.statUnchanged(ctx, n, func() { f.notifier.whenDone(n.size.hold(helperTimeout)) })
}

// statUnchanged is statAnd for the helper, which leaves the kernel's size as it is:
// those who hear its event will ask for the new one.
func (f *filesystem) statUnchanged(ctx context.Context, n *node, next func()) (vfs.Stat, error) {
	if !n.grows() {
		next()
		return f.statKey(ctx, n)
	}
	if err := n.size.lock(ctx); err != nil {
		return vfs.Stat{}, err
	}
	defer n.size.unlock()
	// Measuring dates the growth. A node that has lost its name may be past measuring.
	if n.size.inherited || f.nodes.isNewest(n) {
		now, err := n.content.Stat(ctx)
		if err != nil {
			return vfs.Stat{}, err
		}
		if n.size.modified.IsZero() {
			n.size.set(f.conn, n.id, now)
		}
		n.size.modified = now.Modified
	}
	size, _ := n.size.get()
	next()
	return vfs.Stat{Size: size, Modified: n.size.modified}, nil
}
