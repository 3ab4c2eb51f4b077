package tree

import (
	"context"
	"io/fs"
	"time"

	"topicfs/engine"
	"topicfs/internal/vfs"
)

// The permission bits that each kind of node takes from its topic.
const (
	folderMask    fs.FileMode = 0o777
	readMask      fs.FileMode = 0o444
	readWriteMask fs.FileMode = 0o666
	privateMask   fs.FileMode = 0o400
)

const rootInode = 1

// baseNode is embedded in every node. It holds the path and topic, and implements Node.
type baseNode struct {
	tree      *Tree
	topic     *engine.Topic
	partition int    // or engine.AllPartitions
	group     string // or ""
	rights    string // "append", "config" or "ctl" for those files, or else ""
	isGroup   bool
	inKeys    bool
	path      string
	inode     uint64
	mask      fs.FileMode
	flags     vfs.Flags
}

func (b *baseNode) Path() string         { return b.path }
func (b *baseNode) Topic() *engine.Topic { return b.topic }
func (b *baseNode) Inode() uint64        { return b.inode }
func (b *baseNode) Flags() vfs.Flags     { return b.flags }

func (b *baseNode) Created() time.Time {
	if b.topic != nil {
		if created := b.topic.Info().Created; !created.IsZero() {
			return created
		}
	}
	return b.tree.started
}

func (b *baseNode) Modified() time.Time {
	latest := b.Created()
	if b.topic == nil {
		return latest
	}
	for number, end := b.partitions(); number < end; number++ {
		if partition, err := b.topic.Partition(number); err == nil {
			if at := partition.LastAppend(); at.After(latest) {
				latest = at
			}
		}
	}
	return latest
}

func (b *baseNode) Sync(ctx context.Context) error {
	switch {
	case b.topic == nil || b.tree.traits.ReadOnly:
		return nil
	case b.rights == ctlRights && b.topic.Info().Deleted:
		return nil // the deletion that was written there is durable
	case b.group != "":
		return b.topic.SyncGroup(ctx, b.group)
	}
	return b.topic.Sync(ctx, b.partition)
}

// child returns the baseNode of a name in this folder.
func (b *baseNode) child(name string, mask fs.FileMode, flags vfs.Flags) baseNode {
	c := *b
	c.isGroup = false
	c.path, c.inode, c.mask, c.flags = vfs.Join(b.path, name), vfs.ChildInode(b.inode, name), mask, flags
	return c
}

// partitions returns the numbers [first, end) of the partitions meant.
func (b *baseNode) partitions() (first, end int) {
	if b.partition == engine.AllPartitions {
		return 0, b.topic.Info().Partitions
	}
	return b.partition, b.partition + 1
}
