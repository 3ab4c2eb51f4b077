package local

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

func (t *topic) Permissions(path string) source.Permissions {
	return t.state.Load().meta.Permissions[path]
}

func (t *topic) SetPermissions(_ context.Context, path string, change source.Permissions) error {
	t.rightsMu.Lock()
	defer t.rightsMu.Unlock()
	if name, isGroup := strings.CutPrefix(path, source.GroupPrefix); isGroup {
		if exists, err := t.hasGroup(name); err != nil || !exists {
			return cmp.Or(err, t.unknown(name))
		}
	}
	return t.changeRights(func(all map[string]source.Permissions) {
		old := all[path]
		all[path] = source.Permissions{UID: cmp.Or(change.UID, old.UID), GID: cmp.Or(change.GID, old.GID), Mode: cmp.Or(change.Mode, old.Mode)}
	})
}

func (t *topic) changeRights(alter func(map[string]source.Permissions)) error {
	return t.change(func(meta *metadata) error {
		all := map[string]source.Permissions{}
		maps.Copy(all, meta.Permissions)
		alter(all)
		meta.Permissions = all
		return nil
	})
}

// CreateGroup first drops any rights that a crash has left of an earlier group of that name.
func (t *topic) CreateGroup(ctx context.Context, name string, offsets []int64) error {
	t.rightsMu.Lock()
	defer t.rightsMu.Unlock()
	if err := t.dropRightsIfGone(name); err != nil {
		return err
	}
	return t.groups.CreateGroup(ctx, name, offsets)
}

// DeleteGroup drops the rights last, so that no crash leaves the group open to more users than it was.
func (t *topic) DeleteGroup(ctx context.Context, name string) error {
	t.rightsMu.Lock()
	defer t.rightsMu.Unlock()
	if err := t.groups.DeleteGroup(ctx, name); err != nil {
		return err
	}
	if err := t.dropRightsIfGone(name); err != nil && !errors.Is(err, fault.Stale) {
		t.store.report(t.name, err) // the group is gone all the same
	}
	return nil
}

func (t *topic) dropRightsIfGone(group string) error {
	path := source.GroupPrefix + group
	if t.Permissions(path) == (source.Permissions{}) {
		return nil
	}
	if exists, err := t.hasGroup(group); err != nil || exists {
		return err
	}
	return t.changeRights(func(all map[string]source.Permissions) { delete(all, path) })
}
