package partition

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"topicfs/internal/base/disk"
)

// CommitHook ties an append to a note that is kept elsewhere. If the process dies after Begin and before
// Commit, whoever finds the note passes each of its ends to Truncate. All methods are called
// under the append locks, so the logs then hold nothing else past those ends, and nobody has read it.
type CommitHook interface {
	// NoteEnd comes first, for each write in order.
	NoteEnd(write int, end End)
	// Begin comes before the first byte is written.
	Begin()
	// Commit comes once all records are written, and before any is published.
	// After a failure it comes with none, once the logs are rolled back.
	Commit(records int)
}

// End is where a log ended before an append.
type End struct {
	Folder string
	Offset int64
	// Segment is the active segment's base offset, and Size that of its .log file.
	Segment, Size int64
}

// Truncate durably cuts a log that is not open back to an earlier end. A log that is gone is no error.
// It works from the newest file down, so that a crash meanwhile leaves no hole, and may be repeated.
func Truncate(fsys disk.FS, end End) error {
	entries, err := fsys.ReadDir(end.Folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// The names have a fixed width, so they sort as their offsets do.
	active, next := fmt.Sprintf("%020d.log", end.Segment), fmt.Sprintf("%020d.log", end.Offset)
	for _, entry := range slices.Backward(entries) {
		name := entry.Name()
		if len(name) != len(active) || filepath.Ext(name) != ".log" || name < active {
			continue
		}
		path, size := filepath.Join(end.Folder, name), int64(0)
		if name == active {
			size = end.Size
		}
		err := shrinkDurably(fsys, path, size)
		// A segment that starts at the end stays, empty, since a checkpoint may have listed it.
		if err == nil && name > next {
			err = fsys.Remove(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// shrinkDurably syncs even a file that is short enough. A killed process may have cut it without
// a sync, and a power cut would then bring the old bytes back among those written in their place.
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
