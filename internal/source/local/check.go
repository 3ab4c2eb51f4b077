package local

import (
	"context"
	"errors"
	"path/filepath"

	"topicfs/internal/base/disk"
	"topicfs/partition"
	"topicfs/segment"
)

// Check verifies a whole data folder and changes nothing. It works while the folder is mounted.
func Check(ctx context.Context, dir string, opts partition.Options, checker segment.Checker) error {
	fsys := opts.Pool.Disk()
	mounted, err := hasWriter(fsys, dir)
	if err != nil {
		return err
	}
	if err := Inspect(fsys, dir, false, checker.Problem); err != nil {
		return err
	}
	opts.ReadOnly, opts.Warn = true, checker.Problem
	return eachFolder(ctx, dir, opts, checker.Problem, func(folder string) error {
		log, err := partition.Open(folder, opts)
		if err != nil {
			return err
		}
		return errors.Join(log.Check(ctx, checker, mounted), log.Close())
	})
}

// Repair repairs a data folder, destroying nothing. It tells opts.Warn what it did,
// and checker of what it could not repair.
func Repair(ctx context.Context, dir string, opts partition.Options, checker segment.Checker) error {
	fsys := opts.Pool.Disk()
	lock, err := Lock(ctx, fsys, dir)
	if err != nil {
		return err
	}
	// A repair may shorten a log, so the next start must raise the leader epoch.
	err = errors.Join(disk.RemoveIfPresent(fsys, filepath.Join(dir, cleanName)), fsys.SyncDir(dir))
	if err == nil {
		err = Inspect(fsys, dir, true, opts.Warn)
	}
	if err == nil {
		err = eachFolder(ctx, dir, opts, checker.Problem, func(folder string) error {
			return partition.Repair(ctx, folder, opts, checker.Progress)
		})
	}
	return errors.Join(err, lock.Close())
}

// eachFolder goes on after a partition that fails, so that one cannot hide the others.
func eachFolder(ctx context.Context, dir string, opts partition.Options, problem func(error), visit func(folder string) error) error {
	folders, err := PartitionFolders(opts.Pool.Disk(), dir)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		err := visit(filepath.Join(dir, folder))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			problem(err)
		}
	}
	return nil
}
