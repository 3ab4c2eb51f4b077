// Package node has what all folders and files of the tree share: their Base, and the simple kinds of file.
package node

import (
	"cmp"
	"context"
	"io/fs"
	"slices"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/vfs"
)

// The permission bits that each kind of node takes from its topic.
const (
	FolderMask    fs.FileMode = 0o777
	ViewsMask     fs.FileMode = 0o555
	ReadMask      fs.FileMode = 0o444
	ReadWriteMask fs.FileMode = 0o666
)

// Base is embedded in every node, and implements vfs.Node. With Lookup and List it is a
// vfs.Folder in which no folder can be made or removed.
type Base struct {
	Env       *Env
	Partition int    // or engine.AllPartitions
	Group     string // or ""
	Mask      fs.FileMode

	topic  *engine.Topic
	topics []*engine.Topic // topic, and any that are merged with it
	path   string
	inode  uint64
	flags  vfs.Flags
	// permissionsPath is the path in the topic whose owner and mode govern the node, or "" for the topic's.
	permissionsPath string
	// ownsPermissions says that chown and chmod on this very node change those.
	ownsPermissions bool
}

// Root returns the Base of the folder that holds the topics.
func Root(env *Env) Base {
	return Base{Env: env, Partition: engine.AllPartitions, inode: 1, Mask: FolderMask}
}

// Child returns the Base of a name in this folder.
func (b *Base) Child(name string, mask fs.FileMode, flags vfs.Flags) Base {
	c := *b
	c.path, c.inode = vfs.Join(b.path, name), vfs.ChildInode(b.inode, name)
	c.Mask, c.flags, c.ownsPermissions = mask, flags, false
	return c
}

// SetTopics makes the node a topic's folder, or one that merges several.
func (b *Base) SetTopics(topics ...*engine.Topic) {
	b.topic, b.topics = topics[0], topics
	for _, topic := range topics {
		id := topic.Info().ID
		b.SetVersion(string(id[:]))
	}
}

// Topics returns the node's topic, or all that it merges.
func (b *Base) Topics() []*engine.Topic { return b.topics }

func (b *Base) Merged() []*engine.Topic {
	if len(b.topics) > 1 {
		return b.topics
	}
	return nil
}

// SetVersion gives the node an inode that differs from those of other things that have had its path.
func (b *Base) SetVersion(version string) { b.inode = vfs.ChildInode(b.inode, version) }

func (b *Base) Path() string         { return b.path }
func (b *Base) Topic() *engine.Topic { return b.topic }
func (b *Base) Inode() uint64        { return b.inode }
func (b *Base) Flags() vfs.Flags     { return b.flags }

func (b *Base) Created() time.Time {
	if b.topic != nil {
		if created := b.topic.Info().Created; !created.IsZero() {
			return created
		}
	}
	return b.Env.started
}

// Modified is called after each write in the topic, commits too, so for a whole topic it must not visit every partition.
func (b *Base) Modified() time.Time {
	modified := b.Created()
	for _, topic := range b.topics {
		var appended time.Time
		if b.Partition == engine.AllPartitions {
			appended = topic.LastAppend()
		} else {
			appended = b.Reader().LastAppend()
		}
		if appended.After(modified) {
			modified = appended
		}
	}
	return modified
}

func (b *Base) Sync(ctx context.Context) (err error) {
	switch {
	case b.Env.Traits.ReadOnly, b.topic == nil && b.Group == "":
		return nil
	case b.topic == nil:
		return b.syncGroupInAllTopics(ctx)
	case b.permissionsPath == "ctl" && b.topic.Info().Deleted:
		return nil // the deletion that was written there is durable
	case b.Group != "":
		return b.topic.SyncGroup(ctx, b.Group)
	}
	for _, topic := range b.topics {
		err = cmp.Or(err, topic.Sync(ctx, b.Partition))
	}
	return err
}

func (b *Base) syncGroupInAllTopics(ctx context.Context) error {
	commits, err := b.Env.Groups.Commits(ctx, []string{b.Group})
	for _, c := range slices.CompactFunc(commits, func(a, b source.Commit) bool { return a.Topic == b.Topic }) {
		topic, syncErr := b.Env.Engine.Topic(ctx, c.Topic)
		if syncErr == nil {
			syncErr = topic.SyncGroup(ctx, b.Group)
		}
		err = cmp.Or(err, syncErr)
	}
	return err
}

