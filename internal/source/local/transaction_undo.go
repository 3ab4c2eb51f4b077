package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/partition"
)

// undoTransactions rolls back those that a crash cut short. It runs before any log is opened.
func (s *Store) undoTransactions() error {
	entries, err := s.disk.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := s.path(entry.Name())
		switch {
		case entry.IsDir():
		case strings.HasSuffix(path, undoSuffix+disk.TempSuffix):
			err = s.disk.Remove(path)
		case strings.HasSuffix(path, undoSuffix):
			err = s.withRoom(func() error { return s.undoTransaction(path) })
		}
		if err != nil {
			return fmt.Errorf("cannot undo a transaction that a crash cut short: %w", err)
		}
	}
	return nil
}

func (s *Store) undoTransaction(path string) error {
	txn := &transaction{store: s}
	payload, err := disk.ReadMirrored(s.disk, path)
	if errors.Is(err, fault.Damaged) || err == nil && json.Unmarshal(payload, &txn.undo) != nil {
		s.report(path, fault.Damaged.Errorf("it cannot be read, so the output of one batch may be stored twice").Remedy("remove it"))
		return nil
	} else if err != nil {
		return err
	}
	for _, t := range s.allTopics() {
		if idOf(t) == txn.undo.Input {
			txn.input = t
		}
		if idOf(t) != txn.undo.Output {
			continue
		}
		for _, end := range txn.undo.Ends {
			if end.Partition < 0 || end.Partition >= len(t.parts()) {
				continue
			}
			if err := t.parts()[end.Partition].undoAppend(end); err != nil {
				return err
			}
		}
	}
	return txn.Abort()
}

// undoAppend cuts the log back, unless a version that knows no transactions has had the folder
// since the crash. That one has shown the records, and may have put others behind them.
func (p *part) undoAppend(end undoEnd) error {
	s := p.store
	log, err := partition.Open(p.dir, partition.Options{
		Pool: s.pool, Settings: p.topic.Info().Settings, Now: s.now, ReadOnly: true, Warn: func(error) {},
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fault.Damaged) {
		return nil // opening it for good reports that
	} else if err != nil {
		return err
	}
	_, next := log.Bounds()
	checkpointed := next - log.Unsynced()
	log.Discard(fault.Closed)
	if checkpointed > end.Offset || next > end.Offset+end.Records {
		p.report(fault.Stale.Errorf("another version has used the log since a crash, so the records from offset %d on are kept, and some may come twice", end.Offset))
		return nil
	}
	return cutLog(s.disk, p.dir, end)
}

// cutLog works from the newest file down, so that a crash meanwhile leaves no hole.
func cutLog(fsys disk.FS, dir string, end undoEnd) error {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return err
	}
	// The names have a fixed width, so they sort as their offsets do.
	active, next := fmt.Sprintf("%020d.log", end.Segment), fmt.Sprintf("%020d.log", end.Offset)
	for _, entry := range slices.Backward(entries) {
		name := entry.Name()
		if len(name) != len(active) || filepath.Ext(name) != ".log" || name < active {
			continue
		}
		path, size := filepath.Join(dir, name), int64(0)
		if name == active {
			size = end.Size
		}
		// A segment that starts at the end stays, empty, since a checkpoint may have listed it.
		if err = shrinkDurably(fsys, path, size); err == nil && name > next {
			err = fsys.Remove(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// shrinkDurably syncs even a file that is short enough, since a killed process may have cut it.
func shrinkDurably(fsys disk.FS, path string, size int64) error {
	file, err := fsys.Open(path, disk.ReadWrite)
	if err != nil {
		return err
	}
	was, err := file.Size()
	if err == nil && was > size {
		err = file.Truncate(size)
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
