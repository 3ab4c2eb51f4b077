package engine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/engine/internal/broker"
)

// Folders returns the folders that a source names: several if it lists a broker's folders
// with commas, as log.dirs does, and otherwise the source alone. A name that exists is never a list.
func Folders(source string) []string {
	if !strings.Contains(source, ",") || exists(source) {
		return []string{source}
	}
	dirs := splitAtCommas(source)
	// ",/" marks a list even when none of its disks is mounted, unless a folder's name ends in that comma.
	before, _, absolute := strings.Cut(source, ",/")
	if absolute && !exists(before+",") || slices.ContainsFunc(dirs, func(dir string) bool {
		return isBrokers(dir) || len(brokersIn(dir)) > 0
	}) {
		return dirs
	}
	return []string{source}
}

// splitAtCommas keeps the commas that are part of an existing name.
func splitAtCommas(list string) (dirs []string) {
	for pieces := strings.Split(list, ","); len(pieces) > 0; {
		joined := func(n int) string { return strings.TrimSpace(strings.Join(pieces[:n], ",")) }
		n := len(pieces)
		for n > 1 && !exists(joined(n)) {
			n--
		}
		if joined(n) != "" {
			dirs = append(dirs, joined(n))
		}
		pieces = pieces[n:]
	}
	return dirs
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// isBrokers looks for our topics' files too: without its marker, our own folder would
// pass for a broker's and lose its settings and groups.
func isBrokers(dir string) bool {
	entries, _ := os.ReadDir(dir) // what cannot be listed is not recognised
	return !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return entry.Name() == "topicfs.format" || strings.HasSuffix(entry.Name(), ".topic")
	}) && broker.Recognize(dir)
}

// brokersIn returns the children of dir that are a broker's folders.
func brokersIn(dir string) (children []string) {
	const maxChildren = 1000 // this is only for a hint
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries[:min(len(entries), maxChildren)] {
		if child := filepath.Join(dir, entry.Name()); isBrokers(child) {
			children = append(children, child)
		}
	}
	return children
}
