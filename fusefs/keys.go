package fusefs

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// inKeys serves a change to a name, which only keys/ allows. done names the change in the error that other folders give.
func (f *filesystem) inKeys(
	cancel <-chan struct{}, in *fuse.InHeader, name, done string, change func(context.Context, vfs.Keys) error,
) fuse.Status {
	return f.inFolder(in.NodeId, func(parent *node, folder vfs.Folder) fuse.Status {
		path := vfs.Join(parent.Path(), name)
		keys, ok := folder.(vfs.Keys)
		if !ok {
			return f.refuse(in.Uid, path, errNotKeys(done))
		}
		if err := checkKeys(keys, in, vfs.MayWrite); err != nil {
			return f.refuse(in.Uid, path, err)
		}
		ctx, err := f.afterCloses(cancel, keys)
		if err == nil {
			err = change(ctx, keys)
		}
		return f.refuse(in.Uid, path, err)
	})
}

func errNotKeys(done string) error {
	return fault.NotPermitted.Errorf("nothing can be %s here", done).
		Remedy("only keys/ holds ordinary files; write records to append, remove a group with rmdir, " +
			"and delete a topic by writing delete to its ctl")
}

func (f *filesystem) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	f.undoEarlierOpen(&in.InHeader)
	return f.inKeys(cancel, &in.InHeader, name, "created", func(ctx context.Context, keys vfs.Keys) error {
		// The kernel does not check whether a file's creator may read it, and the descriptor could read others' later values.
		if err := checkKeys(keys, &in.InHeader, wantedBy(in.Flags)&vfs.MayRead); err != nil {
			return err
		}
		file, err := keys.Create(name)
		if err != nil {
			return err
		}
		f.nodes.unname(dentry{in.NodeId, name}) // others may be about to open the node that it had
		n, err := f.nodeFor(ctx, dentry{in.NodeId, name}, file)
		if err != nil {
			return err
		}
		h, err := f.openHandle(ctx, n, &in.InHeader, in.Flags, false, &out.OpenOut)
		if err != nil {
			return err
		}
		if err = f.fillEntry(ctx, n, occasion{}, &out.EntryOut); err != nil {
			f.undoOpen(h)
		}
		return err
	})
}

func (f *filesystem) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.inFolder(in.NodeId, func(parent *node, folder vfs.Folder) fuse.Status {
		if _, ok := folder.(vfs.Keys); !ok {
			f.removals.noteRefusal(in.Pid, parent.Topic())
		}
		return f.inKeys(cancel, in, name, "removed", func(ctx context.Context, keys vfs.Keys) error {
			if err := f.removals.check(in.Pid, parent); err != nil {
				return err
			}
			defer f.nodes.unname(dentry{in.NodeId, name})
			return f.afterNameChange(ctx, keys, unlessDone(in, keys.Remove(ctx, name), fault.NotFound))
		})
	})
}

func (f *filesystem) Rename(cancel <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	return f.inFolder(in.Newdir, func(_ *node, target vfs.Folder) fuse.Status {
		return f.inKeys(cancel, &in.InHeader, name, "renamed", func(ctx context.Context, keys vfs.Keys) error {
			to, ok := target.(vfs.Keys)
			if !ok {
				return fault.NotPermitted.Errorf("a key can be renamed only within keys/").Remedy("copy it, and then remove it")
			}
			// The kernel has checked RENAME_NOREPLACE.
			if in.Flags&^unix.RENAME_NOREPLACE != 0 {
				return fault.Invalid.Errorf("two keys cannot be exchanged in one step").Remedy("rename them one at a time")
			}
			defer f.nodes.unname(dentry{in.NodeId, name})
			defer f.nodes.unname(dentry{in.Newdir, newName})
			return f.afterNameChange(ctx, keys, unlessDone(&in.InHeader, keys.Rename(ctx, name, to, newName), fault.NotFound))
		})
	})
}

// afterNameChange follows a removal or a rename. That has changed the open descriptors of those keys too, so they are saved.
func (f *filesystem) afterNameChange(ctx context.Context, keys vfs.Keys, err error) error {
	f.saveOpenKeys(keys.Topic())
	f.noteAppend(keys.Topic())
	if err == nil && f.mountFlags&(unix.MS_SYNCHRONOUS|unix.MS_DIRSYNC) != 0 {
		return keys.Sync(ctx)
	}
	return err
}

func (f *filesystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, _ *fuse.EntryOut) fuse.Status {
	return f.refuseSpecial(&in.InHeader, name)
}

func (f *filesystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, _ *fuse.EntryOut) fuse.Status {
	return f.refuseSpecial(&in.InHeader, name)
}

func (f *filesystem) Symlink(_ <-chan struct{}, in *fuse.InHeader, _, name string, _ *fuse.EntryOut) fuse.Status {
	return f.refuseSpecial(in, name)
}

func (f *filesystem) refuseSpecial(in *fuse.InHeader, name string) fuse.Status {
	return f.inFolder(in.NodeId, func(parent *node, _ vfs.Folder) fuse.Status {
		return f.refuse(in.Uid, vfs.Join(parent.Path(), name),
			fault.NotPermitted.Errorf("topicfs holds no links, pipes or devices").Remedy("make it outside the mount"))
	})
}
