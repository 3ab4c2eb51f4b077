package main

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// settle writes out dirty pages, so that nobody pays for the contender before.
func (l *lab) settle() error {
	dir, err := os.Open(l.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// primeMemory fills the page cache with a file somewhat over size bytes, and deletes it. A virtual
// machine may hand memory that has been free for a second or two back to its host, and whoever uses it
// next, a plain file included, then writes ten times slower. This way nobody does.
func (l *lab) primeMemory(size int) error {
	file, err := os.Create(filepath.Join(l.dir, "primer"))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	block := make([]byte, mib)
	for written := 0; written < size*3/2; written += mib {
		if _, err := file.Write(block); err != nil {
			return err
		}
	}
	return nil
}

// evict drops a file, or all in a folder, from the page cache. Only clean pages can go.
func (l *lab) evict(root string) error {
	if err := l.settle(); err != nil {
		return err
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	})
}
