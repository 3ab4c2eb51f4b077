package local

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

func (t *topic) Permissions(path string) source.Permissions {
	return t.state.Load().meta.Permissions[path]
}

func (t *topic) SetPermissions(_ context.Context, path string, change source.Permissions) error {
	t.permissionsMu.Lock()
	defer t.permissionsMu.Unlock()
	if name, isGroup := strings.CutPrefix(path, source.GroupPrefix); isGroup {
		if exists, err := t.hasGroup(name); err != nil || !exists {
			return cmp.Or(err, t.unknown(name))
		}
	}
	return t.change(func(meta *metadata) error {
		old := meta.Permissions[path]
		meta.Permissions[path] = source.Permissions{
			UID: cmp.Or(change.UID, old.UID), GID: cmp.Or(change.GID, old.GID), Mode: cmp.Or(change.Mode, old.Mode),
		}
		return nil
	})
}

// makeOrRemove runs a change that may make or remove a group. A group's permissions lie in the topic's
// metadata, and are dropped after the group, so that no crash leaves it open to more users than it was.
// A crash may therefore leave them behind, so they are also dropped before a new group can inherit them.
func (gs *groups) makeOrRemove(name string, change func() error) error {
	t := gs.topic
	t.permissionsMu.Lock()
	defer t.permissionsMu.Unlock()
	if err := t.dropPermissionsIfGone(name); err != nil {
		return err
	}
	if err := gs.locked(change); err != nil {
		return err
	}
	if err := t.dropPermissionsIfGone(name); err != nil && !errors.Is(err, fault.Stale) {
		t.store.report(t.name, err) // the group is gone all the same
	}
	return nil
}

func (t *topic) dropPermissionsIfGone(group string) error {
	path := source.GroupPrefix + group
	if t.Permissions(path) == (source.Permissions{}) {
		return nil
	}
	if exists, err := t.hasGroup(group); err != nil || exists {
		return err
	}
	return t.change(func(meta *metadata) error {
		delete(meta.Permissions, path)
		return nil
	})
}
