// Package disktest is a filesystem in memory that fails, fills up and crashes on
// demand. It keeps only the promises that disk.FS makes, so it exposes a missing sync.
package disktest

import (
	"archive/tar"
	"io"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/base/disk"
)

// FS implements disk.FS. Relative paths start at its root. It is safe for concurrent use.
type FS struct {
	hook atomic.Value // of a func(Op) error

	mu       sync.Mutex
	root     *node
	unsynced []change

	capacity, used int64
	openFiles      int
}

// node is a file, or a folder if it has entries.
type node struct {
	entries, syncedEntries map[string]*node
	locked                 bool

	data, syncedData []byte
	dirty            map[int]bool // the sectors that the next sync writes
	room             int64        // the bytes of capacity that the file holds
	holders          int          // its name, descriptors and mappings
	mappings         []*mapping
	modified         time.Time // of a file, zero unless it was set
}

func newDir() *node { return &node{entries: map[string]*node{}, syncedEntries: map[string]*node{}} }

func (n *node) isDir() bool { return n.entries != nil }

// place is a name in a folder.
type place struct {
	dir  *node
	name string
}

func (p place) node() *node { return p.dir.entries[p.name] }

// change is one atomic step on names: what each place now holds, or nil.
type change map[place]*node

// New returns an empty filesystem with no limit on its size.
func New() *FS { return &FS{root: newDir(), capacity: math.MaxInt64} }

