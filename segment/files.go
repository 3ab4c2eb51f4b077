package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// Create makes an empty segment. Its name is durable once the folder is synced.
func Create(folder *Folder, base int64) (*Segment, error) {
	s := Open(folder, Empty(base, 0))
	return s, s.create()
}

// Stage makes an empty segment under a name that recovery discards, until Install.
func Stage(folder *Folder, base int64, generation uint32) (*Segment, error) {
	s := Open(folder, Empty(base, generation))
	s.suffix = s.suffixFor(stagedEnding)
	return s, s.create()
}

// create makes the indexes too, since Kafka's tools expect all three files.
func (s *Segment) create() error {
	for _, ext := range kafkaExts[1:] {
		file, err := s.folder.Pool.disk.Open(s.path(ext), disk.Create)
		if err != nil {
			return errors.Join(err, s.Remove())
		}
		closeQuietly(file)
	}
	return nil
}

// Install gives a staged segment its final name.
func (s *Segment) Install() error { return s.rename("") }

// Retire renames the segment's files to .deleted. It stays readable until Remove.
func (s *Segment) Retire() error { return s.rename(s.suffixFor(retiredEnding)) }

func (s *Segment) rename(suffix string) error {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ext := range kafkaExts {
		// After a failure the indexes may lie under the other name. They get rebuilt.
		if err := s.folder.Pool.disk.Rename(s.path(ext), s.pathWith(ext, suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.suffix = suffix
	return nil
}

// Remove closes the segment and unlinks it, except for position indexes built on
// demand, which the caller finds by listing the extras folder.
func (s *Segment) Remove() error {
	s.Close(fault.Stale.Errorf("offsets %d-%d were cleaned away while they were being read", s.base, s.end().offset-1).
		Remedy("open the file again; raise file.delete.delay.ms to give slow readers longer"))
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	err := disk.RemoveIfPresent(s.folder.Pool.disk, s.positionsPath(batch.Lines().Name))
	for _, ext := range kafkaExts {
		err = errors.Join(err, disk.RemoveIfPresent(s.folder.Pool.disk, s.path(ext)))
	}
	return err
}

// Close releases the segment's files. Later calls that need them fail with cause.
func (s *Segment) Close(cause error) {
	s.mu.Lock()
	if s.closed == nil {
		s.closed = cause
	}
	s.closeFiles()
	pooled := s.pooled
	s.mu.Unlock()
	if pooled {
		s.folder.Pool.forget(s)
	}
}

// ErrSyncFailed marks a failure of the fsync itself, after which written data may be lost.
var ErrSyncFailed = errors.New("a sync failed")

// Sync makes the .log file's content durable.
func (s *Segment) Sync() error {
	return s.withFile(func(file disk.File) error {
		if err := file.Sync(); err != nil {
			return fmt.Errorf("%w: %w", ErrSyncFailed, err)
		}
		return nil
	})
}

// Flush writes the indexes out and returns the summary for the manifest, which holds
// once the log is synced. It is usable even with an error, since indexes that do
// not match are rebuilt. Appends go on meanwhile.
func (s *Segment) Flush() (Summary, error) {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	return s.flush(false)
}

// flush writes the indexes that have grown, or every one.
func (s *Segment) flush(all bool) (Summary, error) {
	s.mu.Lock()
	s.content.indexTime()
	summary, skip := s.content.summary(), s.closed != nil || s.mode.readOnly || s.IsArchived() || !all && s.folder.shortOfRoom()
	live := s.indexes()
	copies := [...]index{*live[0], *live[1], *live[2]}
	s.mu.Unlock()
	if skip {
		return summary, nil
	}
	for i := range copies {
		if len(copies[i].tail) == 0 && !all {
			continue
		}
		if err := copies[i].writeTail(s.folder.Pool.disk, s.indexPath(live[i])); err != nil {
			return summary, err
		}
		s.mu.Lock()
		live[i].markStored(copies[i].sum)
		s.mu.Unlock()
	}
	return summary, nil
}

// indexes returns the indexes that are kept up as batches arrive.
func (s *Segment) indexes() [3]*index {
	return [...]*index{&s.content.offsets, &s.content.times, &s.content.lines.index}
}

func (s *Segment) indexPath(t *index) string {
	if t.name == indexExt || t.name == timeIndexExt {
		return s.path(t.name)
	}
	return s.positionsPath(t.name)
}

// Modified returns the mtime of the .log file or, once that is unlinked, of the one that took its name.
func (s *Segment) Modified() (time.Time, error) {
	if archived := s.archived.Load(); archived != nil {
		if at, known := (*archived).Modified(); known {
			return at, nil
		}
	}
	// A cleaner, here or in another process, may be renaming both files just now.
	paths := []string{s.Path()}
	for i := 0; ; i++ {
		file, err := s.folder.Pool.disk.Stat(paths[i])
		if err == nil {
			return file.ModTime(), nil
		}
		if i == 0 {
			plain := s.pathWith(logExt, "")
			staged, retired := s.pathWith(logExt, s.suffixFor(stagedEnding)), s.pathWith(logExt, s.suffixFor(retiredEnding))
			paths = append(paths, staged, plain, retired, plain)
		}
		if !errors.Is(err, fs.ErrNotExist) || i == len(paths)-1 {
			return time.Time{}, err
		}
	}
}
