package keydir

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
	"topicfs/internal/keys"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
)

type keyFile struct {
	base
	key      string
	creating bool
}

// get returns the stored value. A key that is being made has an empty one, and is not stored.
func (f *keyFile) get(ctx context.Context) (value []byte, modified time.Time, stored bool, err error) {
	value, millis, err := f.Topic().Keys().Get(ctx, f.key)
	if errors.Is(err, fault.NotFound) {
		if f.creating || len(f.drafts.of(f.Topic(), f.key)) > 0 {
			return nil, f.Env.Now(), false, nil
		}
		err = node.ErrAbsent()
	}
	return value, time.UnixMilli(millis), true, err
}

// Restore leaves the value to each descriptor, and so works for a key that has been removed.
func (f *keyFile) Restore(context.Context, *savestate.Record) (vfs.Content, error) {
	return &keyContent{file: f}, nil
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
	file  *keyFile
	owner atomic.Pointer[draft] // the first that is open; stat follows it alone

	mu   sync.Mutex
	stat vfs.Stat
}

// describe makes stat show d's size, unless another draft is the owner. Its caller holds
// d.mu, or has not yet shared d. A zero time leaves the old one.
func (c *keyContent) describe(d *draft, modified time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owner.CompareAndSwap(nil, d)
	if c.owner.Load() != d {
		return
	}
	c.stat.Size = int64(len(d.value))
	if !modified.IsZero() {
		c.stat.Modified = modified
	}
}

// ownersValue returns a copy of the owner's value, whose size stat shows, if there is an owner.
func (c *keyContent) ownersValue() (value []byte, open bool) {
	owner := c.owner.Load()
	if owner == nil {
		return nil, false
	}
	owner.mu.Lock()
	defer owner.mu.Unlock()
	return slices.Clone(owner.value), c.owner.Load() == owner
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
		if err := c.file.Env.CheckWritable(); err != nil {
			return vfs.Handle{}, err
		}
	}
	d := &draft{content: c, key: c.file.key, appends: mode.Append, kept: len(value), account: c.account(mode.User, writes)}
	if writes {
		d.changed, d.yields, d.opened = !stored, !stored, versionOf(value, modified.UnixMilli())
	} else if shared, open := c.ownersValue(); open {
		value = shared // a second open through /dev/fd shares the node, and so must agree with its size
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
	d.writer = keys.NewWriter(c.file.Topic().Keys(), mode.Journal)
	if d.changed {
		if err := d.holdRoom(); err != nil {
			d.Close()
			return vfs.Handle{}, err
		}
	}
	c.file.drafts.add(d)
	return vfs.Handle{Reader: d, Writer: d}, nil
}

func (c *keyContent) account(user uint32, writes bool) budget.Account {
	if writes {
		return c.file.Env.WritersAccount(user)
	}
	return c.file.Env.ReadersAccount(user)
}

func (c *keyContent) Close() {}

// savedDraft is a draft in the takeover state. The record's data is its value.
type savedDraft struct {
	*draft
	writes   bool
	modified int64 // in Unix nanoseconds
}

func (s *savedDraft) fields(c savestate.Codec) {
	c.Bool(&s.writes)
	c.Text(&s.key)
	savestate.Int(c, &s.kept)
	c.Bool(&s.changed)
	c.Bool(&s.written)
	c.Bool(&s.yields)
	savestate.Int(c, &s.opened.millis)
	savestate.Int(c, &s.opened.hash)
	c.Error(&s.err)
	savestate.Int(c, &s.modified)
}

func (d *draft) Save(record *savestate.Record, fields *savestate.Encoder) {
	d.mu.Lock()
	defer d.mu.Unlock()
	stat, _ := d.content.Stat(context.Background()) // it is in memory
	saved := savedDraft{d, d.writer != nil, stat.Modified.UnixNano()}
	saved.fields(fields.Codec())
	record.Extend(0, d.saved, d.value)
	d.saved = len(d.value)
}

func (c *keyContent) Reopen(_ context.Context, handle vfs.SavedHandle) (vfs.Handle, error) {
	d := &draft{content: c, appends: handle.Mode.Append, value: handle.Data}
	saved := savedDraft{draft: d}
	saved.fields(handle.Fields.Codec())
	d.account = c.account(handle.Mode.User, saved.writes)
	d.account.Force(len(d.value)) // it was allowed once, perhaps before others took their shares
	c.describe(d, time.Unix(0, saved.modified))
	if !saved.writes {
		return vfs.Handle{Reader: d}, nil
	}
	d.writer = keys.NewWriter(c.file.Topic().Keys(), handle.Mode.Journal)
	if d.changed && d.err == nil {
		_ = d.holdRoom() // it had the room once, and may yet find some at its close
	}
	c.file.drafts.add(d)
	return vfs.Handle{Reader: d, Writer: d}, nil
}
