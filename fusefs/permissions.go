package fusefs

import (
	"cmp"
	"context"
	"io/fs"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/caller"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// The kernel checks each call against the owner and mode that a node shows. This file has
// the changes to those, and the checks that they cannot express.

func (f *filesystem) accessOf(n *node) engine.Access {
	if n.id == fuse.FUSE_ROOT_ID {
		return f.rootAccess
	}
	return n.Access()
}

func (f *filesystem) setAccess(ctx context.Context, n *node, in *fuse.SetAttrIn) error {
	if in.Valid&(fuse.FATTR_MODE|fuse.FATTR_UID|fuse.FATTR_GID) == 0 {
		return nil
	}
	var change engine.Permissions
	if uid, ok := in.GetUID(); ok {
		change.UID = &uid
	}
	if gid, ok := in.GetGID(); ok {
		change.GID = &gid
	}
	if mode, ok := in.GetMode(); ok {
		change.Mode = new(fs.FileMode(mode))
	}
	current := f.accessOf(n)
	err := n.SetAccess(ctx, current, change)
	if f.accessOf(n) != current {
		for _, other := range f.nodes.all() {
			if other.Topic() == n.Topic() || slices.Contains(other.Merged(), n.Topic()) {
				f.conn.DropAttributes(other.id)
			}
		}
	}
	return err
}

// checkKeys is Node.CheckAccess for the caller of a request.
func checkKeys(at vfs.Node, in *fuse.InHeader, want fs.FileMode) error {
	return at.CheckAccess(want, func(path string, want fs.FileMode) bool { return allows(at.Topic(), path, in, want) })
}

// checkMerged fails unless the caller may read each of the topics that a node merges.
func checkMerged(at vfs.Node, in *fuse.InHeader) error {
	for _, topic := range at.Merged() {
		if !allows(topic, "", in, vfs.MayRead) {
			return fault.Denied.Errorf("user %d may not read %s", in.Uid, topic.Info().Name).Remedy("leave that topic out of the folder's name")
		}
	}
	return nil
}

func allows(topic *engine.Topic, path string, in *fuse.InHeader, want fs.FileMode) bool {
	if groups, known := caller.Groups(in.Pid); known {
		return topic.Allows(path, in.Uid, append(groups, in.Gid), want)
	}
	// The caller's groups are unknown, so it must be allowed both in and out of the groups that matter.
	all := []uint32{in.Gid, topic.AccessOf("").GID, topic.AccessOf(path).GID}
	return topic.Allows(path, in.Uid, all[:1], want) && topic.Allows(path, in.Uid, all, want)
}

// checkDeleter returns why one who opens a ctl may not delete its topic, by the rule that the kernel has for rmdir.
func (f *filesystem) checkDeleter(h *handle, in *fuse.InHeader) error {
	if !h.node.isCtl() {
		return nil
	}
	check := func(gids ...uint32) error { return h.node.Topic().CheckDeleter(f.rootAccess, h.user, gids) }
	var own []uint32
	if in != nil {
		own = []uint32{in.Gid}
		if groups, known := caller.Groups(in.Pid); known {
			return check(append(groups, in.Gid)...)
		}
	}
	// The caller's groups are unknown, so it must be allowed both in and out of the mount point's group.
	return cmp.Or(check(own...), check(f.rootAccess.GID))
}

// wantedBy returns the permissions that the flags of an open ask for.
func wantedBy(flags uint32) fs.FileMode {
	switch flags & syscall.O_ACCMODE {
	case syscall.O_RDONLY:
		return vfs.MayRead
	case syscall.O_WRONLY:
		return vfs.MayWrite
	}
	return vfs.MayRead | vfs.MayWrite
}
