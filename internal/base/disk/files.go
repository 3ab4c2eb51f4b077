package disk

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
)

// TempSuffix ends the name of a file that WriteAtomic had not finished.
const TempSuffix = ".tmp"

// ReadFile returns a file's whole content.
func ReadFile(fsys FS, path string) (content []byte, err error) {
	file, err := fsys.Open(path, ReadOnly)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	content = make([]byte, size)
	n, err := file.ReadAt(content, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return content[:n], nil
}

// ErrReplacedUnsynced says that a file has its new content, which a crash may undo.
var ErrReplacedUnsynced = errors.New("the file was replaced, but its folder was not synced")

// WriteAtomic durably replaces a file: a crash leaves the old content or the new.
// After any error but ErrReplacedUnsynced, the old content stands. Callers
// serialise the writes of one path.
func WriteAtomic(fsys FS, path string, content []byte) error {
	dir, name := filepath.Split(path)
	if len(name)+len(TempSuffix) > syscall.NAME_MAX {
		name = fmt.Sprintf("%s%08x", name[:syscall.NAME_MAX/2], crc32.ChecksumIEEE([]byte(name)))
	}
	temp := filepath.Join(dir, name+TempSuffix)
	err := writeSynced(fsys, temp, content)
	if err == nil {
		err = fsys.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(err, RemoveIfPresent(fsys, temp))
	}
	if err := fsys.SyncDir(filepath.Dir(path)); err != nil {
		return fmt.Errorf("%w: %w", ErrReplacedUnsynced, err)
	}
	return nil
}

func writeSynced(fsys FS, path string, content []byte) error {
	file, err := fsys.Open(path, Create)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(content, 0); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// RemoveIfPresent unlinks a file that may be missing.
func RemoveIfPresent(fsys FS, path string) error {
	if err := fsys.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// EnsureDir makes a folder that may exist. Its parent must.
func EnsureDir(fsys FS, path string) error {
	if err := fsys.Mkdir(path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// EnsureDirs is EnsureDir that also makes the missing parents.
func EnsureDirs(fsys FS, path string) error {
	err := EnsureDir(fsys, path)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		if err = EnsureDirs(fsys, parent); err == nil {
			err = EnsureDir(fsys, path)
		}
	}
	return err
}

// RemoveTree removes a folder and all that is in it. It follows no links.
func RemoveTree(fsys FS, path string) error {
	entries, err := fsys.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		remove := RemoveIfPresent
		if entry.IsDir() {
			remove = RemoveTree
		}
		if err := remove(fsys, filepath.Join(path, entry.Name())); err != nil {
			return err
		}
	}
	return RemoveIfPresent(fsys, path)
}

// IsFull reports whether err means that the disk or the user's quota has no room.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
