package transfer

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"sort"

	"topicfs/internal/base/disk"
)

// run says that the source's records from one offset on lie in the destination from another, until the next run.
type run struct{ source, dest int64 }

const runBytes = 16

// offsetMap is a partition's runs in rising order, each as two big-endian numbers. It
// gains one for each gap in the source, so it is mapped from its file and not held in memory.
type offsetMap struct {
	runs   []byte
	mapped disk.Mapping
}

func sameOffsets() *offsetMap { return &offsetMap{runs: make([]byte, runBytes)} }

func (m *offsetMap) close() {
	if m.mapped != nil {
		_ = m.mapped.Close() // it was only read
	}
}

func (m *offsetMap) len() int { return len(m.runs) / runBytes }

func (m *offsetMap) at(i int) run {
	entry := m.runs[i*runBytes:]
	return run{int64(binary.BigEndian.Uint64(entry)), int64(binary.BigEndian.Uint64(entry[8:]))}
}

func (m *offsetMap) countWhile(holds func(run) bool) int {
	return sort.Search(m.len(), func(i int) bool { return !holds(m.at(i)) })
}

// toSource says which record a destination's offset holds, unless it lies before the first run.
func (m *offsetMap) toSource(dest int64) (source int64, known bool) {
	count := m.countWhile(func(r run) bool { return r.dest <= dest })
	if count == 0 {
		return 0, false
	}
	r := m.at(count - 1)
	return r.source + dest - r.dest, true
}

// toDest returns where the first record at or after a source's offset lies, in a copy that has reached a position.
func (m *offsetMap) toDest(source int64, at position) int64 {
	if source >= at.Next || m.len() == 0 {
		return at.End
	}
	count, dest := m.countWhile(func(r run) bool { return r.source <= source }), at.End
	if count < m.len() {
		dest = min(dest, m.at(count).dest)
	}
	if count > 0 {
		r := m.at(count - 1)
		dest = min(dest, r.dest+source-r.source)
	}
	return dest
}

// offsetFile is where a partition's offsetMap is stored.
type offsetFile struct {
	disk disk.FS
	path string
}

func (f offsetFile) open() (*offsetMap, error) {
	file, err := f.disk.Open(f.path, disk.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return &offsetMap{}, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	mapped, err := file.Map(int(size))
	if err != nil {
		return nil, err
	}
	return &offsetMap{runs: mapped.Bytes(), mapped: mapped}, nil
}

// repair cuts the file where its runs stop rising. A power cut during a write can leave zeros anywhere
// in what was written, and a search would trip over them. The records of those runs were never sent.
func (f offsetFile) repair() error {
	m, err := f.open()
	if err != nil {
		return err
	}
	kept, all := 1, m.len()
	for kept < all && m.at(kept).dest > m.at(kept-1).dest {
		kept++
	}
	m.close()
	if kept >= all {
		return nil
	}
	return f.write(kept)
}

// append durably puts runs in place of any that start where they do, or later.
func (f offsetFile) append(runs []run) error {
	if len(runs) == 0 {
		return nil
	}
	m, err := f.open()
	if err != nil {
		return err
	}
	kept := m.countWhile(func(r run) bool { return r.dest < runs[0].dest && r.source <= runs[0].source })
	m.close()
	return f.write(kept, runs...)
}

// write durably puts runs in place of all but the first kept ones.
func (f offsetFile) write(kept int, runs ...run) error {
	mode, at := disk.ReadWrite, int64(kept)*runBytes
	if kept == 0 {
		mode = disk.Create
	}
	file, err := f.disk.Open(f.path, mode)
	if err != nil {
		return err
	}
	encoded := make([]byte, 0, len(runs)*runBytes)
	for _, r := range runs {
		encoded = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(encoded, uint64(r.source)), uint64(r.dest))
	}
	if err = file.Truncate(at); err == nil {
		_, err = file.WriteAt(encoded, at)
	}
	if err == nil && kept == 0 {
		err = f.disk.SyncDir(filepath.Dir(f.path))
	}
	return errors.Join(err, file.Sync(), file.Close())
}
