package local

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

// lockName is an empty file, which topicfs never removes.
const lockName = "topicfs.lock"

// lockFolder makes the caller a folder's one writer. It waits a moment for a holder that is dying.
func lockFolder(ctx context.Context, fsys disk.FS, dir string) (io.Closer, error) {
	const pause, tries = 20 * time.Millisecond, 25
	for range tries {
		lock, err := tryLock(fsys, dir)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return lock, err
		}
		if !retry.Sleep(ctx, pause) {
			return nil, ctx.Err()
		}
	}
	return nil, fault.Busy.Errorf("%s is in use: another topicfs has it open for writing", dir).
		Remedy("write through that mount or unmount it; --read-only, cat and ls work beside it")
}

func tryLock(fsys disk.FS, dir string) (io.Closer, error) {
	folder, err := fsys.Lock(dir)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, lockName)
	file, err := fsys.Lock(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createLockFile(fsys, dir); err == nil {
			file, err = fsys.Lock(path)
		}
	}
	switch {
	case err == nil:
		return writerLock{folder, file}, nil
	case errors.Is(err, syscall.ENOLCK):
		err = fault.Invalid.Errorf("%s cannot be kept to one writer: %w", dir, err).
			Remedy("start NFS's lock service or, if only this host uses the share, mount it with local_lock=flock")
	case errors.Is(err, fs.ErrPermission):
		err = fault.NotPermitted.Errorf("%s cannot be locked: %w", dir, err).
			Remedy("the folder and all in it must belong to the user who mounts it")
	}
	return nil, errors.Join(err, folder.Close())
}

func createLockFile(fsys disk.FS, dir string) error {
	path := filepath.Join(dir, lockName)
	file, err := fsys.Open(path, disk.Create)
	// An older folder has no lock file yet. Give up the reserve for it, or a full folder could not be mounted.
	if disk.IsFull(err) && fsys.Remove(filepath.Join(dir, reserveName)) == nil {
		file, err = fsys.Open(path, disk.Create)
	}
	if err != nil {
		return err
	}
	return file.Close()
}

// hasWriter reports whether anyone holds either lock. It makes no file.
func hasWriter(fsys disk.FS, dir string) bool {
	return slices.ContainsFunc([]string{dir, filepath.Join(dir, lockName)}, func(path string) bool {
		lock, err := fsys.Lock(path)
		if err == nil {
			_ = lock.Close() // nothing was written to it
		}
		return errors.Is(err, syscall.EWOULDBLOCK)
	})
}
