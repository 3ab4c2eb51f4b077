package local

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// load reads the metadata of every topic that is not known yet. One that cannot be
// used leaves the others working.
func (s *Store) load() error {
	broken := map[string]error{}
	err := s.eachFile(liveSuffix, func(name, path string) error {
		known, wasBroken := s.find(name)
		if known != nil {
			return nil
		}
		meta, err := readMetadata(s.disk, path)
		if err == nil {
			err = s.addTopic(name, meta)
		}
		// In a follower, the topic may just have been deleted.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			broken[name] = fault.Damaged.Errorf("the topic %s cannot be opened, and its files are left as they are: %w", name, err)
			if errors.Is(wasBroken, fault.NotFound) {
				s.report(name, broken[name])
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken, s.loaded = broken, true
	return nil
}

// recover tidies what a crash left, and starts the background work.
func (s *Store) recover(ctx context.Context) error {
	for _, step := range []func() error{s.load, s.finishDeletions, s.tidy, s.watermarks.Remove, s.state.open} {
		if err := step(); err != nil {
			return err
		}
	}
	s.txns = s.newCoordinator()
	// Cleaning and archiving need every log. A command that does neither opens only those that it uses.
	if s.jobs.cleans || s.archive.writer != nil {
		if err := s.openLogs(ctx); err != nil {
			return err
		}
	}
	wasClean, err := s.startEpoch(ctx)
	if err != nil {
		return err
	}
	s.startTransactions(wasClean)
	s.reserve.short.Store(true)
	if err := s.restoreReserve(); err != nil {
		s.report(s.dir, s.explainFull(err))
	}
	if s.jobs.cleans {
		s.jobs.retention.within(min(s.retentionInterval(), firstRetentionDelay))
	}
	return nil
}

func (s *Store) openLogs(ctx context.Context) error {
	return s.eachPart(s.allParts(), func(p *part) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := p.openForWriting(); err != nil {
			p.report(err)
		}
		return nil
	})
}

func (s *Store) finishDeletions() error {
	return s.eachFile(deletedSuffix, func(name, path string) error {
		// A name is reused only once this file is gone, unless someone restored the topic by hand.
		if _, err := s.find(name); !errors.Is(err, fault.NotFound) {
			return nil
		}
		meta, err := readMetadata(s.disk, path)
		if errors.Is(err, fault.Damaged) {
			s.report(name, err) // its folders are then reported as strays
			return nil
		}
		if err != nil {
			return err
		}
		s.unfinished[name] = meta
		if err := s.withRoom(func() error { return s.finishDeletion(name) }); err != nil {
			s.report(name, err)
		}
		return nil
	})
}

// tidy removes unfinished files, deleted folders and the empty folders of a creation that never committed.
func (s *Store) tidy() error {
	entries, err := s.disk.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name, path := entry.Name(), s.path(entry.Name())
		stem, isTemp := strings.CutSuffix(name, disk.TempSuffix)
		var err error
		switch {
		case !entry.IsDir() && isTemp && strings.HasSuffix(stem, liveSuffix):
			err = s.disk.Remove(path)
		case entry.IsDir() && isTrashName(name):
			s.addTrash(trashItem{path: path, due: s.now(), unlink: func() error { return disk.RemoveTree(s.disk, path) }})
		case entry.IsDir() && s.isStray(name):
			if err = s.disk.Remove(path); errors.Is(err, syscall.ENOTEMPTY) {
				err = errStray(path)
			}
		}
		if err != nil {
			s.report(path, err)
		}
	}
	return nil
}

// isStray reports whether name is that of a partition's folder which no topic claims.
func (s *Store) isStray(name string) bool {
	topicName, number, ok := partition.ParseFolderName(name)
	if _, deleting := s.unfinished[topicName]; !ok || deleting || name == state.FolderName {
		return false
	}
	t, err := s.find(topicName)
	return errors.Is(err, fault.NotFound) || err == nil && number >= t.Info().Partitions
}

func errStray(path string) error {
	return fault.Exists.Errorf("%s holds files, but no topic's metadata lists it; it is left as it is", path).
		Remedy("to add it to its topic, unmount and run topicfs check --repair; otherwise move it away")
}
