package fusefs

import (
	"cmp"
	"io/fs"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

func (f *filesystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f.undoEarlierOpen(&in.InHeader)
	n := f.nodes.use(in.NodeId)
	if n == nil {
		return staleNode
	}
	var id uint64
	err := checkMerged(n.Node, &in.InHeader)
	if err == nil {
		id, err = f.handles.reserve(n)
	}
	if err != nil {
		f.nodes.done(n)
		return f.refuse(in.Uid, n.Path(), err)
	}
	n.opens.Add(1)
	h := f.newHandle(id, n, savedHandle{nodeID: n.id, user: in.Uid, openedBy: kernel.RequestID(&in.InHeader)})
	f.addHandle(h)
	f.removals.open(in.Pid, h)
	out.Fh = id
	return fuse.OK
}

func (f *filesystem) ReleaseDir(in *fuse.ReleaseIn) { f.Release(nil, in) }

func (f *filesystem) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.Fsync(cancel, in)
}

func (f *filesystem) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.inFolder(in.NodeId, func(parent *node, folder vfs.Folder) fuse.Status {
		ctx, path := f.requestContext(cancel), vfs.Join(parent.Path(), name)
		access := engine.Access{UID: in.Uid, GID: in.Gid, Mode: fs.FileMode(in.Mode).Perm()}
		if err := unlessDone(&in.InHeader, folder.Mkdir(ctx, name, access), fault.Exists); err != nil {
			return f.refuse(in.Uid, path, err)
		}
		// The folder is made, so a signal must not make the caller try again.
		ctx = f.requestContext(nil)
		n, err := f.lookUp(ctx, parent, folder, name)
		if err == nil {
			err = f.fillEntry(ctx, n, occasion{}, out)
			f.nodes.done(n)
		}
		return f.refuse(in.Uid, path, err)
	})
}

func (f *filesystem) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.inFolder(in.NodeId, func(parent *node, folder vfs.Folder) fuse.Status {
		err := f.removals.check(in.Pid, parent)
		// A last line without a newline may be on its way to a topic that still looks empty.
		if target := f.nodes.useAt(dentry{parent.id, name}); target != nil {
			err = cmp.Or(err, f.barrier.wait(f.requestContext(cancel), target))
			f.nodes.done(target)
		}
		if err == nil {
			err = unlessDone(in, folder.Rmdir(f.requestContext(cancel), name, in.Uid), fault.NotFound)
		}
		if err == nil {
			f.nodes.unname(dentry{parent.id, name})
		}
		return f.refuse(in.Uid, vfs.Join(parent.Path(), name), err)
	})
}

// noteCtlWrite follows a write that may have deleted the topic. The kernel has the topic's name cached, and dropping
// that would wait for the root's lock. So the folder's attributes are dropped, and the next GETATTR gets ESTALE.
func (f *filesystem) noteCtlWrite(h *handle) {
	if h.node.isCtl() && h.node.Topic().Info().Deleted {
		f.conn.DropAttributes(h.node.dentry.parent)
	}
}

func (n *node) isCtl() bool { return n.dentry.name == "ctl" && n.Flags().Appends }

func (n *node) isDeletedFolder() bool {
	return n.content == nil && n.Topic() != nil && n.Topic().Info().Deleted
}
