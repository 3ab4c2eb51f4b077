// Package vfs is the contract between the tree of paths and those who serve it, such as the FUSE mount.
//
// A path leads to a Folder or a File. Loading a File fixes its Content, whose
// bytes never shift, and opening that gives a Handle.
package vfs

import (
	"context"
	"io/fs"
	"time"

	"topicfs/engine"
)

// Node is a Folder or a File.
type Node interface {
	// Path is the path as typed, from the root.
	Path() string
	// Topic is nil outside the topics. In a folder that merges several, it is the first.
	Topic() *engine.Topic
	// Merged is nil unless the node merges several topics. No one mode can say who may read them all, so whoever serves it must check each.
	Merged() []*engine.Topic
	// Inode follows from the path and the topic's id, so a new topic of an old name differs.
	Inode() uint64
	// Access is the owner, group and permission bits, which follow the topic's unless they were set.
	Access() engine.Access
	// SetAccess is chown and chmod. current is what the node shows now.
	SetAccess(ctx context.Context, current engine.Access, change engine.Permissions) error
	// CheckAccess refuses what the node's mode has to let past the kernel.
	// allowed says whether the caller has a permission on a path in the node's topic.
	CheckAccess(want fs.FileMode, allowed func(path string, want fs.FileMode) bool) error
	Created() time.Time
	Flags() Flags
	// Sync makes durable whatever has been written to the partitions or the group that the node covers.
	Sync(ctx context.Context) error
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
	// Follows says that a read waits for new records.
	Follows bool
	// Remote says that the bytes may have to come from a cluster or a schema registry.
	// A takeover does not wait for those, so an open file is restored only when it is next used.
	Remote bool
}

// Folder is a node that holds others.
type Folder interface {
	Node
	// Lookup fails with fault.NotFound. That has a remedy if the name is mistyped,
	// and none if it is merely absent.
	Lookup(ctx context.Context, name string) (Node, error)
	List(ctx context.Context) ([]Entry, error)
	// Modified is the last append to a partition that the folder covers, so that a program
	// which removes old folders leaves those in use.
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

// What a user may want to do, as bits of a mode.
const (
	MayRead  fs.FileMode = 4
	MayWrite fs.FileMode = 2
)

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