// do runs one operation on a path, unless the hook fails it. The path must exist, unless the operation makes it.
func (f *FS) do(op Op, act func(place) error) error {
	if err := f.announce(op); err != nil {
		return op.failure(err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	at, err := f.find(op.Path)
	if err == nil && at.node() == nil && !op.is("create", "mkdir") {
		err = syscall.ENOENT
	}
	if err == nil {
		err = act(at)
	}
	if err == nil && op.is("create", "mkdir", "rename", "remove") { // a follower lists a folder again only if its mtime has moved
		at.dir.modified = time.Unix(max(at.dir.modified.Unix(), 0)+1, 0)
	}
	return op.failure(err)
}

func (f *FS) find(path string) (place, error) {
	at := place{dir: &node{entries: map[string]*node{"": f.root}}}
	for name := range strings.FieldsFuncSeq(filepath.Clean("/"+path), func(r rune) bool { return r == '/' }) {
		dir, err := at.folder()
		if err != nil {
			return at, err
		}
		if len(name) > syscall.NAME_MAX {
			return at, syscall.ENAMETOOLONG
		}
		at = place{dir, name}
	}
	return at, nil
}

func (p place) folder() (*node, error) {
	switch n := p.node(); {
	case n == nil:
		return nil, syscall.ENOENT
	case !n.isDir():
		return nil, syscall.ENOTDIR
	default:
		return n, nil
	}
}

func (f *FS) apply(c change) {
	for _, n := range c {
		if n != nil {
			n.holders++
		}
	}
	for at, n := range c {
		if old := at.node(); old != nil {
			f.release(old)
		}
		setEntry(at.dir.entries, at.name, n)
	}
	f.unsynced = append(f.unsynced, c)
}

func setEntry(entries map[string]*node, name string, n *node) {
	if n == nil {
		delete(entries, name)
	} else {
		entries[name] = n
	}
}

// Open implements disk.FS.
func (f *FS) Open(path string, mode disk.Mode) (disk.File, error) {
	op := Op{Name: "open", Path: path}
	if mode == disk.Create {
		op.Name = "create"
	}
	var opened disk.File
	err := f.do(op, func(at place) error {
		if at.node() == nil {
			f.apply(change{at: &node{dirty: map[int]bool{}}})
		}
		n := at.node()
		switch {
		case n.isDir():
			return syscall.EISDIR
		case mode == disk.Create:
			f.truncate(n, 0)
		}
		n.holders++
		f.openFiles++
		opened = &file{fs: f, node: n, path: path, writable: mode != disk.ReadOnly}
		return nil
	})
	return opened, err
}

// Stat implements disk.FS.
func (f *FS) Stat(path string) (found fs.FileInfo, err error) {
	err = f.do(Op{Name: "stat", Path: path}, func(at place) error {
		found = infoOf(at)
		return nil
	})
	return found, err
}

// SetModified implements disk.FS.
func (f *FS) SetModified(path string, modified time.Time) error {
	return f.do(Op{Name: "utimes", Path: path}, func(at place) error {
		at.node().modified = modified
		return nil
	})
}

// ReadDir implements disk.FS.
func (f *FS) ReadDir(path string) (list []fs.DirEntry, err error) {
	err = f.do(Op{Name: "readdir", Path: path}, func(at place) error {
		dir, err := at.folder()
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(dir.entries)) {
			list = append(list, fs.FileInfoToDirEntry(infoOf(place{dir, name})))
		}
		return nil
	})
	return list, err
}

// Mkdir implements disk.FS.
func (f *FS) Mkdir(path string) error {
	return f.do(Op{Name: "mkdir", Path: path}, func(at place) error {
		if at.node() != nil {
			return syscall.EEXIST
		}
		f.apply(change{at: newDir()})
		return nil
	})
}

// MakePrivate implements disk.FS. All here is private from the start.
func (f *FS) MakePrivate(path string) error {
	_, err := f.Stat(path)
	return err
}

// Rename implements disk.FS.
func (f *FS) Rename(from, to string) error {
	return f.do(Op{Name: "rename", Path: from}, func(source place) error {
		target, err := f.find(to)
		switch {
		case err != nil:
			return err
		case source == target:
			return nil
		case target.node() != nil && target.node().isDir():
			return syscall.EEXIST
		}
		f.apply(change{source: nil, target: source.node()})
		return nil
	})
}

// Remove implements disk.FS.
func (f *FS) Remove(path string) error {
	return f.do(Op{Name: "remove", Path: path}, func(at place) error {
		if len(at.node().entries) > 0 {
			return syscall.ENOTEMPTY
		}
		f.apply(change{at: nil})
		return nil
	})
}

// SyncDir implements disk.FS.
func (f *FS) SyncDir(path string) error {
	return f.do(Op{Name: "syncdir", Path: path}, func(at place) error {
		dir, err := at.folder()
		if err != nil {
			return err
		}
		f.unsynced = slices.DeleteFunc(f.unsynced, func(c change) bool {
			if !c.touches(func(p place) bool { return p.dir == dir }) {
				return false
			}
			for p, n := range c {
				setEntry(p.dir.syncedEntries, p.name, n)
			}
			return true
		})
		return nil
	})
}

func (c change) touches(match func(place) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c)), match)
}

// Lock implements disk.FS.
func (f *FS) Lock(path string) (held io.Closer, err error) {
	err = f.do(Op{Name: "lock", Path: path}, func(at place) error {
		n := at.node()
		if n.locked {
			return syscall.EWOULDBLOCK
		}
		n.locked, held = true, lock{f, n}
		return nil
	})
	return held, err
}

type lock struct {
	fs   *FS
	node *node
}

func (l lock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	l.node.locked = false
	return nil
}

// FreeBytes implements disk.FS.
func (f *FS) FreeBytes(path string) (free int64, err error) {
	err = f.do(Op{Name: "statfs", Path: path}, func(place) error {
		free = max(f.capacity-f.used, 0)
		return nil
	})
	return free, err
}

// infoOf borrows tar's header, which is the standard library's one way to make a FileInfo of plain values.
func infoOf(at place) fs.FileInfo {
	header := &tar.Header{Name: at.name, Typeflag: tar.TypeDir, Mode: 0o700, ModTime: at.node().modified}
	if n := at.node(); !n.isDir() {
		header = &tar.Header{Name: at.name, Size: int64(len(n.data)), Mode: 0o600, ModTime: n.modified}
	}
	return header.FileInfo()
}
