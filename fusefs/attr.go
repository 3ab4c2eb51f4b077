package fusefs

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

func (f *filesystem) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := f.nodes.use(in.NodeId)
	if n == nil {
		return f.staleOpens.ask(in.Pid)
	}
	defer f.nodes.done(n)
	if n.isDeletedFolder() {
		return f.staleOpens.ask(in.Pid)
	}
	if err := f.checkKeysExist(cancel, n); err != nil {
		return fuse.Status(errnoOf(err))
	}
	return f.staleOpens.note(in.Pid, f.replyAttr(f.queryContext(cancel), in.Uid, n, f.statFor(in.Pid), out))
}

func (f *filesystem) replyAttr(ctx context.Context, user uint32, n *node, measure statFunc, out *fuse.AttrOut) fuse.Status {
	valid, err := f.describe(ctx, n, measure, &out.Attr)
	if err != nil {
		return f.miss(user, n, "", err)
	}
	out.SetTimeout(valid)
	return fuse.OK
}

// describe fills in a node's attributes, and returns how long the kernel may keep them.
func (f *filesystem) describe(ctx context.Context, n *node, measure statFunc, attr *fuse.Attr) (valid time.Duration, err error) {
	access, modified := f.accessOf(n), n.Created()
	// One link on a folder tells find that the count of subfolders is not known.
	*attr = fuse.Attr{
		Ino: n.Inode(), Mode: syscall.S_IFDIR | uint32(access.Mode&0o1777), Nlink: 1, Blksize: 4096,
		Owner: fuse.Owner{Uid: access.UID, Gid: access.GID},
	}
	valid = f.cacheTimeout
	if folder, ok := n.Node.(vfs.Folder); ok && n.Topic() != nil {
		modified, valid = f.nodes.times.of(n, folder), folderTimeout
	}
	if n.content != nil {
		stat, err := measure(ctx, n)
		if err != nil {
			return 0, err
		}
		// tar -S takes a file without blocks to be one hole.
		attr.Mode, attr.Size, attr.Blocks = syscall.S_IFREG|uint32(access.Mode.Perm()), uint64(stat.Size), uint64(stat.Size+511)/512
		// cat and cp size their buffers by this, and the kernel pins a whole buffer for each read.
		if stat.Size > 128<<10 || n.Flags().Appends {
			attr.Blksize = kernel.MaxBytes
		}
		modified = stat.Modified
		if !stat.Final {
			valid = 0
		}
	}
	attr.SetTimes(&modified, &modified, &modified)
	return valid, nil
}

func (f *filesystem) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := f.nodes.use(in.NodeId)
	if n == nil {
		return staleNode
	}
	defer f.nodes.done(n)
	ctx := f.requestContext(cancel)
	if f.helper.Is(in.Pid) {
		return f.replyAttr(ctx, in.Uid, n, f.statForTouch, out)
	}
	if err := f.setAttr(ctx, n, in); err != nil {
		return f.refuse(in.Uid, n.Path(), err)
	}
	return f.replyAttr(ctx, in.Uid, n, f.statForSetAttr, out)
}

func (f *filesystem) setAttr(ctx context.Context, n *node, in *fuse.SetAttrIn) error {
	if err := f.setAccess(ctx, n, in); err != nil {
		return err
	}
	size, truncates := in.GetSize()
	if !truncates && in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	if n.content == nil {
		return fault.NotPermitted.Errorf("a folder's times cannot be set")
	}
	if id, open := in.GetFh(); open && truncates {
		if h := f.handles.get(id); h != nil && h.Writer != nil {
			return f.write(h, &in.InHeader, nil, func(int) error { return h.Writer.Truncate(int64(size)) })
		}
	}
	if !truncates && n.Flags().OneValue {
		return nil // opening a key that is still being made would store it
	}
	if err := checkKeys(n.Node, &in.InHeader, vfs.MayWrite); err != nil {
		return err
	}
	// Opening checks that the file takes writes. Touching it changes nothing, and truncating changes only a key.
	h, err := n.content.Open(ctx, vfs.OpenMode{Write: true, User: in.Uid})
	if errors.Is(err, fault.Denied) {
		return fault.NotPermitted.Errorf("%w", err)
	} else if err != nil {
		return err
	}
	defer h.Reader.Close()
	defer f.noteAppend(n.Topic())
	if truncates {
		err = h.Writer.Truncate(int64(size))
	}
	return errors.Join(err, h.Writer.Finish(ctx))
}

// statFunc measures a file for a reply, and keeps the node's kernelSize in step with it.
type statFunc func(context.Context, *node) (vfs.Stat, error)

// grows reports whether a file can get longer without the kernel's knowledge. An append
// file has no size, and a key's follows its writer.
func (n *node) grows() bool { return n.content != nil && !n.Flags().Appends && !n.Flags().OneValue }

// statFor picks the way to answer a thread's LOOKUP or GETATTR.
func (f *filesystem) statFor(thread uint32) statFunc {
	if f.helper.Is(thread) {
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

// statAnd measures a file, gives the kernel its size, and calls next before another request can change that.
func (f *filesystem) statAnd(ctx context.Context, n *node, next func()) (vfs.Stat, error) {
	if !n.grows() {
		n.size.awaitSetAttr() // or the helper's reply could bring back the size of a key's old value
		return f.statKey(ctx, n)
	}
	if err := n.size.turn.Acquire(ctx, 1); err != nil {
		return vfs.Stat{}, err
	}
	defer n.size.turn.Release(1)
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
	return f.statUnchanged(ctx, n, func() { f.helper.WhenDone(n.size.hold(helperTimeout)) })
}

// statUnchanged is statAnd for the helper, which leaves the kernel's size as it is:
// those who hear its event will ask for the new one.
func (f *filesystem) statUnchanged(ctx context.Context, n *node, next func()) (vfs.Stat, error) {
	if !n.grows() {
		next()
		return f.statKey(ctx, n)
	}
	if err := n.size.turn.Acquire(ctx, 1); err != nil {
		return vfs.Stat{}, err
	}
	defer n.size.turn.Release(1)
	// The file is measured for its mtime. That may fail for a node that has lost its name, so such a one keeps its old mtime.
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
	next()
	return vfs.Stat{Size: n.size.get().bytes, Modified: n.size.modified}, nil
}
