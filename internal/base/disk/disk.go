// Package disk is the one seam through which stored data is read and written,
// so that tests can fail any operation, tear writes and drop unsynced names.
package disk

import (
	"io"
	"io/fs"
	"os"
	"time"
)

// Mode says how a file is opened.
type Mode int

// The modes. Only Create makes a file, and it empties one that exists.
const (
	ReadOnly  = Mode(os.O_RDONLY)
	ReadWrite = Mode(os.O_RDWR)
	Create    = Mode(os.O_RDWR | os.O_CREATE | os.O_TRUNC)
)

// FS is a filesystem. Errors wrap a syscall.Errno and name the path. A change to
// a folder's names is durable only after SyncDir. What it makes, only the owner can read.
type FS interface {
	Open(path string, mode Mode) (File, error)
	Stat(path string) (fs.FileInfo, error)
	// ReadDir lists a folder, sorted by name.
	ReadDir(path string) ([]fs.DirEntry, error)
	Mkdir(path string) error
	// MakePrivate leaves a folder to its owner alone.
	MakePrivate(path string) error
	// SetModified durably sets a file's mtime.
	SetModified(path string, at time.Time) error
	Rename(from, to string) error
	// Remove unlinks a file or an empty folder.
	Remove(path string) error
	SyncDir(path string) error
	// Lock takes the advisory lock of a folder or a file, or fails with EWOULDBLOCK.
	Lock(path string) (io.Closer, error)
	// FreeBytes returns the room left on the filesystem that holds path.
	FreeBytes(path string) (int64, error)
}

// File is an open file. Its content and size are durable only after Sync.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	Sync() error
	// Allocate reserves blocks without changing the file's size. It fails with
	// EOPNOTSUPP on a filesystem that holds no room that way.
	Allocate(offset, length int64) error
	// Map maps the first size bytes, read-only. The mapping outlives Close.
	Map(size int) (Mapping, error)
	// MapWritable maps size bytes, which the file need not have yet. Those who read the file see each store at once.
	MapWritable(size int) (Mapping, error)
}

// Mapping is part of a file in memory.
type Mapping interface {
	Bytes() []byte
	io.Closer
}
