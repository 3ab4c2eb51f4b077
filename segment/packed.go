package segment

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"time"
)

// PackedGeneration is the generation that marks the same records in fewer batches. It is a
// hash of the summary, so the manifest needs no new field for it, and the generations that a
// version without packing counts out are not taken for it. It leaves them 2^31 to count on.
func (s Summary) PackedGeneration() uint32 {
	const lowest = 1 << 30
	var fields []byte
	for _, field := range []int64{s.Base, s.Next, s.LineBytes} {
		fields = binary.BigEndian.AppendUint64(fields, uint64(field))
	}
	return lowest + crc32.Checksum(fields, castagnoli)%lowest
}

// OffsetNear returns the offset of a batch that starts shortly before a position in the file.
func (s *Segment) OffsetNear(position int64) (int64, error) {
	before, _, err := (&Ruler{segment: s, ofLines: true}).around(func(m boundary) bool { return m.position > position })
	return before.offset, err
}

// Modified returns the mtime of the .log file or, once that is unlinked, of the one that took its name.
func (s *Segment) Modified() (time.Time, error) {
	// A cleaner, here or in another process, may be renaming both files just now.
	paths := []string{s.Path()}
	for i := 0; ; i++ {
		file, err := s.folder.Pool.disk.Stat(paths[i])
		if err == nil {
			return file.ModTime(), nil
		}
		if i == 0 {
			plain := s.pathWith(logExt, "")
			paths = append(paths, s.pathWith(logExt, s.suffixFor(stagedEnding)), plain, s.pathWith(logExt, s.suffixFor(retiredEnding)), plain)
		}
		if !errors.Is(err, fs.ErrNotExist) || i == len(paths)-1 {
			return time.Time{}, err
		}
	}
}
