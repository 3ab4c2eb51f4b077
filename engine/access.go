package engine

import (
	"context"
	"io/fs"
	"slices"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// AccessOf returns the owner, group and mode of a path in the topic. The paths "append",
// "config", "ctl" and "groups/NAME" can have their own, and all others have the topic's.
//
// The engine only keeps them. It is for a front end to refuse those whom they do not allow.
func (t *Topic) AccessOf(path string) Access {
	access := t.Info().Access
	if stored, ok := t.source.(source.OwnedTopic); ok && path != "" {
		return stored.Permissions(path).Over(access)
	}
	return access
}

// Allows reports whether a user, who is in these Unix groups, may read (4), write (2) or do
// both (6) at a path of AccessOf. As in a mount, that also takes the right to enter the
// topic's folder, and a group's. Root may do anything.
func (t *Topic) Allows(path string, uid uint32, gids []uint32, want fs.FileMode) bool {
	const search = 1
	if strings.HasPrefix(path, source.GroupPrefix) {
		want |= search
	}
	return uid == 0 || bitsFor(t.Info().Access, uid, gids)&search != 0 && bitsFor(t.AccessOf(path), uid, gids)&want == want
}

// bitsFor returns the three bits of a mode that apply to a user.
func bitsFor(access Access, uid uint32, gids []uint32) fs.FileMode {
	switch {
	case uid == access.UID:
		return access.Mode >> 6 & 7
	case slices.Contains(gids, access.GID):
		return access.Mode >> 3 & 7
	}
	return access.Mode & 7
}

// Chown durably gives a path of AccessOf an owner and a group of its own. As with os.Chown,
// -1 leaves either as it is. It needs a data folder.
func (t *Topic) Chown(ctx context.Context, path string, uid, gid int) error {
	id := func(n int) *uint32 {
		if n == -1 {
			return nil
		}
		id := uint32(n)
		return &id
	}
	return t.SetPermissions(ctx, path, Permissions{UID: id(uid), GID: id(gid)})
}

// Chmod durably gives a path of AccessOf permission bits of its own. It needs a data folder.
func (t *Topic) Chmod(ctx context.Context, path string, mode fs.FileMode) error {
	mode = mode.Perm()
	return t.SetPermissions(ctx, path, Permissions{Mode: &mode})
}

// Permissions is a UID, a GID and a Mode, of which any that is nil stays as it is.
type Permissions = source.Permissions

// SetPermissions is Chown and Chmod in one step.
func (t *Topic) SetPermissions(ctx context.Context, path string, change Permissions) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	if !slices.Contains([]string{"append", "config", "ctl"}, path) && !strings.HasPrefix(path, source.GroupPrefix) {
		return fault.Invalid.Errorf("%q cannot have an owner or a mode of its own", path).Remedy("name append, config, ctl or groups/NAME")
	}
	if stored, ok := t.source.(source.StoreTopic); ok {
		return stored.SetPermissions(ctx, path, change)
	}
	return fault.NotPermitted.Errorf("a cluster has nowhere to keep an owner, a group or a mode").
		Remedy("use the cluster's ACLs, and give each user a mount with their own credentials")
}
