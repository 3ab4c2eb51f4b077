package fusefs

import (
	"context"
	"errors"
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs/tree"
)

// helperFilter answers the requests by which the helper acts out a change to a key,
// so that they raise inotify events and change nothing. It refuses those of an earlier
// server's helper, which would be taken for real changes, and passes all others on.
type helperFilter struct{ *filesystem }

// noHandle is in no table, so FLUSH and RELEASE pass over it.
var noHandle = fuse.OpenOut{Fh: math.MaxUint64, OpenFlags: fuse.FOPEN_DIRECT_IO | fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH} //nolint:gochecknoglobals // a constant

func (f helperFilter) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if !f.notifier.isHelper(in.Pid) {
		return f.filesystem.Lookup(cancel, in, name, out)
	}
	at, change := dentry{in.NodeId, name}, f.notifier.acting.Load()
	switch {
	case at == dentry{fuse.FUSE_ROOT_ID, greetingName}:
		return fuse.Status(greeting)
	case change == nil || at != dentry{change.folder, change.Name}:
		return f.filesystem.Lookup(cancel, in, name, out)
	case change.Created:
		return fuse.ENOENT // or the kernel would send no CREATE
	}
	return f.fillKeyEntry(at, change.Deleted, out)
}

// fillKeyEntry gives the helper a key's node as it stands, since that is the one being watched.
// It fails if the key has been made or removed since the change that is being acted out.
func (f helperFilter) fillKeyEntry(at dentry, deleted bool, out *fuse.EntryOut) fuse.Status {
	return f.inFolder(at.parent, func(_ *node, folder tree.Folder) fuse.Status {
		ctx := context.Background()
		keys, ok := folder.(*tree.Keys)
		if !ok || isAbsent(ctx, keys, at.name) != deleted {
			return fuse.ENOENT
		}
		n := f.nodes.useAt(at)
		if n == nil {
			file, err := keys.Create(at.name) // which stores nothing until it is opened
			if err == nil {
				n, err = f.nodeFor(ctx, at, file)
			}
			if err != nil {
				return fuse.ENOENT
			}
		}
		defer f.nodes.done(n)
		if f.fillEntry(ctx, n, out) != nil {
			return fuse.ENOENT
		}
		return fuse.OK
	})
}

func isAbsent(ctx context.Context, keys *tree.Keys, name string) bool {
	found, err := keys.Lookup(ctx, name)
	if file, ok := found.(tree.File); ok && err == nil {
		var content tree.Content
		if content, err = file.Load(ctx, nil); err == nil {
			content.Close()
		}
	}
	return errors.Is(err, fault.NotFound)
}

func (f helperFilter) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	if f.notifier.isFormerHelper(in.Pid) {
		return fuse.ENOENT
	}
	if !f.notifier.isHelper(in.Pid) {
		return f.filesystem.Create(cancel, in, name, out)
	}
	out.OpenOut = noHandle
	return f.fillKeyEntry(dentry{in.NodeId, name}, false, &out.EntryOut)
}

func (f helperFilter) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if f.notifier.isFormerHelper(in.Pid) {
		return fuse.ENOENT
	}
	if !f.notifier.isHelper(in.Pid) {
		return f.filesystem.Open(cancel, in, out)
	}
	*out = noHandle
	return fuse.OK
}

func (f helperFilter) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if f.notifier.isFormerHelper(in.Pid) {
		return fuse.ENOENT
	}
	if !f.notifier.isHelper(in.Pid) {
		return f.filesystem.Unlink(cancel, in, name)
	}
	f.nodes.unname(dentry{in.NodeId, name})
	return fuse.OK
}

func (f helperFilter) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if f.notifier.isFormerHelper(in.Pid) {
		return fuse.ENOENT
	}
	return f.filesystem.SetAttr(cancel, in, out)
}

// Only its own daemon answers the helper's lookup of greetingName with greeting.
const (
	greetingName = ".topicfs helper"
	greeting     = syscall.EALREADY
)
