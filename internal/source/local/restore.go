package local

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/mountdir"
	"topicfs/internal/base/watermark"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
	"topicfs/segment"
)

// restoringName is an empty file, which is there until a restore has finished. Until then only another restore takes the folder, and begins afresh.
const restoringName = "topicfs.restoring"

// RestoreOptions says what a restore brings back.
type RestoreOptions struct {
	// AsOf, unless zero, chooses an earlier state than the latest.
	AsOf time.Time
	// All downloads every segment. Otherwise they are read from the archive.
	All bool
	// Progress, unless nil, is told how many bytes have been downloaded, and how many are due. It may be called from several goroutines.
	Progress func(done, due int64)
}

// Restored describes a folder that has been restored.
type Restored struct {
	// AsOf is when the archive took that state.
	AsOf               time.Time
	Topics, Partitions int
	Bytes              int64
}

// Restore makes a data folder from the archive opts.Archive, and makes it that archive's one writer.
func Restore(ctx context.Context, dir string, opts Options, r RestoreOptions) (restored Restored, err error) {
	opts.NoCleaning = true
	s, err := newStore(dir, opts)
	if err != nil {
		return restored, err
	}
	defer func() { err = errors.Join(s.explainFull(err), s.Close()) }()
	if mountdir.Within(dir, opts.Archive) || mountdir.Within(opts.Archive, dir) {
		return restored, fault.Invalid.Errorf("%s and its archive cannot lie one in the other", dir)
	}
	if err := s.claimEmpty(ctx); err != nil {
		return restored, err
	}
	a, image, link, err := archive.TakeOver(ctx, opts.Archive, opts.ForArchive(),
		archive.Takeover{Writer: writerName(s.disk, dir), AsOf: r.AsOf, KeepLatest: rootFiles})
	if err != nil {
		return restored, err
	}
	defer a.Close()
	if restored, err = s.writeImage(ctx, a, image, r); err != nil {
		return restored, err
	}
	if saved, err := a.SavedCatalog(); err == nil {
		s.archive.SaveCatalog(saved)
	}
	for _, step := range []func() error{
		func() error { return s.archive.lowerErasures(image) },
		func() error { return s.archive.Remember(link) },
		func() error { return writeMarker(s.disk, dir) },
		func() error { return s.startWriting(ctx, "") },
		s.finishRestore,
	} {
		if err := step(); err != nil {
			return restored, err
		}
	}
	return restored, nil
}

// claimEmpty locks a folder that is new or empty. It empties one that an earlier restore has left.
func (s *Store) claimEmpty(ctx context.Context) (err error) {
	check := func() (left []fs.DirEntry, err error) {
		entries, err := s.disk.ReadDir(s.dir)
		for _, entry := range entries {
			if name := entry.Name(); comesWithVolume(name) || name == lockName || name == restoringName || name == restoringName+disk.TempSuffix {
				continue
			} else if !holds(entries, restoringName) {
				return nil, fault.Exists.Errorf("%s is not empty: it holds %q", s.dir, name).Remedy("restore into a new folder, or move this one away")
			}
			left = append(left, entry)
		}
		return left, err
	}
	if err := disk.EnsureDirs(s.disk, s.dir); err != nil {
		return err
	}
	if _, err := check(); err != nil { // before even its lock is touched
		return err
	}
	if s.lock, err = lockFolder(ctx, s.disk, s.dir); err != nil {
		return err
	}
	s.watermarks = watermark.In(s.disk, s.dir)
	left, err := check()
	for _, entry := range left {
		remove := disk.RemoveIfPresent
		if entry.IsDir() {
			remove = disk.RemoveTree
		}
		err = errors.Join(err, remove(s.disk, s.path(entry.Name())))
	}
	return err
}

func (s *Store) writeImage(ctx context.Context, a *archive.Archive, image archive.Image, r RestoreOptions) (Restored, error) {
	restored, logs := Restored{AsOf: time.UnixMilli(image.TimeMs)}, []archive.LogID{StateLogID}
	if err := disk.WriteAtomic(s.disk, s.path(restoringName), nil); err != nil {
		return restored, err
	}
	for path, payload := range image.Files {
		if !filepath.IsLocal(path) {
			return restored, fault.Damaged.Errorf("the archive has a file %q, which would lie outside the folder", path)
		}
		if name, isTopic := ArchivedTopicName(path); isTopic {
			t, err := DecodeArchivedTopic(name, payload)
			if err != nil {
				return restored, err
			}
			for number := range t.meta.Partitions {
				logs = append(logs, t.LogID(number))
				restored.Bytes += image.Logs[t.LogID(number)].Bytes()
			}
			restored.Topics, restored.Partitions = restored.Topics+1, restored.Partitions+t.meta.Partitions
		}
	}
	var downloaded atomic.Int64
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(s.workers)
	for _, id := range logs {
		all.Go(func() error {
			dir, log := s.path(id.Folder()), image.Logs[id]
			if err := s.disk.Mkdir(dir); err != nil || log == nil {
				return err
			}
			opts := partition.Options{Pool: s.pool, Settings: state.Settings, Warn: func(err error) { s.report(dir, err) }}
			opts.Archived = func(identity segment.Identity) segment.Archived {
				archived := a.Segment(id, log, identity)
				if id == StateLogID || r.Progress == nil {
					return archived
				}
				return countedSegment{archived, func(n int) { r.Progress(downloaded.Add(int64(n)), restored.Bytes) }}
			}
			// The state log is read at each start, which must work while the store is away.
			return partition.WriteImage(ctx, dir, opts, log.Image(), r.All || id == StateLogID)
		})
	}
	if err := all.Wait(); err != nil {
		return restored, err
	}
	return restored, s.writeFiles(image.Files)
}

func (s *Store) writeFiles(files map[string]string) error {
	var all errgroup.Group
	all.SetLimit(s.workers)
	for path, payload := range files {
		all.Go(func() error {
			if err := disk.EnsureDirs(s.disk, filepath.Dir(s.path(path))); err != nil {
				return err
			}
			return disk.WriteMirrored(s.disk, s.path(path), []byte(payload))
		})
	}
	return all.Wait()
}

// finishRestore ends the transactions that were open. After the checkpoints, no start has to read them from the archive again.
func (s *Store) finishRestore() error {
	err := s.eachPart(s.allParts(), func(p *part) error {
		_, err := p.openForWriting()
		return err
	})
	if err == nil {
		err = s.txns.ReplaceProducers()
	}
	if err == nil {
		s.txns.Settle()
		err = s.eachPart(s.allParts(), (*part).checkpoint)
	}
	if err == nil {
		err = s.disk.Remove(s.path(restoringName))
	}
	if err != nil {
		return err
	}
	return s.disk.SyncDir(s.dir)
}

type countedSegment struct {
	segment.Archived
	count func(bytes int)
}

func (c countedSegment) ReadAt(ctx context.Context, p []byte, position int64) (int, error) {
	n, err := c.Archived.ReadAt(ctx, p, position)
	c.count(n)
	return n, err
}
