// Package folders tells a data folder from an archive and from a broker's folders, and checks each.
package folders

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/objects"
	"topicfs/internal/base/settings"
	"topicfs/internal/source/broker"
	"topicfs/internal/source/local"
	"topicfs/partition"
	"topicfs/segment"
)

// Split returns the folders that a source's name stands for. Commas separate a broker's folders,
// as in log.dirs, unless they all lie in the name of something that exists.
func Split(name string) (dirs []string) {
	lastComma := strings.LastIndexByte(name, ',')
	if lastComma < 0 {
		return []string{name}
	}
	rest, _, _ := strings.Cut(name[lastComma:], "/")
	if _, err := os.Lstat(name[:lastComma] + rest); err == nil {
		return []string{name}
	}
	for dir := range strings.SplitSeq(name, ",") {
		if dir = strings.TrimSpace(dir); dir != "" {
			dirs = append(dirs, dir)
		}
	}
	if len(dirs) == 0 {
		return []string{name}
	}
	return dirs
}

// Kind is what a folder holds.
type Kind int

const (
	New Kind = iota // missing or empty
	Data
	Broker
	Archive
)

// Recognize says what the folders are. Only a broker has several, of which some may still be empty.
func Recognize(fsys disk.FS, dirs []string) (kind Kind, err error) {
	if len(dirs) == 1 {
		return recognizeOne(fsys, dirs[0])
	}
	for i, dir := range dirs {
		info, err := os.Stat(dir)
		if err != nil {
			return 0, fault.NotFound.Errorf("one of the listed folders cannot be opened: %w", err).
				Remedy("if its disk is lost, leave it out; for a new data folder with a comma in its name, mkdir it first")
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
		if own == Data || own == Archive {
			return 0, fault.Invalid.Errorf("%s is a topicfs data folder or archive, and only a broker's folders can be listed with commas", dir)
		}
		kind = max(kind, own)
	}
	if kind == New {
		return 0, fault.NotFound.Errorf("all the listed folders are empty").Remedy("see whether their disks are mounted")
	}
	return kind, nil
}

func recognizeOne(fsys disk.FS, dir string) (Kind, error) {
	marked, refusal := local.Recognize(fsys, dir)
	switch {
	case marked:
		return Data, refusal
	case !errors.Is(refusal, fault.Invalid):
		return New, refusal
	case isArchive(dir):
		return Archive, nil
	case broker.HoldsSegments(dir):
		return 0, fault.Invalid.Errorf("%s is one partition's folder", dir).Remedy("give the folder that holds it")
	case isBrokers(dir):
		return Broker, nil
	}
	if children := brokersIn(dir); children != nil {
		return 0, fault.Invalid.Errorf("%s is not a broker's folder, but holds one", dir).Remedy("give %s", strings.Join(children, ","))
	}
	return 0, refusal
}

func isArchive(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, archive.MarkerName))
	return err == nil
}

// isBrokers is false for a folder that has files of topicfs's. A data folder that has lost its
// marker would otherwise pass for a broker's, and be shown without its settings and groups.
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

// CheckOptions holds the callbacks through which Check reports. None may be nil.
type CheckOptions struct {
	// Repair rebuilds indexes and sets damaged bytes aside, in topicfs's own folders only.
	Repair bool
	// Progress is called with the bytes of log that were read.
	Progress func(bytes int64)
	// Problem is called for each fault that is found, and Repaired for each that was repaired.
	Problem, Repaired func(error)
}

// Check verifies every checksum and index in a data folder, an archive or a broker's folders.
// An error means that it could not finish.
func Check(ctx context.Context, dir string, check CheckOptions) error {
	const openFiles = 16
	mount, _, err := settings.ParseForFolder(nil, nil)
	if err != nil {
		return err
	}
	dirs, kind := Split(dir), Archive
	if !objects.IsBucket(dir) {
		if kind, err = Recognize(disk.OS{}, dirs); err != nil {
			return err
		}
	}
	pool := segment.NewPool(disk.OS{}, openFiles)
	checker := segment.Checker{Progress: check.Progress, Problem: check.Problem}
	archived := archive.Options{Settings: mount, Log: slog.New(slog.DiscardHandler), Now: time.Now}
	switch {
	case kind == Archive && check.Repair:
		return fault.ReadOnly.Errorf("only its writer changes an archive").Remedy("leave --repair out; a mount of its data folder uploads again what is missing")
	case kind == Archive:
		location, err := objects.Normalize(dir)
		if err != nil {
			return err
		}
		return archive.Check(ctx, location, archived, checker)
	case kind == Broker && check.Repair:
		return fault.ReadOnly.Errorf("%s is a broker's folder, which topicfs never changes", dir).
			Remedy("leave --repair out, and copy what can be read with topicfs cat")
	case kind == Broker:
		return broker.Check(ctx, dirs, pool, checker)
	case kind == New:
		return fault.NotFound.Errorf("%s is missing or empty", dir)
	}
	defaults, err := mount.Topic(nil)
	if err != nil {
		return err
	}
	logs := partition.Options{Pool: pool, Settings: defaults, Now: time.Now, Warn: check.Repaired}
	if check.Repair {
		return local.Repair(ctx, dir, logs, archived, checker)
	}
	return local.Check(ctx, dir, logs, archived, checker)
}
