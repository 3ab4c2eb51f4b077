package node

import (
	"context"
	"io/fs"

	"topicfs/engine"
	"topicfs/internal/base/fault"
)

// OwnPermissions lets the node have an owner and a mode of its own, which are kept under a path in its topic.
// They also govern its children.
func (b *Base) OwnPermissions(path string) { b.permissionsPath, b.ownsPermissions = path, true }

func (b *Base) Access() engine.Access {
	access := b.Env.Owner
	if b.topic != nil {
		access = b.topic.AccessOf(b.permissionsPath)
	}
	access.Mode &= b.Mask
	return access
}

// CheckAccess leaves it all to the kernel.
func (b *Base) CheckAccess(fs.FileMode, func(string, fs.FileMode) bool) error { return nil }

// SetAccess works on a topic, and on a node that has permissions of its own.
// Any other node accepts what is so already, as sed -i and cp -p ask for.
func (b *Base) SetAccess(ctx context.Context, current engine.Access, change engine.Permissions) error {
	wanted := change.Over(current)
	if wanted.Mode != current.Mode && wanted.Mode != wanted.Mode.Perm() {
		return fault.NotPermitted.Errorf("the set-id and sticky bits are not kept").Remedy("give a mode up to 777")
	}
	// A data folder stores even a change to what is so already, so that it outlasts a later change of the topic's.
	if b.ownsPermissions && (wanted != current || !b.Env.Traits.Remote) {
		if change.Mode != nil {
			change.Mode = new(wanted.Mode & b.Mask)
		}
		return b.topic.SetPermissions(ctx, b.permissionsPath, change)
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
