package spool

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"topicfs/internal/base/disk"
)

const homePrefix = "topicfs-spool-"

// home is a cache's private folder. Its lock tells other runs that it is in use.
type home struct {
	parent string
	dir    string
	lock   io.Closer
}

// ParentDir returns the folder that was given for caches, or else the user's.
func ParentDir(given string) string {
	if given != "" {
		return given
	}
	if cache, err := os.UserCacheDir(); err == nil {
		return filepath.Join(cache, "topicfs")
	}
	return os.TempDir()
}

// sweep removes the homes whose owners are dead.
func (h *home) sweep() (err error) {
	entries, _ := os.ReadDir(h.parent) // what cannot be listed has nothing to sweep
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), homePrefix) {
			continue
		}
		dir := filepath.Join(h.parent, entry.Name())
		if lock, lockErr := (disk.OS{}).Lock(dir); lockErr == nil {
			err = errors.Join(err, os.RemoveAll(dir), lock.Close())
		}
	}
	return err
}

// newFolder makes a folder for one spool.
func (h *home) newFolder() (string, error) {
	// People and their tools empty cache folders, so the home may have gone.
	if _, err := os.Stat(h.dir); err != nil {
		if err := errors.Join(h.remove(), h.create()); err != nil {
			return "", err
		}
	}
	return os.MkdirTemp(h.dir, "")
}

func (h *home) create() (err error) {
	if err := os.MkdirAll(h.parent, 0o700); err != nil {
		return err
	}
	// Another run's sweep may get to the folder before it is locked.
	for range 3 {
		if h.dir, err = os.MkdirTemp(h.parent, homePrefix); err != nil {
			return err
		}
		if h.lock, err = (disk.OS{}).Lock(h.dir); err != nil {
			continue
		}
		if _, err = os.Stat(h.dir); err == nil {
			return nil
		}
		err = errors.Join(err, h.remove())
	}
	return err
}

func (h *home) remove() error {
	if h.lock == nil {
		return nil
	}
	err := errors.Join(os.RemoveAll(h.dir), h.lock.Close())
	h.dir, h.lock = "", nil
	return err
}

// unsynced is the real disk without its flushes: no spool outlives its process.
type unsynced struct{ disk.OS }

func (u unsynced) Open(path string, mode disk.Mode) (disk.File, error) {
	file, err := u.OS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{file}, nil
}

func (unsynced) SyncDir(string) error { return nil }

type unsyncedFile struct{ disk.File }

func (unsyncedFile) Sync() error { return nil }
