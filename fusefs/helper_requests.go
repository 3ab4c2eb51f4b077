package fusefs

import (
	"context"
	"errors"
	"math"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fusefs/internal/inotify"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// helperFilter answers the requests by which the helper replays a change to a key or a part,
// so that they raise inotify events and change nothing. It refuses those of an earlier
// server's helper, which would be taken for real changes, and passes all others on.
type helperFilter struct{ *filesystem }

// noHandle is in no table, so FLUSH and RELEASE pass over it.
var noHandle = fuse.OpenOut{Fh: math.MaxUint64, OpenFlags: fuse.FOPEN_DIRECT_IO | fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH}

func (f helperFilter) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if !f.helper.Is(in.Pid) {
		return f.filesystem.Lookup(cancel, in, name, out)
	}
	at, change := dentry{in.NodeId, name}, f.helper.acting.Load()
	switch {
	case at == dentry{fuse.FUSE_ROOT_ID, inotify.GreetingName}:
		return fuse.Status(inotify.Greeting)
	case change == nil || at != dentry{change.folder, change.Name}:
		return f.filesystem.Lookup(cancel, in, name, out)
	case change.Created:
		return fuse.ENOENT // or the kernel would send no CREATE
	}
	return f.fillChangedEntry(at, change.Deleted, out)
}

// fillChangedEntry fails if the file has been made or removed since the change that is being replayed.
func (f helperFilter) fillChangedEntry(at dentry, deleted bool, out *fuse.EntryOut) fuse.Status {
	return f.inFolder(at.parent, func(parent *node, folder vfs.Folder) fuse.Status {
		ctx := context.Background()
		if isAbsent(ctx, folder, at.name) != deleted {
			return fuse.ENOENT
		}
		n, err := f.changedNode(ctx, parent, at, deleted)
		if err != nil {
			return fuse.ENOENT
		}
		defer f.nodes.done(n)
		_, isPart := folder.(vfs.Parts)
		if f.fillEntry(ctx, n, occasion{deleted: deleted && isPart}, out) != nil {
			return fuse.ENOENT
		}
		return fuse.OK
	})
}

// changedNode gives the helper a file's node as it stands, since that is the one being watched.
func (f helperFilter) changedNode(ctx context.Context, parent *node, at dentry, deleted bool) (*node, error) {
	if parts, ok := parent.Node.(vfs.Parts); ok && !deleted {
		return f.lookUp(ctx, parent, parts, at.name)
	}
	if n := f.nodes.useAt(at); n != nil {
		return n, nil
	}
	switch folder := parent.Node.(type) {
	case vfs.Parts:
		return f.nodeFor(ctx, at, folder.Deleted(at.name))
	case vfs.Keys:
		file, err := folder.Create(at.name) // which stores nothing until it is opened
		if err != nil {
			return nil, err
		}
		return f.nodeFor(ctx, at, file)
	}
	return nil, fault.NotFound
}

func isAbsent(ctx context.Context, folder vfs.Folder, name string) bool {
	found, err := folder.Lookup(ctx, name)
	if file, ok := found.(vfs.File); ok && err == nil {
		var content vfs.Content
		if content, err = file.Load(ctx, nil); err == nil {
			content.Close()
		}
	}
	return errors.Is(err, fault.NotFound)
}

func (f helperFilter) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	if f.helper.IsFormer(in.Pid) {
		return fuse.ENOENT
	}
	if !f.helper.Is(in.Pid) {
		return f.filesystem.Create(cancel, in, name, out)
	}
	out.OpenOut = noHandle
	return f.fillChangedEntry(dentry{in.NodeId, name}, false, &out.EntryOut)
}

func (f helperFilter) Mknod(cancel <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	if f.helper.IsFormer(in.Pid) {
		return fuse.ENOENT
	}
	if !f.helper.Is(in.Pid) {
		return f.filesystem.Mknod(cancel, in, name, out)
	}
	return f.fillChangedEntry(dentry{in.NodeId, name}, false, out)
}

func (f helperFilter) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if f.helper.IsFormer(in.Pid) {
		return fuse.ENOENT
	}
	if !f.helper.Is(in.Pid) {
		return f.filesystem.Open(cancel, in, out)
	}
	*out = noHandle
	return fuse.OK
}

func (f helperFilter) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if f.helper.IsFormer(in.Pid) {
		return fuse.ENOENT
	}
	if !f.helper.Is(in.Pid) {
		return f.filesystem.Unlink(cancel, in, name)
	}
	f.nodes.unname(dentry{in.NodeId, name})
	return fuse.OK
}

func (f helperFilter) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if f.helper.IsFormer(in.Pid) {
		return fuse.ENOENT
	}
	return f.filesystem.SetAttr(cancel, in, out)
}
