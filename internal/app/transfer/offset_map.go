package transfer

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sort"

	"github.com/edsrzf/mmap-go"

	"topicfs/internal/base/disk"
)

// run says that the source's records from one offset on lie in the destination from another, until the next run.
type run struct{ source, dest int64 }

const runBytes = 16

// offsetMap is a partition's runs in rising order, each as two big-endian numbers. It
// gains one for each gap in the source, so it is mapped from its file and not held in memory.
type offsetMap struct {
	runs   []byte
	mapped mmap.MMap
}

func sameOffsets() *offsetMap { return &offsetMap{runs: make([]byte, runBytes)} }

func openOffsetMap(path string) (*offsetMap, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &offsetMap{}, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	m := &offsetMap{}
	if info, err := file.Stat(); err != nil || info.Size() < runBytes {
		return m, err
	}
	if m.mapped, err = mmap.Map(file, mmap.RDONLY, 0); err != nil {
		return nil, err
	}
	// A power cut may leave zeros in place of runs whose records were never sent.
	for m.runs = m.mapped; m.len() > 1 && m.at(m.len()-1).dest == 0; {
		m.runs = m.runs[:(m.len()-1)*runBytes]
	}
	return m, nil
}

func (m *offsetMap) close() {
	if m.mapped != nil {
		_ = m.mapped.Unmap() // it was only read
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

// startRuns durably makes a map of one run.
func startRuns(path string, first run) error { return writeRuns(path, 0, []run{first}) }

// appendRuns durably puts runs in place of any that start where they do, or later.
func appendRuns(path string, runs []run) error {
	if len(runs) == 0 {
		return nil
	}
	m, err := openOffsetMap(path)
	if err != nil {
		return err
	}
	kept := m.countWhile(func(r run) bool { return r.dest < runs[0].dest && r.source <= runs[0].source })
	m.close()
	return writeRuns(path, kept, runs)
}

func writeRuns(path string, kept int, runs []run) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	encoded := make([]byte, 0, len(runs)*runBytes)
	for _, r := range runs {
		encoded = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(encoded, uint64(r.source)), uint64(r.dest))
	}
	if err = file.Truncate(int64(kept) * runBytes); err == nil {
		_, err = file.Write(encoded)
	}
	if err == nil && kept == 0 {
		err = disk.OS{}.SyncDir(filepath.Dir(path))
	}
	return errors.Join(err, file.Sync(), file.Close())
}
