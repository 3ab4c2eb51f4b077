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

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source/local/state"
)

// The marker holds one line: markerPrefix and the format's version.
const (
	markerName    = "topicfs.format"
	markerPrefix  = "topicfs format "
	formatVersion = 2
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
	case holds(entries, restoringName):
		return true, fault.Invalid.Errorf("the restore into %s has not finished", dir).Remedy("wait for it, or run it again")
	case holds(entries, markerName):
		_, err := readFormat(fsys, dir)
		return true, err
	}
	for _, entry := range entries {
		if name := entry.Name(); !comesWithVolume(name) && name != lockName && name != state.FolderName && name != markerName+disk.TempSuffix {
			return false, fault.Invalid.Errorf("%s is not a topicfs data folder: it holds %q and has no %s", dir, name, markerName).
				Remedy("give a new or empty folder")
		}
	}
	return false, nil
}

func holds(entries []fs.DirEntry, name string) bool {
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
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

// readFormat returns the version that a folder's marker names, if that can be read.
func readFormat(fsys disk.FS, dir string) (version int, err error) {
	path := filepath.Join(dir, markerName)
	content, err := disk.ReadFile(fsys, path)
	if err != nil {
		return 0, err
	}
	line, _, _ := strings.Cut(string(content), "\n")
	number, marked := strings.CutPrefix(strings.TrimSpace(line), markerPrefix)
	version, err = strconv.Atoi(number)
	switch {
	case !marked || err != nil || version < 1:
		return 0, fault.Damaged.Errorf("%s does not name a format version", path).
			Remedy("if this topicfs has written to the folder, put the line %q back", strings.TrimSpace(markerText()))
	case version > formatVersion:
		return 0, fault.Invalid.Errorf("%s says format version %d, which is newer than this topicfs's %d", path, version, formatVersion).
			Remedy("use a newer topicfs")
	}
	return version, nil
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
	if err := errors.Join(disk.EnsureDir(fsys, filepath.Join(dir, state.FolderName)), fsys.SyncDir(dir)); err != nil {
		return err
	}
	return writeFormat(fsys, dir)
}

func writeFormat(fsys disk.FS, dir string) error {
	return disk.WriteAtomic(fsys, filepath.Join(dir, markerName), []byte(markerText()))
}

// writerLock is two locks. NFS shows other hosts only the file's. The folder's still holds if a user removes the file.
type writerLock struct{ folder, file io.Closer }

func (l writerLock) Close() error { return errors.Join(l.file.Close(), l.folder.Close()) }
