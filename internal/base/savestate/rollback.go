package savestate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// RollBack cuts off the writes that a predecessor had begun and not committed. The keeper has
// held the data folder's lock all along, so nobody else can have appended behind them.
func (s *State) RollBack() error {
	for _, record := range s.found[Append] {
		j := NewJournal(record)
		if !j.begun {
			continue
		}
		for _, end := range j.ends {
			if err := end.restore(); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("cannot undo a write that was under way: %w", err)
			}
		}
		j.route = nil // the write will be made anew
		j.Abort()
	}
	return nil
}

// restore works from the newest file down, so that a crash meanwhile leaves no hole.
func (e End) restore() error {
	entries, err := os.ReadDir(e.Folder)
	if err != nil {
		return err
	}
	// The names have a fixed width, so they sort as their offsets do.
	active, next := fmt.Sprintf("%020d.log", e.Segment), fmt.Sprintf("%020d.log", e.Offset)
	for _, entry := range slices.Backward(entries) {
		name := entry.Name()
		if len(name) != len(active) || filepath.Ext(name) != ".log" || name < active {
			continue
		}
		path, size := filepath.Join(e.Folder, name), int64(0)
		if name == active {
			size = e.Size
		}
		// A segment that starts at the end stays, empty, since a checkpoint may have listed it.
		if err = truncateSynced(path, size); err == nil && name > next {
			err = os.Remove(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// truncateSynced keeps a power cut from bringing the bytes back among those written in their place.
func truncateSynced(path string, size int64) error {
	if info, err := os.Stat(path); err != nil || info.Size() <= size {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(size), file.Sync(), file.Close())
}
