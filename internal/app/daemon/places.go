package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"topicfs/fusefs"
	"topicfs/internal/base/fault"
	"topicfs/internal/source/folders"
)

// checkPlaces clears a dead mount, and refuses a mount point that would hide
// anything. A daemon that reached its own files through its own mount would hang.
func (c *Config) checkPlaces() error {
	if c.Mountpoint == "" {
		return nil
	}
	if _, err := fusefs.ClearDead(c.Mountpoint); err != nil {
		return err
	}
	mountpoint := resolve(c.Mountpoint)
	var dirs []string
	if c.Source.IsFolder() {
		dirs = folders.Split(c.Source.Name)
	}
	for _, folder := range dirs {
		if data := resolve(folder); within(data, mountpoint) || within(mountpoint, data) {
			return fault.Invalid.Errorf("the data folder %s and the mount point %s overlap", folder, c.Mountpoint).
				Remedy("choose two folders of which neither holds the other")
		}
	}
	for _, own := range []struct{ flag, path string }{
		{"--cache-dir", c.Source.CacheDir}, {"--log-file", c.LogFile}, {"--pid-file", c.PIDFile},
	} {
		if own.path != "" && within(resolve(own.path), mountpoint) {
			return fault.Invalid.Errorf("%s %s lies in the mount point", own.flag, own.path).Remedy("put it elsewhere")
		}
	}
	return checkEmpty(c.Mountpoint, len(dirs) == 1 && isMissingOrEmpty(dirs[0]))
}

func isMissingOrEmpty(folder string) bool {
	entries, _ := os.ReadDir(folder) // one that cannot be read is refused later
	return len(entries) == 0
}

// checkEmpty names what a mount would hide. mayBeSwapped says that the source is empty,
// so the user may have mixed up the two arguments.
func checkEmpty(mountpoint string, mayBeSwapped bool) error {
	info, err := os.Stat(mountpoint)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case isDying(err):
		return fault.Busy.Errorf("a dead mount lies on %s", mountpoint).Remedy("remove it with: umount -l %s", mountpoint)
	case err != nil:
		return err
	case !info.IsDir():
		return fault.Invalid.Errorf("the mount point %s is not a folder", mountpoint)
	}
	dir, err := os.Open(mountpoint)
	if err != nil {
		return err
	}
	defer dir.Close()
	const maxNames = 5
	names, err := dir.Readdirnames(maxNames + 1)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return fmt.Errorf("the mount point: %w", err)
	}
	slices.Sort(names)
	stray := strings.Trim(fmt.Sprintf("%q", names[:min(len(names), maxNames)]), "[]")
	if len(names) > maxNames {
		stray += " and more"
	}
	refusal := fault.Invalid.Errorf("the mount point %s is not empty, and a mount would hide %s", mountpoint, stray)
	if mayBeSwapped {
		return refusal.Remedy("choose an empty folder; the order is SOURCE and then MNT")
	}
	return refusal.Remedy("a program may have written there while topicfs was not mounted: move those away and mount again, " +
		"then append what they hold; chattr +i on the bare folder prevents this")
}

func isDying(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}

// resolve follows the links in as much of an absolute path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil || path == "/" {
		return resolved
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

func within(path, folder string) bool {
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}
