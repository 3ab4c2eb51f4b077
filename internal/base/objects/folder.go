package objects

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// folder is a Store at a path, with a file for each object.
type folder string

// A file is written under a name that starts with unfinishedPrefix. One that has not grown for abandonedAfter is left from a crash.
const (
	unfinishedPrefix = ".unfinished-"
	abandonedAfter   = time.Hour
)

func (f folder) path(key string) string { return filepath.Join(string(f), key) }

func (f folder) Skew() time.Duration { return 0 }

func (f folder) Create(ctx context.Context, key string, body *io.SectionReader) error {
	err := f.create(ctx, key, body)
	if disk.IsFull(err) {
		return errFull("the disk that holds " + string(f) + " is full")
	}
	return err
}

func (f folder) create(ctx context.Context, key string, body *io.SectionReader) error {

	dir := filepath.Dir(f.path(key))
	if err := f.makeFolder(dir); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, unfinishedPrefix)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }() // a listing removes what is left
	if _, err = io.Copy(file, &cancellable{ctx, body}); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	// NFS has only the link, and FAT only the rename.
	if err = unix.Renameat2(unix.AT_FDCWD, file.Name(), unix.AT_FDCWD, f.path(key), unix.RENAME_NOREPLACE); errors.Is(err, unix.EINVAL) {
		err = unix.Link(file.Name(), f.path(key))
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return &fs.PathError{Op: "rename", Path: f.path(key), Err: err}
	}
	// The folder is synced even for an object that exists, since that may be from a try whose sync has failed.
	if syncErr := (disk.OS{}).SyncDir(dir); syncErr != nil || err == nil {
		return syncErr
	}
	return fault.Exists.Errorf("%s exists", f.path(key))
}

// makeFolder makes no subfolder in a root that is missing or empty. Its disk is then most likely not mounted.
func (f folder) makeFolder(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if parent == string(f) {
		if entries, _ := os.ReadDir(parent); len(entries) == 0 {
			return fault.Invalid.Errorf("%s is missing or empty", f).Remedy("see whether its disk is mounted")
		}
	} else if err := f.makeFolder(parent); err != nil {
		return err
	}
	if err := disk.EnsureDir(disk.OS{}, dir); err != nil {
		return err
	}
	return disk.OS{}.SyncDir(parent)
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c *cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

func (f folder) Get(_ context.Context, key string, position, size int64) (io.ReadCloser, error) {
	file, err := os.Open(f.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.NotFound.Errorf("%s is missing", f.path(key))
	} else if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, position, size), file}, nil
}

func (f folder) List(ctx context.Context, below string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		err := fs.WalkDir(os.DirFS(string(f)), filepath.Clean(below), func(key string, entry fs.DirEntry, err error) error {
			var info fs.FileInfo
			if err == nil {
				info, err = entry.Info()
			}
			switch {
			case errors.Is(err, fs.ErrNotExist):
			case err != nil:
				return err
			case key == "lost+found":
				return fs.SkipDir
			case info.IsDir():
			case strings.HasPrefix(info.Name(), unfinishedPrefix):
				if time.Since(info.ModTime()) > abandonedAfter {
					_ = os.Remove(f.path(key)) // one who may only read leaves it to the writer
				}
			case !yield(Object{key, info.Size()}, nil):
				return fs.SkipAll
			}
			return ctx.Err()
		})
		if err != nil {
			yield(Object{}, &fs.PathError{Op: "list", Path: string(f), Err: err})
		}
	}
}

func (f folder) Delete(_ context.Context, key string) error {
	return disk.RemoveIfPresent(disk.OS{}, f.path(key))
}
