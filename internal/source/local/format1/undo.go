package format1

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

const undoSuffix = ".undo"

// Undo is an undo log: a mirrored file at the root, which a transaction made before its first change and removed as its commit.
type Undo struct {
	// The transaction moves a group of the input from some offsets to others, by partition. Input and Output are topics' ids.
	Input  string        `json:"input"`
	Group  string        `json:"group"`
	From   map[int]int64 `json:"from"`
	To     map[int]int64 `json:"to"`
	Output string        `json:"output"`
	Ends   []End         `json:"ends"`
}

// End is where a partition of the output ended before the transaction: its offset, and its last segment's base and size.
type End struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset"`
	Segment   int64 `json:"segment"`
	Size      int64 `json:"size"`
}

// ReadUndos returns a folder's undo logs. It tells report of those that are damaged.
func ReadUndos(fsys disk.FS, dir string, report func(error)) (undos []Undo, err error) {
	err = eachFile(fsys, dir, undoSuffix, func(path string) error {
		var undo Undo
		payload, err := disk.ReadMirrored(fsys, path)
		switch {
		case errors.Is(err, fs.ErrNotExist): // a writer has just committed
		case errors.Is(err, fault.Damaged), err == nil && json.Unmarshal(payload, &undo) != nil:
			report(fault.Damaged.Errorf("%s cannot be read, so the output of one batch may be stored twice", path))
		case err != nil:
			return err
		default:
			undos = append(undos, undo)
		}
		return nil
	})
	return undos, err
}

// RemoveUndos leaves it to the caller to sync the folder.
func RemoveUndos(fsys disk.FS, dir string) error {
	return errors.Join(eachFile(fsys, dir, undoSuffix+disk.TempSuffix, fsys.Remove), eachFile(fsys, dir, undoSuffix, fsys.Remove))
}

func eachFile(fsys disk.FS, dir, suffix string, visit func(path string) error) error {
	entries, err := fsys.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && strings.HasSuffix(entry.Name(), suffix) && !entry.IsDir() {
			err = visit(filepath.Join(dir, entry.Name()))
		}
	}
	return err
}

// moveBack passes over the partitions in which the group does not stand where the transaction put it.
func (u *Undo) moveBack(topicID, group string, offsets []int64) {
	for number, next := range offsets {
		if to, moved := u.To[number]; moved && next == to && u.Input == topicID && u.Group == group {
			offsets[number] = u.From[number]
		}
	}
}
