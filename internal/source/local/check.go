package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
	"topicfs/segment"
)

// Check verifies a whole data folder and changes nothing. It works while the folder is mounted.
func Check(ctx context.Context, dir string, opts partition.Options, archived archive.Options, checker segment.Checker) error {
	mounted := hasWriter(opts.Pool.Disk(), dir)
	opts.ReadOnly, opts.Warn = true, checker.Problem
	return checkAll(ctx, dir, opts, archived, checker.Problem, func(folder string, opts partition.Options) error {
		log, err := partition.Open(folder, opts)
		if err != nil {
			return err
		}
		return errors.Join(log.Check(ctx, checker, mounted), log.Close())
	})
}

// Repair repairs a data folder, destroying nothing. It tells opts.Warn what it did,
// and checker of what it could not repair.
func Repair(ctx context.Context, dir string, opts partition.Options, archived archive.Options, checker segment.Checker) error {
	fsys := opts.Pool.Disk()
	lock, err := lockFolder(ctx, fsys, dir)
	if err != nil {
		return err
	}
	// A repair may shorten a log, so the next start must raise the leader epoch.
	err = errors.Join(disk.RemoveIfPresent(fsys, filepath.Join(dir, cleanName)), fsys.SyncDir(dir))
	if err == nil {
		err = checkAll(ctx, dir, opts, archived, checker.Problem, func(folder string, opts partition.Options) error {
			return partition.Repair(ctx, folder, opts, checker.Progress)
		})
	}
	return errors.Join(err, lock.Close())
}

// checkAll inspects a data folder, repairing it unless opts is read-only, and then visits each partition's folder.
// It goes on after a partition that fails, so that one cannot hide the others.
func checkAll(ctx context.Context, dir string, opts partition.Options, archived archive.Options, problem func(error),
	visit func(folder string, opts partition.Options) error,
) error {
	fsys := opts.Pool.Disk()
	link, hasArchive, err := readLink(fsys, dir)
	if err != nil {
		return err
	}
	var linked *archive.Linked
	if hasArchive {
		linked = openLinked(fsys, dir, link, archived)
		defer linked.Close()
	}
	if err := inspect(inspection{disk: fsys, dir: dir, repair: !opts.ReadOnly, hasArchive: hasArchive, report: opts.Warn}); err != nil {
		return err
	}
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return err
	}
	folders := partitionFolders(entries)
	if holds(entries, state.FolderName) {
		folders = append(folders, state.FolderName)
	}
	for _, folder := range folders {
		opts.Archived = nil
		if topic, _, _ := partition.ParseFolderName(folder); hasArchive && folder != state.FolderName {
			meta, _ := readMetadata(fsys, filepath.Join(dir, topic+liveSuffix)) // inspect has said what is wrong with it
			opts.Archived = linked.Segments(archive.NewLogID(folder, meta.ID))
		}
		err := visit(filepath.Join(dir, folder), opts)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			problem(err)
		}
	}
	return nil
}

// partitionFolders returns the names of the partitions' folders among a data folder's entries,
// whether or not any topic's metadata lists them. It leaves out deleted topics.
func partitionFolders(entries []fs.DirEntry) (names []string) {
	deleted := map[string]bool{}
	for _, entry := range entries {
		if name, isDeleted := strings.CutSuffix(entry.Name(), deletedSuffix); isDeleted {
			deleted[name] = true
		}
	}
	for _, entry := range entries {
		if name, _, ok := partition.ParseFolderName(entry.Name()); ok && !deleted[name] && entry.Name() != state.FolderName {
			names = append(names, entry.Name())
		}
	}
	return names
}

