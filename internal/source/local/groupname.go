package local

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"syscall"

	"topicfs/internal/base/disk"
)

const (
	// nameSuffix ends the mirrored file that holds a name too long for a file's.
	nameSuffix = ".name"
	// hashedPrefix starts the stem of such a group. No escaped name starts so.
	hashedPrefix = "%~"
)

func hashOf(name string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(name))) }

// groupStem returns what the names of a group's files start with. Escaping leaves
// alone every name that the first release allows.
func groupStem(name string) string {
	if stem := url.PathEscape(name); len(stem)+len(groupSuffix) <= syscall.NAME_MAX {
		return stem
	}
	return hashedPrefix + hashOf(name)
}

func (gs *groups) saveName(name string) error {
	if stem := groupStem(name); strings.HasPrefix(stem, hashedPrefix) {
		return disk.WriteMirrored(gs.topic.store.disk, filepath.Join(gs.dir, stem+nameSuffix), []byte(name))
	}
	return nil
}

// nameOf undoes groupStem. A group whose name is lost shows under its stem, so that its offsets can still be read.
func (gs *groups) nameOf(stem string) (string, error) {
	if !strings.HasPrefix(stem, hashedPrefix) {
		if name, err := url.PathUnescape(stem); err == nil {
			return name, nil
		}
		return stem, nil
	}
	name, err := disk.ReadMirrored(gs.topic.store.disk, filepath.Join(gs.dir, stem+nameSuffix))
	if isPermanent(err) {
		gs.topic.store.report(gs.topic.name, fmt.Errorf("the name of the group %s is lost: %w", stem, err))
		return stem, nil
	}
	return string(name), err
}
