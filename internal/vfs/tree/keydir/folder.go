// Package keydir has keys/, in which a compacted topic's latest values are files.
package keydir

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/keys"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
)

// base is what keys/ and its files share.
type base struct {
	node.Base
	drafts *Drafts
}

// Access takes the permission to read from the topic, and the permission to write from append. A file
// has only one owner and one group, so where theirs differ the mode must let every writer
// past the kernel, and CheckAccess decides.
func (b *base) Access() engine.Access {
	const writeBits = 0o222
	access, writers := b.Topic().AccessOf(""), b.Topic().AccessOf("append")
	if access.UID != writers.UID || access.GID != writers.GID {
		writers.Mode = writeBits
	}
	access.Mode = (access.Mode&^writeBits | writers.Mode&writeBits) & b.Mask
	return access
}

func (b *base) CheckAccess(want fs.FileMode, allowed func(path string, want fs.FileMode) bool) error {
	topic := b.Topic()
	switch {
	case topic.AccessOf("append") == topic.AccessOf(""):
	case want&vfs.MayWrite != 0 && !allowed("append", vfs.MayWrite):
		return fault.Denied.Errorf("changing a key takes the right to write to append").
			Remedy("see the owner and mode of %s/append", topic.Info().Name)
	case want&vfs.MayRead != 0 && !allowed("", vfs.MayRead):
		return fault.Denied.Errorf("reading a key takes the right to read the topic").Remedy("open it only to write")
	}
	return nil
}

type folder struct{ base }

// Folder returns the keys/ in a topic's folder.
func Folder(topicFolder *node.Base, drafts *Drafts) vfs.Keys {
	// It is not cacheable, since a change of cleanup.policy can remove it.
	return &folder{base{topicFolder.Child("keys", node.FolderMask, vfs.Flags{}), drafts}}
}

func (k *folder) Exists() bool {
	info := k.Topic().Info()
	return info.Settings.Compact || info.UnknownSettings || k.Env.Traits.UnknownPolicy
}

// parseKeyName returns the key that a name stands for.
func parseKeyName(name string) (string, error) {
	if strings.HasPrefix(name, ".") {
		return "", fault.NotPermitted.Errorf("a dot file cannot be a key").
			Remedy("write a key's leading dot as %%2E; keep temporary files elsewhere")
	}
	key, err := node.UnescapeName(name, fault.Invalid)
	if err != nil {
		return "", err
	}
	if len(node.EscapeName(key)) > node.MaxNameBytes {
		return "", fault.Invalid.Errorf("the key takes over %d bytes as a name: %w", node.MaxNameBytes, syscall.ENAMETOOLONG).
			Remedy("write it to append.kv or append.jsonl")
	}
	return key, nil
}

func (k *folder) List(ctx context.Context) ([]vfs.Entry, error) {
	names, err := k.Topic().Keys().List(ctx)
	return keyEntries(names), err
}

func (k *folder) ListAfter(ctx context.Context, name string, limit int) (entries []vfs.Entry, err error) {
	after, err := parseKeyName(name)
	for err == nil && len(entries) == 0 {
		var names []string
		if names, err = k.Topic().Keys().ListAfter(ctx, after, limit); len(names) == 0 {
			break
		}
		entries, after = keyEntries(names), names[len(names)-1]
	}
	return entries, err
}

func keyEntries(names []string) []vfs.Entry {
	entries := make([]vfs.Entry, 0, len(names))
	for _, key := range names {
		if name := node.EscapeName(key); len(name) <= node.MaxNameBytes {
			entries = append(entries, vfs.Entry{Name: name})
		}
	}
	return entries
}

// Lookup leaves it to Load to find whether the key has a value.
func (k *folder) Lookup(_ context.Context, name string) (vfs.Node, error) {
	file, err := k.file(name)
	if err != nil {
		return nil, node.ErrAbsent()
	}
	return file, nil
}

func (k *folder) Create(name string) (vfs.File, error) {
	if err := k.Env.CheckWritable(); err != nil {
		return nil, err
	}
	file, err := k.file(name)
	if err != nil {
		return nil, err
	}
	file.creating = true
	return file, nil
}

func (k *folder) file(name string) (*keyFile, error) {
	key, err := parseKeyName(name)
	return &keyFile{base: base{k.Child(name, node.ReadWriteMask, vfs.Flags{OneValue: true}), k.drafts}, key: key}, err
}

// Remove appends a tombstone. As with any file, what is still open for writing goes with it.
func (k *folder) Remove(ctx context.Context, name string) error {
	key, err := parseKeyName(name)
	if err != nil {
		return err
	}
	open := k.drafts.of(k.Topic(), key)
	if err := k.Topic().Keys().Delete(ctx, key); err != nil && (len(open) == 0 || !errors.Is(err, fault.NotFound)) {
		return err
	}
	for _, d := range open {
		d.rename("")
	}
	// What a killed writer left of this key is removed too, since it may hold the value that was just deleted.
	return k.Env.Engine.Source().Fragments().Forget(vfs.Join(k.Path(), name))
}

// Rename moves a key's value, and with it the descriptors that are writing to it.
func (k *folder) Rename(ctx context.Context, name string, to vfs.Keys, newName string) error {
	// This comes first, or mv would copy over its target before it is refused.
	if err := k.Topic().Keys().CheckDelete(); err != nil {
		return err
	}
	if to.Topic() != k.Topic() {
		return syscall.EXDEV // which makes mv copy and remove
	}
	key, err := parseKeyName(name)
	newKey, newErr := parseKeyName(newName)
	if err := errors.Join(err, newErr); err != nil || key == newKey {
		return err
	}
	open := k.drafts.of(k.Topic(), key)
	for _, d := range open {
		if err := d.Sync(ctx); err != nil {
			return err
		}
	}
	if err := k.Topic().Keys().Rename(ctx, key, newKey); err != nil {
		return err
	}
	for _, d := range k.drafts.of(k.Topic(), newKey) {
		d.rename("")
	}
	for _, d := range open {
		d.rename(newKey)
	}
	return nil
}

type watcher struct {
	arrivals *node.Watcher
	changes  *keys.Changes // nil where the keys cannot be named
}

func (k *folder) Watch(ctx context.Context, wake chan<- struct{}) vfs.KeysWatcher {
	w := &watcher{arrivals: k.WatchPartitions(wake)}
	// A mere ls -l of the topic starts a watch, and must not lead to downloads.
	if !k.Env.Traits.CostlySizes {
		w.changes, _ = keys.Follow(ctx, k.Topic().Keys()) // without it, Next reports false
	}
	return w
}

func (w *watcher) Next(ctx context.Context) (changes []vfs.Change, named bool) {
	w.arrivals.Extend()
	if w.changes == nil {
		return nil, false
	}
	changed, named := w.changes.Next(ctx)
	for _, change := range changed {
		if name := node.EscapeName(change.Key); len(name) <= node.MaxNameBytes {
			changes = append(changes, vfs.Change{Name: name, Created: change.Created, Deleted: change.Deleted})
		}
	}
	return changes, named
}

func (w *watcher) Stop() {
	w.arrivals.Stop()
	if w.changes != nil {
		w.changes.Close()
	}
}
