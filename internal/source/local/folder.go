package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

// The marker holds one line: markerPrefix and the format's version.
const (
	markerName    = "topicfs.format"
	markerPrefix  = "topicfs format "
	formatVersion = 1
)

func markerText() string { return fmt.Sprintf("%s%d\n", markerPrefix, formatVersion) }

// Recognize reports whether a folder has the marker of a format that can be read.
// It returns false for one that is missing or empty, and fault.Invalid for any other.
func Recognize(fsys disk.FS, dir string) (marked bool, err error) {
	entries, err := fsys.ReadDir(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, syscall.ENOTDIR):
		return false, fault.Invalid.Errorf("%s is not a folder", dir)
	case err != nil:
		return false, err
	case slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == markerName }):
		return true, checkMarker(fsys, filepath.Join(dir, markerName))
	}
	for _, entry := range entries {
		if name := entry.Name(); !comesWithVolume(name) && name != lockName && name != markerName+disk.TempSuffix {
			return false, fault.Invalid.Errorf("%s is not a topicfs data folder: it holds %q and has no %s", dir, name, markerName).
				Remedy("give a new or empty folder")
		}
	}
	return false, nil
}

// comesWithVolume reports whether a filesystem or a file server shows this name on a
// volume that nobody has used.
func comesWithVolume(name string) bool {
	return slices.Contains([]string{
		"lost+found",
		".snapshot", "~snapshot", ".snapshots", ".snap", ".zfs", ".ckpt", "#snapshot",
		"#recycle", "@eaDir", "@Recycle", "@Recently-Snapshot", ".trashcan", "$RECYCLE.BIN", "System Volume Information",
		"aquota.user", "aquota.group", "quota.user", "quota.group",
	}, name)
}

func checkMarker(fsys disk.FS, path string) error {
	content, err := disk.ReadFile(fsys, path)
	if err != nil {
		return err
	}
	line, _, _ := strings.Cut(string(content), "\n")
	number, marked := strings.CutPrefix(strings.TrimSpace(line), markerPrefix)
	version, err := strconv.Atoi(number)
	switch {
	case !marked || err != nil || version < 1:
		return fault.Damaged.Errorf("%s does not name a format version", path).
			Remedy("if this topicfs made the folder, put the line %q back", strings.TrimSpace(markerText()))
	case version > formatVersion:
		return fault.Invalid.Errorf("%s says format version %d, which is newer than this topicfs's %d", path, version, formatVersion).
			Remedy("use a newer topicfs")
	}
	return nil
}

// claim locks the folder, making and marking it if it is new.
func claim(ctx context.Context, fsys disk.FS, dir string) (io.Closer, error) {
	// A foreign folder is refused before even its lock is touched.
	if _, err := Recognize(fsys, dir); err != nil {
		return nil, err
	}
	if err := disk.EnsureDirs(fsys, dir); err != nil {
		return nil, err
	}
	lock, err := lockFolder(ctx, fsys, dir)
	if err != nil {
		return nil, err
	}
	marked, err := Recognize(fsys, dir)
	switch {
	case err != nil:
	case marked:
		// A killed process may have left names that are visible but not yet durable.
		err = fsys.SyncDir(dir)
	default:
		err = writeMarker(fsys, dir)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// writeMarker comes last in making a folder, so that all before it is done again after a crash.
func writeMarker(fsys disk.FS, dir string) error {
	// A shared volume may belong to someone else. What is made in it is private all the same.
	if err := fsys.MakePrivate(dir); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// Any of the parents may be new too. One that cannot be synced was not made here.
	for child := dir; child != filepath.Dir(child); child = filepath.Dir(child) {
		err := fsys.SyncDir(filepath.Dir(child))
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) {
			break
		}
		if err != nil {
			return err
		}
	}
	return disk.WriteAtomic(fsys, filepath.Join(dir, markerName), []byte(markerText()))
}

// lockName is an empty file, which topicfs never removes.
const lockName = "topicfs.lock"

// writerLock is two locks. NFS shows other hosts only the file's. The folder's still holds if a user removes the file.
type writerLock struct{ folder, file io.Closer }

func (l writerLock) Close() error { return errors.Join(l.file.Close(), l.folder.Close()) }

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