// inspect verifies all in a data folder but its partitions' logs, and tells report
// of each problem. With repair, for which the caller holds the lock, it repairs them,
// destroying nothing, and tells what it did. An error means that it could not finish.
func inspect(i inspection) error {
	fsys, dir := i.disk, i.dir
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return err
	}
	// For each topic, the partitions that it needs to cover all the folders that hold anything.
	needed := map[string]int{}
	for _, entry := range entries {
		if name, isTopic := strings.CutSuffix(entry.Name(), liveSuffix); isTopic {
			needed[name] = 1
		}
	}
	for _, folder := range partitionFolders(entries) {
		name, number, _ := partition.ParseFolderName(folder)
		if held, _ := fsys.ReadDir(filepath.Join(dir, folder)); len(held) > 0 && number < maxPartitions {
			needed[name] = max(needed[name], number+1)
		}
	}
	if i.format, err = readFormat(fsys, dir); err == nil && i.format > 1 {
		err = i.folder(state.FolderName, "made an empty state log, so there are no groups")
	}
	for _, name := range authFiles {
		if err == nil {
			err = i.authFile(name)
		}
	}
	if err != nil {
		return err
	}
	for _, i.topic = range slices.Sorted(maps.Keys(needed)) {
		if err := i.run(needed[i.topic]); err != nil {
			return err
		}
	}
	return nil
}

// inspection is inspect's work on one topic.
type inspection struct {
	disk       disk.FS
	dir, topic string
	format     int
	repair     bool
	hasArchive bool
	report     func(error)
}

// found reports a problem or, when repairing, repairs it and reports that.
func (i *inspection) found(problem error, action string, repair func() error) error {
	if !i.repair {
		i.report(problem)
		return nil
	}
	if err := repair(); err != nil {
		return err
	}
	i.report(fmt.Errorf("%s: %v", action, problem))
	return nil
}

// foundLost is found for something that a repair can only make anew. An archive still has the real thing, and would lose it to that.
func (i *inspection) foundLost(problem error, action string, repair func() error) error {
	if i.hasArchive && i.repair {
		return fault.Damaged.Errorf("%w", problem).Remedy("the folder's archive has it: run topicfs restore into a new folder")
	}
	return i.found(problem, action, repair)
}

func (i *inspection) run(needed int) error {
	partitions, err := i.metadata(needed)
	for number := 0; number < partitions && err == nil; number++ {
		err = i.folder(partition.FolderName(i.topic, number), "made an empty partition")
	}
	if err != nil || i.format > 1 {
		return err
	}
	_, err = format1Topic(i.disk, i.dir, i.topic, partitions, i.report).Commits(nil, func(string) bool { return true })
	if isPermanent(err) {
		return nil // the partition's own check says why
	}
	return err
}

func (i *inspection) folder(name, action string) error {
	path := filepath.Join(i.dir, name)
	if _, err := i.disk.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return i.foundLost(fault.Damaged.Errorf("%s is missing", path), action, func() error {
		return errors.Join(i.disk.Mkdir(path), i.disk.SyncDir(i.dir))
	})
}

func (i *inspection) metadata(needed int) (partitions int, err error) {
	path := filepath.Join(i.dir, i.topic+liveSuffix)
	meta, err := readMetadata(i.disk, path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fault.Damaged.Errorf("%s is missing, though the topic's folders are there", path)
	}
	switch {
	case errors.Is(err, fault.Damaged):
		// The real settings are lost, so use ones that delete nothing.
		meta = newMetadata(needed, source.Access{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Mode: 0o700}, time.Now())
		meta.Config = map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
		return needed, i.foundLost(err, "made the topic anew, keeping its records for ever; set its config and owner again", func() error {
			if err := i.setAside(path); err != nil {
				return err
			}
			return writeJSON(i.disk, path, meta)
		})
	case err != nil:
		return 0, err
	case meta.Partitions < needed:
		meta.Partitions = needed
		return needed, i.found(errStray(filepath.Join(i.dir, partition.FolderName(i.topic, needed-1))), "grew the topic to include it",
			func() error { return writeJSON(i.disk, path, meta) })
	}
	if _, err = disk.CheckMirrored(i.disk, path, false); errors.Is(err, fault.Damaged) {
		err = i.found(err, "restored a bad copy from the good one", func() error { return writeJSON(i.disk, path, meta) })
	}
	return meta.Partitions, err
}

// setAside renames a file, if it is there, to the first free name of NAME.bad1, NAME.bad2 and so on.
func (i *inspection) setAside(path string) error {
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.bad%d", strings.TrimSuffix(path, filepath.Ext(path)), n)
		_, err := i.disk.Stat(aside)
		if err == nil {
			continue
		}
		if errors.Is(err, fs.ErrNotExist) {
			err = i.disk.Rename(path, aside)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return i.disk.SyncDir(filepath.Dir(path))
	}
}
