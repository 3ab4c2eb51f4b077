package tree

import (
	"context"
	"errors"
	"syscall"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

// Keys is the folder of a compacted topic's latest values, and the only one in
// which files can be made, renamed and removed.
type Keys struct{ fixedFolder }

// hasKeys reports whether the node's topic is compacted, or may be.
func (b *baseNode) hasKeys() bool {
	info := b.topic.Info()
	return info.Settings.Compact || info.UnknownSettings || b.tree.traits.UnknownPolicy
}

// Exists reports whether the topic still has the folder.
func (k *Keys) Exists() bool { return k.hasKeys() }

func (k *Keys) List(ctx context.Context) ([]vfs.Entry, error) {
	keys, err := k.topic.Keys().List(ctx)
	return keyEntries(keys), err
}

// ListAfter returns some of the names that follow one in List, and none at the end. "" starts a pass.
func (k *Keys) ListAfter(ctx context.Context, name string, limit int) (entries []vfs.Entry, err error) {
	after, err := parseKeyName(name)
	for err == nil && len(entries) == 0 {
		var keys []string
		if keys, err = k.topic.Keys().ListAfter(ctx, after, limit); len(keys) == 0 {
			break
		}
		entries, after = keyEntries(keys), keys[len(keys)-1]
	}
	return entries, err
}

func keyEntries(keys []string) []vfs.Entry {
	entries := make([]vfs.Entry, 0, len(keys))
	for _, key := range keys {
		if name := keyName(key); len(name) <= longestName {
			entries = append(entries, vfs.Entry{Name: name})
		}
	}
	return entries
}

// Lookup leaves it to Load to find whether the key has a value.
func (k *Keys) Lookup(_ context.Context, name string) (vfs.Node, error) {
	file, err := k.file(name)
	if err != nil {
		return nil, errAbsent()
	}
	return file, nil
}

// Create returns a key's file whether or not it has a value. It gets one when it has
// been opened for writing and closed.
func (k *Keys) Create(name string) (vfs.File, error) {
	if err := k.tree.checkWritable(); err != nil {
		return nil, err
	}
	file, err := k.file(name)
	if err != nil {
		return nil, err
	}
	file.creating = true
	return file, nil
}

func (k *Keys) file(name string) (*keyFile, error) {
	key, err := parseKeyName(name)
	return &keyFile{baseNode: k.child(name, readWriteMask, vfs.Flags{OneValue: true}), key: key}, err
}

// Remove appends a tombstone. As with any file, what is still open for writing goes with it.
func (k *Keys) Remove(ctx context.Context, name string) error {
	key, err := parseKeyName(name)
	if err != nil {
		return err
	}
	open := k.tree.drafts.of(k.topic, key)
	if err := k.topic.Keys().Delete(ctx, key); err != nil && (len(open) == 0 || !errors.Is(err, fault.NotFound)) {
		return err
	}
	for _, d := range open {
		d.rename("")
	}
	// A value that a killed writer left behind may hold the one that has just been deleted.
	return k.topic.ForgetFragments(vfs.Join(k.path, name))
}

// Rename moves a key's value, and with it the descriptors that are writing to it.
func (k *Keys) Rename(ctx context.Context, name string, to vfs.Keys, newName string) error {
	keys := k.topic.Keys()
	// This comes first, or mv would copy over its target before it is refused.
	if err := keys.CheckDelete(); err != nil {
		return err
	}
	if to.Topic() != k.topic {
		return syscall.EXDEV // which makes mv copy and remove
	}
	key, err := parseKeyName(name)
	newKey, newErr := parseKeyName(newName)
	if err := errors.Join(err, newErr); err != nil || key == newKey {
		return err
	}
	open := k.tree.drafts.of(k.topic, key)
	for _, d := range open {
		if err := d.Sync(ctx); err != nil {
			return err
		}
	}
	if err := keys.Rename(ctx, key, newKey); err != nil {
		return err
	}
	for _, d := range k.tree.drafts.of(k.topic, newKey) {
		d.rename("")
	}
	for _, d := range open {
		d.rename(newKey)
	}
	return nil
}
