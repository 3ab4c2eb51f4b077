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
	on, err := f.attrOccasion(cancel, n, in)
	if err != nil {
		return fuse.Status(errnoOf(err))
	}
	return f.staleOpens.note(in.Pid, f.replyAttr(f.queryContext(cancel), in.Uid, n, on, out))
}

func (f *filesystem) replyAttr(ctx context.Context, user uint32, n *node, on occasion, out *fuse.AttrOut) fuse.Status {
	valid, err := f.describe(ctx, n, on, &out.Attr)
	if err != nil {
		return f.miss(user, n, "", err)
	}
	out.SetTimeout(valid)
	return fuse.OK
}

// describe fills in a node's attributes, and returns how long the kernel may keep them.
func (f *filesystem) describe(ctx context.Context, n *node, on occasion, attr *fuse.Attr) (valid time.Duration, err error) {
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
		stat, err := f.stat(ctx, n, on)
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
		return f.replyAttr(ctx, in.Uid, n, occasion{helper: true, setAttr: true}, out)
	}
	if err := f.setAttr(ctx, n, in); err != nil {
		return f.refuse(in.Uid, n.Path(), err)
	}
	if _, ownDescriptor := in.GetFh(); n.isKey() && !ownDescriptor {
		n.size.attr.touched.Store(true)
	}
	return f.replyAttr(ctx, in.Uid, n, occasion{setAttr: true}, out)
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

// occasion is what a file is measured for. The zero one is an ordinary program's LOOKUP or GETATTR.
type occasion struct {
	helper  bool // the request is the helper's
	setAttr bool // it is a SETATTR
	deleted bool // the helper is about to repeat the file's removal

	soleOpen bool // the node has just been reserved, and its end is to be held
	movesEnd bool // the caller has the file open and may map the size that it gets, so a held end must follow
}

// grows reports whether a file can get longer without the kernel's knowledge. An append
// file has no size, and a key's follows its writer.
func (n *node) grows() bool { return n.content != nil && !n.Flags().Appends && !n.Flags().OneValue }

// stat measures a file for a reply, and keeps the node's kernelSize in step with it.
func (f *filesystem) stat(ctx context.Context, n *node, on occasion) (vfs.Stat, error) {
	if on.deleted { // it cannot be measured, so the kernel gets the size that it has
		return vfs.Stat{Size: n.size.get().bytes, Modified: time.Now()}, nil
	}
	if !n.grows() {
		if on.helper {
			f.holdSize(n, on)
		} else {
			n.size.awaitSetAttr() // or the helper's reply could bring back the size of a key's old value
		}
		return f.statKey(ctx, n)
	}
	if err := n.size.turn.Acquire(ctx, 1); err != nil {
		return vfs.Stat{}, err
	}
	defer n.size.turn.Release(1)
	// The helper needs only the mtime. Measuring may fail for a node that has lost its name, so such a one keeps its old mtime.
	if !on.helper || n.size.inherited || f.nodes.isNewest(n) {
		if err := f.measure(ctx, n, on); err != nil {
			return vfs.Stat{}, err
		}
	}
	f.holdSize(n, on)
	size := n.size.get()
	return vfs.Stat{Size: size.bytes, Modified: n.size.modified, Final: size.final && !on.helper}, nil
}

// measure brings the kernelSize of a file that grows up to date, but not past a heldEnd. It needs the turn.
func (f *filesystem) measure(ctx context.Context, n *node, on occasion) error {
	held := n.sole.get().end.size
	// Newer records may fail to be measured, and that must not cost the reader its last bytes.
	if held > 0 && !on.movesEnd && !on.helper && !n.size.modified.IsZero() {
		return nil
	}
	now, err := n.content.Stat(ctx)
	if err != nil {
		return err
	}
	// The end is saved first, so that no successor gives the kernel less than it has.
	end := f.nodes.changeReservation(n, func(r *reservation) {
		if on.soleOpen {
			r.end = heldEnd{size: now.Size}
		} else if on.movesEnd {
			r.end.moveTo(now.Size)
		}
	}).end
	if end.size > 0 {
		now.Size, now.Final = end.size, false
	}
	// The helper leaves the kernel's size as it is: those who hear its event will ask for the new one.
	if !on.helper || n.size.modified.IsZero() {
		n.size.set(f.conn, n.id, now)
	}
	n.size.modified = now.Modified
	if held > 0 && end.size > held {
		f.conn.DropPages(n.id, end.size-1)
	}
	return nil
}

// holdSize keeps a file's size from growing while the reply to a SETATTR is on its way.
func (f *filesystem) holdSize(n *node, on occasion) {
	if on.setAttr && on.helper {
		f.helper.WhenDone(n.size.hold(helperTimeout))
	} else if on.setAttr {
		n.size.hold(setAttrTimeout)
	}
}
