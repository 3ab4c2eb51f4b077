// Package watermark tells the processes that read a data folder where its writer has committed each log.
//
// A write lies in the segment files before it is known to succeed. It is cut off again if another
// partition's share fails, or if the server dies first. So the writer keeps Kafka's high watermark of
// each partition in a file that it has mapped, which costs an append no system call, and says there
// when a write is under way. Only then does a reader stop at the watermark. Otherwise it goes by the
// segment files, so that a table which is missing or out of date hides nothing.
package watermark

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"topicfs/internal/base/disk"
)

// The file is a row of slots, one for each partition that has been written to.
const (
	fileName  = "topicfs.watermarks"
	slotBytes = 32
	// maxSlots is above the most partitions that a folder may have.
	maxSlots = 1 << 17

	// A slot has these words, in the machine's byte order. The sequence is odd while a write is under way.
	keyAt, sequenceAt, offsetAt = 0, 8, 16
)

// None is what Committed returns if all that was measured is committed.
const None = math.MaxInt64

// Table is a data folder's watermarks. It is safe for concurrent use.
type Table struct {
	disk disk.FS
	path string
	// scope is part of each key. A table means nothing after a power cut, or in a copy of the folder.
	scope string

	writer writer

	mu        sync.Mutex
	positions map[uint64]int64 // of the slots by their keys, as a reader has last found them
}

// In returns a folder's table, and touches nothing yet.
func In(fsys disk.FS, dir string) *Table {
	return &Table{disk: fsys, path: filepath.Join(dir, fileName), scope: Scope(fsys, dir)}
}

// Scope differs for each copy of a folder, and after each boot.
func Scope(fsys disk.FS, dir string) string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, the folder alone must do
	if info, err := fsys.Stat(dir); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return string(boot) + fmt.Sprint(stat.Dev, stat.Ino)
		}
	}
	return string(boot)
}

// Mark is one partition's watermark. A writer may use a nil one, which notes nothing.
type Mark struct {
	table *Table
	key   uint64

	// Of the writer, who calls one method at a time.
	position int64 // of its slot, if claimed
	claimed  bool
	sequence uint64
}

// Of returns the watermark of a partition.
func (t *Table) Of(topicID [16]byte, partition int) *Mark {
	hash := sha256.Sum256(fmt.Appendf(nil, "%s %x %d", t.scope, topicID, partition))
	// The key is never 0, which is what a read past the file's end gives.
	return &Mark{table: t, key: binary.NativeEndian.Uint64(hash[:]) | 1<<63}
}

// slot is a Mark as a reader finds it, and zero if there is none.
type slot struct {
	sequence uint64
	offset   int64
}

// Committed calls measure, which finds the size of a segment file, and returns the offset at which a
// reader of those bytes must stop.
func (m *Mark) Committed(measure func() error) (offset int64, err error) {
	before, err := m.read()
	if err == nil {
		err = measure()
	}
	if err != nil {
		return 0, err
	}
	switch after, err := m.read(); {
	case err != nil:
		return 0, err
	case after == before && after.sequence%2 == 0:
		return None, nil
	case after == slot{}: // the writer has gone meanwhile
		return m.Committed(measure)
	default:
		return after.offset, nil
	}
}

// read opens the file anew each time, since each writer makes its own.
func (m *Mark) read() (slot, error) {
	file, err := m.table.disk.Open(m.table.path, disk.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return slot{}, nil
	} else if err != nil {
		return slot{}, err
	}
	defer file.Close()
	// A read may catch the writer halfway through a change, so a slot is trusted only if two reads in a row agree.
	var found [3]slot
	for i := range found {
		if found[i], err = m.find(file); err != nil || i > 0 && found[i] == found[i-1] {
			return found[i], err
		}
	}
	// The writer is too busy for two to agree, so a write counts as under way. One torn offset cannot spoil the median.
	offsets := []int64{found[0].offset, found[1].offset, found[2].offset}
	slices.Sort(offsets)
	return slot{sequence: found[2].sequence | 1, offset: offsets[1]}, nil
}

func (m *Mark) find(file disk.File) (slot, error) {
	t := m.table
	t.mu.Lock()
	defer t.mu.Unlock()
	found, ok, err := m.readSlot(file)
	if !ok && err == nil {
		if err = t.index(file); err == nil {
			found, _, err = m.readSlot(file)
		}
	}
	return found, err
}

// readSlot reports false unless the slot is where it was.
func (m *Mark) readSlot(file disk.File) (found slot, ok bool, err error) {
	var words [slotBytes]byte
	if _, err := file.ReadAt(words[:], m.table.positions[m.key]); err != nil && !errors.Is(err, io.EOF) {
		return slot{}, false, err
	}
	word := func(at int) uint64 { return binary.NativeEndian.Uint64(words[at:]) }
	if word(keyAt) != m.key {
		return slot{}, false, nil
	}
	return slot{word(sequenceAt), int64(word(offsetAt))}, true, nil
}

func (t *Table) index(file disk.File) error {
	slots, err := io.ReadAll(io.NewSectionReader(file, 0, maxSlots*slotBytes))
	t.positions = map[uint64]int64{}
	for at := 0; at+slotBytes <= len(slots); at += slotBytes {
		t.positions[binary.NativeEndian.Uint64(slots[at+keyAt:])] = int64(at)
	}
	return err
}
