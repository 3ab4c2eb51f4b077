package tree

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
)

type keyFile struct {
	baseNode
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
func (f *keyFile) Load(ctx context.Context, _ vfs.Content) (vfs.Content, error) {
	value, modified, _, err := f.get(ctx)
	if err != nil {
		return nil, err
	}
	return &keyContent{file: f, stat: vfs.Stat{Size: int64(len(value)), Modified: modified}}, nil
}

// keyContent holds no value until it is opened, so that listing keys costs no memory.
type keyContent struct {
	file *keyFile

	mu    sync.Mutex
	stat  vfs.Stat
	owner *draft // the first that is open; stat follows it alone
}

// describe makes stat show d's size, unless another draft is the owner. Its caller holds
// d.mu, or has not yet shared d. A zero time leaves the old one.
func (c *keyContent) describe(d *draft, modified time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owner != nil && c.owner != d {
		return
	}
	c.owner, c.stat.Size = d, int64(len(d.value))
	if !modified.IsZero() {
		c.stat.Modified = modified
	}
}

func (c *keyContent) disown(d *draft) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owner == d {
		c.owner = nil
	}
}

func (c *keyContent) currentOwner() *draft {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.owner
}

// ownersValue returns a copy of the owner's value, whose size stat shows, if there is an owner.
func (c *keyContent) ownersValue() (value []byte, open bool) {
	owner := c.currentOwner()
	if owner == nil {
		return nil, false
	}
	owner.mu.Lock()
	defer owner.mu.Unlock()
	return slices.Clone(owner.value), c.currentOwner() == owner
}

func (c *keyContent) Stat(context.Context) (vfs.Stat, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stat, nil
}

func (c *keyContent) Open(ctx context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	value, modified, stored, err := c.file.get(ctx)
	if err != nil {
		return vfs.Handle{}, err
	}
	// Creating a file makes it, even if it is opened only to read.
	writes := mode.Write || c.file.creating && !stored
	if writes {
		if err := c.file.tree.checkWritable(); err != nil {
			return vfs.Handle{}, err
		}
	}
	d := &draft{content: c, key: c.file.key, appends: mode.Append, kept: len(value), account: c.account(mode.User, writes)}
	if writes {
		d.changed, d.yields, d.opened = !stored, !stored, versionOf(value, modified.UnixMilli())
	} else if shared, open := c.ownersValue(); open {
		value = shared // it is opened again through /dev/fd, and there is one size for both
	}
	if writes && mode.Truncate {
		value, d.kept, d.changed = nil, -1, true
	}
	stat, err := c.Stat(ctx)
	if err == nil {
		err = d.account.Take(len(value))
	}
	if err != nil {
		return vfs.Handle{}, err
	}
	d.value = value
	c.describe(d, modified)
	if !writes {
		return vfs.Handle{Reader: d, Resized: stat.Size != int64(len(value))}, nil
	}
	d.writer = c.file.topic.Keys().NewWriter(mode.Journal)
	if d.changed {
		if err := d.holdRoom(); err != nil {
			d.Close()
			return vfs.Handle{}, err
		}
	}
	c.file.tree.drafts.add(d)
	return vfs.Handle{Reader: d, Writer: d}, nil
}

func (c *keyContent) account(user uint32, writes bool) budget.Account {
	if writes {
		return c.file.tree.writersAccount(user)
	}
	return c.file.tree.ReadersAccount(user)
}

func (c *keyContent) Close() {}
