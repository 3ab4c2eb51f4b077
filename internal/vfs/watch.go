package vfs

import "context"

// Each Watch here returns a watcher that sends on wake, without blocking, when records or
// partitions arrive, or records are cleaned. A watcher serves one goroutine.

// Growing is a File whose growth can be watched: a log, or the newest file in parts/.
type Growing interface {
	File
	Watch(wake chan<- struct{}) Watcher
	// Closed reports whether the file has stopped growing for good.
	Closed() bool
}

// Watcher watches a Growing file.
type Watcher interface {
	// Extend also watches the partitions that have been added. Call it after each wake.
	Extend()
	Stop()
}

// Keys is the folder of a compacted topic's latest values, and the only one in
// which files can be made, renamed and removed.
type Keys interface {
	Folder
	// Exists reports whether the topic still has the folder.
	Exists() bool
	// ListAfter returns some of the names that follow one in List, and none at the end. "" starts a pass.
	ListAfter(ctx context.Context, name string, limit int) ([]Entry, error)
	// Create returns a key's file whether or not it has a value. It gets one when it has been opened for writing and closed.
	Create(name string) (File, error)
	Remove(ctx context.Context, name string) error
	Rename(ctx context.Context, name string, to Keys, newName string) error
	Watch(ctx context.Context, wake chan<- struct{}) KeysWatcher
}

// KeysWatcher watches Keys for the changes that come by appends.
type KeysWatcher interface {
	// Next returns the changes since its last call, or false if it cannot name them. Call it after each wake.
	Next(ctx context.Context) (changes []Change, named bool)
	Stop()
}

// Parts is the folder that shows a partition as rotated text files.
type Parts interface {
	Folder
	// Deleted returns an empty file that stands for a part which has gone, so that removing it can raise an inotify event.
	Deleted(name string) File
	Watch(ctx context.Context, wake chan<- struct{}) PartsWatcher
}

// PartsWatcher watches Parts for files that come and go.
type PartsWatcher interface {
	// Newest returns the name of the part that was growing at the last look, if there was one.
	Newest() (name string, ok bool)
	// Next returns the parts that have come or gone since its last call. One that has a new inode has come.
	Next(ctx context.Context) []Change
	Stop()
}

// Change is what has happened to a file in keys/ or parts/, other than through the mount.
type Change struct {
	Name             string
	Created, Deleted bool
}
