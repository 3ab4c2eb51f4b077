package engine

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source/broker"
	"topicfs/internal/source/local"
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
	if len(dirs) > 1 && absolute && !exists(before+",") || slices.ContainsFunc(dirs, func(dir string) bool {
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

type folderKind int

const (
	newFolder folderKind = iota // missing or empty
	dataFolder
	brokersFolder
)

// recognize says what the folders are. Only a broker has several, of which some may still be empty.
func recognize(fsys disk.FS, dirs []string) (kind folderKind, err error) {
	if len(dirs) == 1 {
		return recognizeOne(fsys, dirs[0])
	}
	for i, dir := range dirs {
		info, err := os.Stat(dir)
		if err != nil {
			return 0, fault.NotFound.Errorf("one of the listed folders cannot be opened: %w", err).
				Remedy("if its disk is lost, leave it out")
		}
		for _, earlier := range dirs[:i] {
			if other, err := os.Stat(earlier); err == nil && os.SameFile(info, other) {
				return 0, fault.Invalid.Errorf("%s is listed twice", dir)
			}
		}
		own, err := recognizeOne(fsys, dir)
		if err != nil {
			return 0, err
		}
		if own == dataFolder {
			return 0, fault.Invalid.Errorf("%s is a topicfs data folder, and only a broker's folders can be listed with commas", dir)
		}
		kind = max(kind, own)
	}
	if kind == newFolder {
		return 0, fault.NotFound.Errorf("all the listed folders are empty").Remedy("see whether their disks are mounted")
	}
	return kind, nil
}

func recognizeOne(fsys disk.FS, dir string) (folderKind, error) {
	marked, refusal := local.Recognize(fsys, dir)
	switch {
	case marked:
		return dataFolder, refusal
	case !errors.As(refusal, new(local.ForeignError)):
		return newFolder, refusal
	case broker.HoldsSegments(dir):
		return 0, fault.Invalid.Errorf("%s is one partition's folder", dir).Remedy("give the folder that holds it")
	case isBrokers(dir):
		return brokersFolder, nil
	}
	if children := brokersIn(dir); children != nil {
		return 0, fault.Invalid.Errorf("%s is not a broker's folder, but holds one", dir).Remedy("give %s", strings.Join(children, ","))
	}
	return 0, refusal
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
