package tree

import (
	"context"
	"io/fs"
	"time"

	"topicfs/engine"
	"topicfs/internal/vfs/view"
)

// Node is a Folder or a File.
type Node interface {
	// Path is the path as typed, from the root.
	Path() string
	// Topic is nil outside the topics.
	Topic() *engine.Topic
	// Inode follows from the path and the topic's id, so a new topic of an old name differs.
	Inode() uint64
	// Access is the owner, group and permission bits, which are cut from the topic's unless they were set.
	Access() engine.Access
	Created() time.Time
	Flags() Flags
	// Sync makes durable whatever has been written to the partitions or the group meant.
	Sync(ctx context.Context) error

	base() *baseNode
}

// Flags says how a node differs from an ordinary file or folder.
type Flags struct {
	// Cacheable says that the kernel may cache the name: only removing this path changes what it means.
	Cacheable bool
	// Appends says that the file only takes writes, so that its writers share nothing.
	Appends bool
	// Sequential says that a file position would mislead.
	Sequential bool
	// OneValue says that all that is written makes one value, of which a part is no use.
	OneValue bool
	// Slow says that a write may take minutes, so that its caller must be able to give up.
	Slow bool
}

// Folder is a node that holds others.
type Folder interface {
	Node
	// Lookup fails with fault.NotFound. That has a remedy if the name is mistyped,
	// and none if it is merely absent.
	Lookup(ctx context.Context, name string) (Node, error)
	List(ctx context.Context) ([]Entry, error)
	// Modified follows the appends to the partitions meant, so that a program which removes old folders leaves those in use.
	Modified() time.Time
	Mkdir(ctx context.Context, name string, access engine.Access) error
	// Rmdir acts for a user, whom the log names.
	Rmdir(ctx context.Context, name string, user uint32) error
}

// Entry is a name in a listing.
type Entry struct {
	Name   string
	Folder bool
	// Inode is 0 where ChildInode gives it.
	Inode uint64
}

// File is a node that can be opened.
type File interface {
	Node
	// Load returns what the file holds now. That is previous, which may be nil, if
	// previous still has the same bytes at the same positions.
	Load(ctx context.Context, previous Content) (Content, error)
}

// Content is a file's bytes, which may grow but never shrink or shift.
// It is safe for concurrent use.
type Content interface {
	Stat(ctx context.Context) (Stat, error)
	Open(ctx context.Context, mode OpenMode) (Handle, error)
	// Close follows the end of every Handle.
	Close()
}

// Stat describes a Content.
type Stat struct {
	Size     int64
	Modified time.Time
	// Final says that neither will change.
	Final bool
}

// OpenMode is what an open asks for.
type OpenMode struct {
	Read, Write, Append, Truncate, NonBlocking bool
	// User is who opens the file, and so who is told of its refusals.
	User uint32
	// DeleteRefusal, unless nil, says why that user may not delete the topic through its ctl.
	DeleteRefusal error
}

// Handle is an open Content. Its Reader and its Writer each serve one goroutine at a time.
type Handle struct {
	Reader Reader
	Writer Writer // nil unless opened to write
	// Resized says that the size which Stat gave before the open does not hold.
	Resized bool
	// Hangup is nil unless a read may wait for records. It ends the file for that
	// read and all later ones, and may be called at any time.
	Hangup func()
	// Await is nil unless a read waits for records. Called before a Read of size bytes,
	// it does that Read's waiting, so that the caller needs no buffer meanwhile. If it
	// returns a short text or an error, that takes the Read's place.
	Await func(ctx context.Context, position int64, size int, sleeper Sleeper) ([]byte, error)
}

// Sleeper is told when a read has run out of records, and does nothing but wait.
type Sleeper interface {
	BeginWait()
	EndWait()
}

// Reader reads a Content. The end is a count of 0, not an error.
type Reader interface {
	// Read serves read(2). It may return less than is there.
	Read(ctx context.Context, p []byte, position int64) (int, error)
	// Fill serves mmap and sendfile, to which a short count means the end of the file.
	Fill(ctx context.Context, p []byte, position int64) (int, error)
	Close()
}

// Leaser is a Reader that may have the text of a read(2) ready, and so save a copy.
type Leaser interface {
	// Lease is called before each Read. Unless it returns nil, it takes that Read's place.
	Lease(position int64, size int) *view.Lease
}

// Writer is an ingest.Writer that is told the file position, which only a key heeds.
type Writer interface {
	WriteAt(ctx context.Context, p []byte, position int64) (int, error)
	Truncate(size int64) error
	Heard()
	Pending() bool
	Check(ctx context.Context) error
	Sync(ctx context.Context) error
	Finish(ctx context.Context) error
	Abandon() []byte
	Skip(p []byte, records int) int
	Lose(p []byte) []byte
}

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
	inKeys    bool
	path      string
	inode     uint64
	mask      fs.FileMode
	flags     Flags
}

func (b *baseNode) base() *baseNode      { return b }
func (b *baseNode) Path() string         { return b.path }
func (b *baseNode) Topic() *engine.Topic { return b.topic }
func (b *baseNode) Inode() uint64        { return b.inode }
func (b *baseNode) Flags() Flags         { return b.flags }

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
func (b *baseNode) child(name string, mask fs.FileMode, flags Flags) baseNode {
	c := *b
	c.path, c.inode, c.mask, c.flags = Join(b.path, name), ChildInode(b.inode, name), mask, flags
	return c
}

// partitions returns the numbers [first, end) of the partitions meant.
func (b *baseNode) partitions() (first, end int) {
	if b.partition == engine.AllPartitions {
		return 0, b.topic.Info().Partitions
	}
	return b.partition, b.partition + 1
}

// Join returns the path of a name in a folder.
func Join(folder, name string) string {
	if folder == "" || name == "" {
		return folder + name
	}
	return folder + "/" + name
}

// ChildInode returns the inode number of a name in a folder. It is an FNV-1a hash,
// kept within 53 bits for programs that hold it in a float.
func ChildInode(parent uint64, name string) uint64 {
	const prime = 1099511628211
	hash := (parent ^ '/') * prime
	for i := range len(name) {
		hash = (hash ^ uint64(name[i])) * prime
	}
	return (hash^hash>>32)&(1<<52-1) | 1<<52
}
