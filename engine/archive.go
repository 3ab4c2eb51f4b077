package engine

import (
	"context"
	"path/filepath"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/objects"
	"topicfs/internal/source"
	"topicfs/internal/source/archived"
	"topicfs/internal/source/folders"
	"topicfs/internal/source/local"
)

// RestoreOptions says what Restore brings back: the state AsOf a time if that is not zero, and with All every segment's file.
type RestoreOptions = local.RestoreOptions

// Restored tells what Restore has brought back: the state AsOf a time, with its Topics, Partitions and Bytes.
type Restored = local.Restored

// Restore makes a data folder, which must be new or empty, from an archive. The archive's earlier writer can then no longer change it.
func Restore(ctx context.Context, archive, dir string, opts Options, restore RestoreOptions) (restored Restored, err error) {
	if opts.Archive, err = objects.Normalize(archive); err != nil {
		return restored, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return restored, err
	}
	if err := opts.fillDefaults(dir); err != nil {
		return restored, err
	}
	return local.Restore(ctx, dir, opts.forFolder(), restore)
}

func openArchive(ctx context.Context, location string, opts Options) (source.Source, error) {
	location, err := objects.Normalize(location)
	if err == nil {
		err = opts.checkArchiveOptions(folders.Archive)
	}
	if err != nil {
		return nil, err
	}
	folder := opts.forFolder()
	return archived.Open(ctx, location, opts.AsOf, folder.ForArchive())
}

// checkArchiveOptions refuses those that a kind of source could only ignore.
func (o *Options) checkArchiveOptions(kind folders.Kind) error {
	switch {
	case !o.AsOf.IsZero() && kind != folders.Archive:
		return fault.Invalid.Errorf("only an archive can be shown as of a time").Remedy("give the archive as the source")
	case o.Settings.ArchiveSync && kind == folders.Broker && !o.ReadOnly:
		return fault.Invalid.Errorf("archive.sync is true, but only a data folder can have an archive")
	case o.Archive != "" && (o.ReadOnly || kind == folders.Archive || kind == folders.Broker):
		return fault.Invalid.Errorf("only a data folder that is open for writing can be given an archive")
	}
	return nil
}
