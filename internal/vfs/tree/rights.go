package tree

import (
	"context"
	"io/fs"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// The paths in a topic that can have an owner and a mode of their own, beside its groups.
const (
	appendRights = "append"
	configRights = "config"
	ctlRights    = "ctl"
)

func (b *baseNode) Access() engine.Access {
	var access engine.Access
	switch {
	case b.topic == nil:
		access = b.tree.owner
	case b.inKeys:
		access = keysAccess(b.topic)
	default:
		access = b.topic.AccessOf(b.rightsPath())
	}
	access.Mode &= b.mask
	return access
}

// rightsPath is the path in the topic whose owner and mode govern the node, or "" for the topic's.
func (b *baseNode) rightsPath() string {
	if b.group != "" {
		return "groups/" + b.group
	}
	return b.rights
}

// keysAccess takes the right to read from the topic, and the right to write from append. A file
// has only one owner and one group, so where theirs differ the mode must let every writer
// past the kernel, and CheckAccess decides.
func keysAccess(topic *engine.Topic) engine.Access {
	const writeBits = 0o222
	access, writers := topic.AccessOf(""), topic.AccessOf(appendRights)
	if access.UID != writers.UID || access.GID != writers.GID {
		writers.Mode = writeBits
	}
	access.Mode = access.Mode&^writeBits | writers.Mode&writeBits
	return access
}

func (b *baseNode) CheckAccess(want fs.FileMode, allowed func(path string, want fs.FileMode) bool) error {
	if !b.inKeys {
		return nil
	}
	topic := b.topic
	switch {
	case topic.AccessOf(appendRights) == topic.AccessOf(""):
	case want&vfs.MayWrite != 0 && !allowed(appendRights, vfs.MayWrite):
		return fault.Denied.Errorf("changing a key takes the right to write to append").
			Remedy("see the owner and mode of %s/append", topic.Info().Name)
	case want&vfs.MayRead != 0 && !allowed("", vfs.MayRead):
		return fault.Denied.Errorf("reading a key takes the right to read the topic").Remedy("open it only to write")
	}
	return nil
}

// SetAccess changes the owner, group or mode of a topic, or of a node that can have its own.
// Any other node accepts what is so already, as sed -i and cp -p ask for.
func (b *baseNode) SetAccess(ctx context.Context, current engine.Access, change vfs.AccessChange) error {
	wanted := change.Over(current)
	if wanted.Mode != current.Mode && wanted.Mode != wanted.Mode.Perm() {
		return fault.NotPermitted.Errorf("the set-id and sticky bits are not kept").Remedy("give a mode up to 777")
	}
	// This is stored even if it changes nothing now, so that it holds when the topic's changes.
	if (b.rights != "" || b.isGroup) && (wanted != current || !b.tree.traits.Remote) {
		return b.setRights(ctx, change)
	}
	if wanted == current {
		return nil
	}
	if b.topic != nil && b.path == b.topic.Info().Name {
		return b.topic.SetAccess(ctx, wanted)
	}
	return fault.NotPermitted.Errorf("this has no owner or mode of its own").
		Remedy("use chown or chmod on the topic's folder, on its append, config or ctl, or on a group's folder")
}

func (b *baseNode) setRights(ctx context.Context, change vfs.AccessChange) error {
	if change.UID != -1 || change.GID != -1 {
		if err := b.topic.Chown(ctx, b.rightsPath(), change.UID, change.GID); err != nil {
			return err
		}
	}
	if change.Mode == -1 {
		return nil
	}
	return b.topic.Chmod(ctx, b.rightsPath(), fs.FileMode(change.Mode)&b.mask)
}
