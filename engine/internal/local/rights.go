package local

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"

	"topicfs/engine/internal/backend"
	"topicfs/internal/base/fault"
)

func (t *topic) Rights(path string) backend.Rights { return t.state.Load().meta.Rights[path] }

func (t *topic) SetRights(_ context.Context, path string, change backend.Rights) error {
	t.rightsMu.Lock()
	defer t.rightsMu.Unlock()
	if name, isGroup := strings.CutPrefix(path, backend.GroupPrefix); isGroup {
		if exists, err := t.hasGroup(name); err != nil || !exists {
			return cmp.Or(err, t.unknown(name))
		}
	}
	return t.changeRights(func(all map[string]backend.Rights) {
		old := all[path]
		all[path] = backend.Rights{UID: cmp.Or(change.UID, old.UID), GID: cmp.Or(change.GID, old.GID), Mode: cmp.Or(change.Mode, old.Mode)}
	})
}

func (t *topic) changeRights(alter func(map[string]backend.Rights)) error {
	return t.change(func(meta *metadata) error {
		all := map[string]backend.Rights{}
		maps.Copy(all, meta.Rights)
		alter(all)
		meta.Rights = all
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
	path := backend.GroupPrefix + group
	if t.Rights(path) == (backend.Rights{}) {
		return nil
	}
	if exists, err := t.hasGroup(group); err != nil || exists {
		return err
	}
	return t.changeRights(func(all map[string]backend.Rights) { delete(all, path) })
}
