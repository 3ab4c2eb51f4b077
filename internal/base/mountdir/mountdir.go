// Package mountdir checks the folder that a mount is about to hide.
package mountdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"topicfs/internal/base/fault"
)

// Check refuses a mount point that overlaps one of the source's folders, or that holds anything.
// A server that reached its own files through its own mount would hang. The mount point need not exist.
func Check(mountpoint string, sourceFolders []string) error {
	for _, folder := range sourceFolders {
		if Within(folder, mountpoint) || Within(mountpoint, folder) {
			return fault.Invalid.Errorf("the data folder %s and the mount point %s overlap", folder, mountpoint).
				Remedy("choose two folders of which neither holds the other")
		}
	}
	entries, err := os.ReadDir(mountpoint)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case IsDead(err):
		return fault.Busy.Errorf("a dead mount lies on %s", mountpoint).Remedy("remove it with: umount -l %s", mountpoint)
	case errors.Is(err, syscall.ENOTDIR):
		return fault.Invalid.Errorf("the mount point %s is not a folder", mountpoint)
	case err != nil || len(entries) == 0:
		return err
	}
	refusal := fault.Invalid.Errorf("the mount point %s is not empty, and a mount would hide %s", mountpoint, someNames(entries))
	if len(sourceFolders) == 1 && isMissingOrEmpty(sourceFolders[0]) { // the user may have mixed up the two arguments
		return refusal.Remedy("choose an empty folder; the order is SOURCE and then MNT")
	}
	return refusal.Remedy("a program may have written there while topicfs was not mounted: move those away and mount again, " +
		"then append what they hold; chattr +i on the bare folder prevents this")
}

func someNames(entries []fs.DirEntry) string {
	const maxNames = 5
	var names []string
	for _, entry := range entries[:min(len(entries), maxNames)] {
		names = append(names, strconv.Quote(entry.Name()))
	}
	if len(entries) > maxNames {
		names = append(names, "and more")
	}
	return strings.Join(names, " ")
}

func isMissingOrEmpty(folder string) bool {
	entries, _ := os.ReadDir(folder) // one that cannot be read is refused later
	return len(entries) == 0
}

// IsDead reports whether an error comes from a FUSE mount whose server has gone.
func IsDead(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}

// Within reports whether a path is a folder or lies in it, once the links in both are followed.
func Within(path, folder string) bool {
	inside, err := filepath.Rel(resolve(folder), resolve(path))
	return err == nil && filepath.IsLocal(inside)
}

// resolve makes a path absolute, and follows the links in as much of it as exists.
func resolve(path string) string {
	path, err := filepath.Abs(path)
	if err != nil {
		return "" // the working folder is gone, and the path cannot be opened either
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil || path == "/" {
		return resolved
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}
