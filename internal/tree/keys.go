package tree

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"topicfs/internal/fault"
)

// Keys is the folder of a compacted topic's latest values, and the only one in
// which files can be made, renamed and removed.
type Keys struct{ fixedFolder }

func (k *Keys) List(ctx context.Context) ([]Entry, error) {
	keys, err := k.topic.Keys().List(ctx)
	entries := make([]Entry, 0, len(keys))
	for _, key := range keys {
		if name := keyName(key); len(name) <= longestName {
			entries = append(entries, Entry{Name: name})
		}
	}
	return entries, err
}

// Lookup leaves it to Load to find whether the key has a value.
func (k *Keys) Lookup(_ context.Context, name string) (Node, error) {
	file, err := k.file(name)
	if err != nil {
		return nil, errAbsent()
	}
	return file, nil
}

// Create returns a key's file whether or not it has a value. It gets one when it has
// been opened for writing and closed.
func (k *Keys) Create(name string) (File, error) {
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
	return &keyFile{site: k.child(name, readWriteMask, Habits{OneValue: true}), key: key}, err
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
	return nil
}

// Rename writes the target, and only then deletes the source.
func (k *Keys) Rename(ctx context.Context, name string, to *Keys, newName string) error {
	if to.topic != k.topic {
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
	keys := k.topic.Keys()
	value, _, err := keys.Get(ctx, key)
	if err != nil {
		return err
	}
	if err := keys.Put(ctx, newKey, value); err != nil {
		return err
	}
	for _, d := range k.tree.drafts.of(k.topic, newKey) {
		d.rename("")
	}
	for _, d := range open {
		d.rename(newKey)
	}
	return keys.Delete(context.WithoutCancel(ctx), key)
}

type keyFile struct {
	site
	key      string
	creating bool
}

// get returns the stored value. A key that is being made has an empty one, and is not stored.
func (f *keyFile) get(ctx context.Context) (value []byte, modified time.Time, stored bool, err error) {
	value, millis, err := f.topic.Keys().Get(ctx, f.key)
	if errors.Is(err, fault.NotFound) {
		if f.creating || len(f.tree.drafts.of(f.topic, f.key)) > 0 {
			return nil, f.tree.opts.Now(), false, nil
		}
		err = errAbsent()
	}
	return value, time.UnixMilli(millis), true, err
}

// Load never keeps the previous content, whose size may follow a writer's draft.
func (f *keyFile) Load(ctx context.Context, _ Content) (Content, error) {
	value, modified, _, err := f.get(ctx)
	if err != nil {
		return nil, err
	}
	return &keyContent{file: f, stat: Stat{Size: int64(len(value)), Modified: modified}}, nil
}

// keyContent holds no value until it is opened, so that listing keys costs no memory.
type keyContent struct {
	file *keyFile

	mu   sync.Mutex
	stat Stat
}

func (c *keyContent) resize(size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stat.Size = int64(size)
}

func (c *keyContent) Stat(context.Context) (Stat, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stat, nil
}

func (c *keyContent) Open(ctx context.Context, mode OpenMode) (Handle, error) {
	value, _, stored, err := c.file.get(ctx)
	if err != nil {
		return Handle{}, err
	}
	// Creating a file makes it, even if it is opened only to read.
	writes := mode.Write || c.file.creating && !stored
	if writes {
		if err := c.file.tree.checkWritable(); err != nil {
			return Handle{}, err
		}
	}
	d := &draft{content: c, key: c.file.key, appends: mode.Append, kept: len(value), changed: writes && !stored}
	if writes && mode.Truncate {
		value, d.kept, d.changed = nil, -1, true
	}
	if err := c.file.tree.budget.Take(len(value)); err != nil {
		return Handle{}, err
	}
	d.value = value
	if !writes {
		stat, err := c.Stat(ctx)
		return Handle{Reader: d, Resized: stat.Size != int64(len(value))}, err
	}
	c.resize(len(value))
	c.file.tree.drafts.add(d)
	return Handle{Reader: d, Writer: d}, nil
}

func (c *keyContent) Close() {}
