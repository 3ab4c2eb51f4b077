package segment

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"runtime/debug"
	"sort"

	"topicfs/internal/base/disk"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// errBadIndex says that an index file must be built again.
var errBadIndex = errors.New("the index is missing or fails its checksum")

// checksum covers the first Bytes of a file. Whatever follows them, such as
// padding or entries from just before a crash, is ignored.
type checksum struct{ Bytes, CRC uint32 }

// index holds entries of one size, the older ones in a file that is mapped
// read-only and the newest in memory. Nothing is written through a mapping,
// because on a full disk that kills the process. The segment's mu guards it.
type index struct {
	name    string   // its file's extension or, for a position index, its measure
	sum     checksum // of all entries
	stored  checksum // of those in the file
	mapping disk.Mapping
	tail    []byte
	// unverified says that the file is a broker's, whose CRC nobody knows.
	unverified bool
}

func storedIndex(name string, sum checksum) index { return index{name: name, sum: sum, stored: sum} }

// add appends an entry. The CRC is taken from the copy, so that entry can stay on the stack.
func (t *index) add(entry []byte) {
	t.tail = append(t.tail, entry...)
	t.sum = checksum{Bytes: t.sum.Bytes + uint32(len(entry)), CRC: crc32.Update(t.sum.CRC, castagnoli, t.tail[len(t.tail)-len(entry):])}
}

func (t *index) count(size int) int { return int(t.sum.Bytes) / size }

// entry needs a loaded index.
func (t *index) entry(i, size int) []byte {
	at := i * size
	if stored := int(t.stored.Bytes); at >= stored {
		return t.tail[at-stored:][:size]
	}
	return t.mapping.Bytes()[at:][:size]
}

// bisect returns the entries on either side of the point where reached turns
// true. Either is nil if there is none.
func (t *index) bisect(size int, reached func(entry []byte) bool) (before, after []byte) {
	count := t.count(size)
	i := sort.Search(count, func(i int) bool { return reached(t.entry(i, size)) })
	if i > 0 {
		before = t.entry(i-1, size)
	}
	if i < count {
		after = t.entry(i, size)
	}
	return before, after
}

func (t *index) loaded() bool { return t.mapping != nil || t.stored.Bytes == 0 }

// load maps the file and verifies it.
func (t *index) load(fsys disk.FS, path string) error {
	file, err := fsys.Open(path, disk.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", path, errBadIndex)
	}
	if err != nil {
		return err
	}
	defer closeQuietly(file)
	size, err := file.Size()
	if err != nil {
		return err
	}
	if size >= int64(t.stored.Bytes) {
		if t.mapping, err = file.Map(int(t.stored.Bytes)); err != nil {
			return err
		}
		if t.unverified {
			return nil
		}
		var actual uint32
		err = catchSIGBUS(func() { actual = crc32.Checksum(t.mapping.Bytes(), castagnoli) })
		if err == nil && actual == t.stored.CRC {
			return nil
		}
		t.unmap()
	}
	return fmt.Errorf("%s: %w", path, errBadIndex)
}

func (t *index) unmap() {
	if t.mapping != nil {
		closeQuietly(t.mapping)
		t.mapping = nil
	}
}

// writeTail brings the file up to date with a copy of an index. It syncs, so that
// a power cut costs no rebuild and leaves nothing that looks like damage.
func (t *index) writeTail(fsys disk.FS, path string) error {
	mode := disk.ReadWrite
	if t.stored.Bytes == 0 {
		mode = disk.Create
	}
	file, err := fsys.Open(path, mode)
	if mode != disk.Create && errors.Is(err, fs.ErrNotExist) {
		file, err = fsys.Open(path, disk.Create) // it will fail its checksum when used
	}
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(t.tail, int64(t.stored.Bytes)); err == nil && mode != disk.Create {
		err = file.Truncate(int64(t.sum.Bytes))
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// markStored notes that the entries up to sum are now in the file.
func (t *index) markStored(sum checksum) {
	t.unmap()
	t.tail = bytes.Clone(t.tail[sum.Bytes-t.stored.Bytes:])
	t.stored = sum
}

// catchSIGBUS turns the signal that comes from reading a mapping of a failing
// or truncated file into an error.
func catchSIGBUS(read func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = errBadIndex
		default:
			panic(cause) // a bug, not disk trouble
		}
	}()
	read()
	return nil
}