// Reader returns the partition that the node lies in.
func (b *Base) Reader() source.Reader { return b.topic.Reader(b.Partition) }

// Partitions returns the numbers [first, end) of the partitions that the node covers in one of its topics.
func (b *Base) Partitions(topic *engine.Topic) (first, end int) {
	if b.Partition == engine.AllPartitions {
		return 0, topic.Info().Partitions
	}
	return b.Partition, b.Partition + 1
}

func (b *Base) CheckAlive() error {
	for _, topic := range b.topics {
		if info := topic.Info(); info.Deleted {
			return fault.TopicDeleted(info.Name)
		}
	}
	return nil
}

func (b *Base) PartitionPath(number int) string { return source.PathOf(b.topic.Info().Name, number) }

func (b *Base) Mkdir(context.Context, string, engine.Access) error { return ErrFixed("made") }
func (b *Base) Rmdir(context.Context, string, uint32) error        { return ErrFixed("removed") }

// ErrFixed is for a folder that cannot be "made" or "removed".
func ErrFixed(done string) error {
	return fault.NotPermitted.Errorf("this folder cannot be %s", done).
		Remedy("mkdir makes topics, partitions and groups; rmdir removes groups and empty topics")
}

// ErrAbsent is for a name that is simply not there.
func ErrAbsent() error { return fault.NotFound.Errorf("no such file or directory") }

func Files(names ...string) []vfs.Entry   { return entriesOf(names, false) }
func Folders(names ...string) []vfs.Entry { return entriesOf(names, true) }

func entriesOf(names []string, folder bool) []vfs.Entry {
	entries := make([]vfs.Entry, len(names))
	for i, name := range names {
		entries[i] = vfs.Entry{Name: name, Folder: folder}
	}
	return entries
}

func (b *Base) ErrNotWritable() error {
	if err := b.Env.CheckWritable(); err != nil {
		return err
	}
	return fault.Denied.Errorf("this file can only be read").Remedy("records are added through append, and never changed")
}

// ErrNotSaved is for an open file whose bytes a new server cannot give again.
func ErrNotSaved() error {
	return fault.Stale.Errorf("the file was replaced, and the server that still had it was too").Remedy("open the file again")
}

// OwnPermissions lets the node have an owner and a mode of its own, which are kept under a path in its topic.
// They also govern its children.
func (b *Base) OwnPermissions(path string) { b.permissionsPath, b.ownsPermissions = path, true }

func (b *Base) Access() engine.Access {
	access := b.Env.Owner
	if b.topic != nil {
		access = b.topic.AccessOf(b.permissionsPath)
	}
	if merged := b.Merged(); slices.ContainsFunc(merged, func(t *engine.Topic) bool { return t.Info().Access != access }) {
		access = b.Env.Owner // which lets everybody past the kernel
	}
	access.Mode &= b.Mask
	return access
}

// CheckAccess leaves it all to the kernel.
func (b *Base) CheckAccess(fs.FileMode, func(string, fs.FileMode) bool) error { return nil }

// SetAccess works on a topic, and on a node that has permissions of its own.
// Any other node accepts what is so already, as sed -i and cp -p ask for.
func (b *Base) SetAccess(ctx context.Context, current engine.Access, change engine.Permissions) error {
	wanted := change.Over(current)
	if wanted.Mode != current.Mode && wanted.Mode != wanted.Mode.Perm() {
		return fault.NotPermitted.Errorf("the set-id and sticky bits are not kept").Remedy("give a mode up to 777")
	}
	// A data folder stores even a change to what is so already, so that it outlasts a later change of the topic's.
	if b.ownsPermissions && (wanted != current || !b.Env.Traits.Remote) {
		if change.Mode != nil {
			change.Mode = new(wanted.Mode & b.Mask)
		}
		return b.topic.SetPermissions(ctx, b.permissionsPath, change)
	}
	if wanted == current {
		return nil
	}
	if b.topic != nil && b.path == b.topic.Info().Name {
		return b.topic.SetAccess(ctx, wanted)
	}
	return fault.NotPermitted.Errorf("this has no owner or mode of its own").
		Remedy("use chown or chmod on the topic's folder, on its append, config or ctl, or on a group's folder")
}
