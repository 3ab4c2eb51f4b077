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
		return f.retries.ask(in.Pid)
	}
	defer f.nodes.done(n)
	if n.isDeletedFolder() {
		return f.retries.ask(in.Pid)
	}
	if err := f.checkKeysExist(cancel, n); err != nil {
		return fuse.Status(errnoOf(err))
	}
	return f.retries.note(in.Pid, f.replyAttr(f.queryContext(cancel), in.Uid, n, f.statFor(in.Pid), out))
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
		if modified = stat.Modified; !stat.Final {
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
	if f.notifier.isHelper(in.Pid) {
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
			return f.write(ctx, h, &in.InHeader, nil, func(context.Context, int) error { return h.Writer.Truncate(int64(size)) })
		}
	}
	if !truncates && n.Flags().OneValue {
		return nil // opening a key that is still being made would store it
	}
	if err := checkKeys(n.Node, &in.InHeader, vfs.MayWrite); err != nil {
		return err
	}
	// Only a file that takes writes can be touched or truncated, which only a key heeds.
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
