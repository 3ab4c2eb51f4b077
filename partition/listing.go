package partition

import (
	"path/filepath"
	"strconv"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/segment"
)

// listing is a log's folder, sorted out against its manifest.
type listing struct {
	listed map[segment.Identity]bool
	// By base: whether a segment has its .log file, and how many of its two indexes.
	logs    map[int64]bool
	indexes map[int64]int
	// unlisted holds the bases of the segments rolled since the manifest, ascending.
	unlisted []int64
	// staged files belong to a rewrite that the manifest has committed.
	staged []string
	// leftovers belong to segments that were deleted, replaced or never committed.
	leftovers []string
}

func (l *Log) list(m *manifest) (*listing, error) {
	entries, err := l.disk.ReadDir(l.folder.Path)
	if err != nil {
		return nil, err
	}
	found := &listing{listed: map[segment.Identity]bool{}, logs: map[int64]bool{}, indexes: map[int64]int{}}
	bases, lastBase := map[int64]bool{}, int64(-1)
	for _, s := range m.segments {
		found.listed[s.Identity()] = true
		bases[s.Base], lastBase = true, s.Base
	}
	for _, entry := range entries {
		name, ok := segment.ParseName(entry.Name())
		if !ok {
			continue
		}
		committed := name.Staged && found.listed[segment.Identity{Base: name.Base, Generation: name.Generation}]
		if name.Retired || name.Staged && !committed || !bases[name.Base] && name.Base < lastBase {
			found.leftovers = append(found.leftovers, entry.Name())
			continue
		}
		if committed {
			found.staged = append(found.staged, entry.Name())
		}
		if name.Log {
			found.logs[name.Base] = true
		} else if name.Index {
			found.indexes[name.Base]++
		}
		if name.Log && name.Base > lastBase {
			found.unlisted = append(found.unlisted, name.Base)
		}
	}
	return found, nil
}

// tidy finishes the renames and removals that follow a commit.
func (l *Log) tidy(found *listing) error {
	if l.manifest != nil && len(found.staged)+len(found.leftovers) > 0 {
		// A killed process may have left the manifest unsynced, and acting on one
		// that a power cut then undoes would lose records.
		if err := l.disk.SyncDir(l.folder.ExtrasPath); err != nil {
			return err
		}
	}
	for _, name := range found.leftovers {
		if err := disk.RemoveIfPresent(l.disk, filepath.Join(l.folder.Path, name)); err != nil {
			return err
		}
	}
	for _, name := range found.staged {
		parts := strings.SplitN(name, ".", 3)
		final := parts[0] + "." + parts[1]
		if err := l.disk.Rename(filepath.Join(l.folder.Path, name), filepath.Join(l.folder.Path, final)); err != nil {
			return err
		}
	}
	return l.removeExtras(func(id segment.Identity) bool { return !found.listed[id] })
}

// FolderName is Kafka's name for a partition's folder.
func FolderName(topic string, number int) string { return topic + "-" + strconv.Itoa(number) }

// ParseFolderName is the inverse of FolderName.
func ParseFolderName(name string) (topic string, number int, ok bool) {
	cut := strings.LastIndexByte(name, '-')
	if cut < 1 {
		return "", 0, false
	}
	number, err := strconv.Atoi(name[cut+1:])
	return name[:cut], number, err == nil && FolderName(name[:cut], number) == name
}
