package local

import (
	"strings"

	"topicfs/internal/disk"
)

// PartitionFolders returns the names of the partitions' folders in a data folder,
// whether or not any topic's metadata lists them. It leaves out deleted topics.
func PartitionFolders(fsys disk.FS, dir string) (names []string, err error) {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	deleted := map[string]bool{}
	for _, entry := range entries {
		if name, isDeleted := strings.CutSuffix(entry.Name(), deletedSuffix); isDeleted {
			deleted[name] = true
		}
	}
	for _, entry := range entries {
		if name, _, ok := parseFolderName(entry.Name()); ok && !deleted[name] {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}
