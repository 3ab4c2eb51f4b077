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
	t.store.permissionsMu.Lock()
	defer t.store.permissionsMu.Unlock()
	if name, isGroup := strings.CutPrefix(path, source.GroupPrefix); isGroup {
		if exists, err := t.hasGroup(name); err != nil || !exists {
			return cmp.Or(err, t.errNoGroup(name))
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

// makeOrRemove runs a change that may make or remove a group in some topics, and syncs it if it reports that it has.
//
// A group's permissions lie in the topic's metadata, and are dropped after the group, so that no crash leaves it open to more
// users than it was. A crash may therefore leave them behind, so they are also dropped before a new group can inherit them.
func (s *Store) makeOrRemove(name string, topics []*topic, change func() (madeOrRemoved bool, err error)) error {
	dropPermissions := func() (err error) {
		for _, t := range topics {
			err = cmp.Or(err, t.dropPermissionsIfGone(name))
		}
		return err
	}
	s.permissionsMu.Lock()
	madeOrRemoved, err := false, dropPermissions()
	if err == nil {
		madeOrRemoved, err = change()
	}
	if err == nil && madeOrRemoved {
		if err := dropPermissions(); err != nil && !errors.Is(err, fault.Stale) {
			s.report(source.GroupPrefix+name, err) // the group is gone all the same
		}
	}
	s.permissionsMu.Unlock()
	if err != nil || !madeOrRemoved {
		return err
	}
	return s.state.Sync()
}

func (t *topic) dropPermissionsIfGone(group string) error {
	path := source.GroupPrefix + group
	if t.Permissions(path) == (source.Permissions{}) {
		return nil
	}
	if exists, err := t.hasGroup(group); err != nil || exists {
		return err
	}
	if err := t.store.state.Sync(); err != nil {
		return err
	}
	return t.change(func(meta *metadata) error {
		delete(meta.Permissions, path)
		return nil
	})
}
