package segment

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"os"
	"sort"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// StillOpen stands for the next segment's base where there is none.
const StillOpen = -1

// OpenExternal opens an external segment: a broker's .log file, whose name ends in suffix.
// It trusts the broker's indexes as far as they look valid; CatchUp reads the rest.
func OpenExternal(folder *Folder, base int64, suffix string, file fs.FileInfo) *Segment {
	// Position indexes are cached by generation, so it must change with the file.
	generation := crc32.Checksum(fmt.Appendf(nil, "%d %d", file.Size(), file.ModTime().UnixNano()), castagnoli)
	s := Open(folder, Empty(base, generation))
	s.suffix, s.external = suffix, file
	if hinted, ok := s.readHints(); ok {
		s.mu.Lock()
		s.content = hinted
		s.mu.Unlock()
	}
	return s
}

// readHints trusts the broker's indexes up to the last entry but one, since a live
// broker may not have written the last one's time entry yet.
func (s *Segment) readHints() (content, bool) {
	c := contentOf(Empty(s.base, s.generation), s.mode)
	var entry indexEntry
	offsetEntries := s.countEntries(indexExt, offsetEntryBytes, 1, func(e []byte) bool {
		position := s.decodeEntry(e).position
		return position > 0 && position < s.external.Size()
	}, func(e []byte) { entry = s.decodeEntry(e) })
	timeEntries := s.countEntries(timeIndexExt, timeEntryBytes, 0, func(e []byte) bool {
		timed := s.decodeTimeEntry(e)
		return timed.timestamp != 0 && timed.last <= entry.last
	}, func(e []byte) { c.maxTimestamp = s.decodeTimeEntry(e).timestamp })
	if offsetEntries == 0 {
		return c, false
	}

	scanner := s.scanAt(boundary{offset: s.base, position: entry.position}, s.external.Size())
	defer scanner.Close()
	for scanner.offset <= entry.last {
		if b, err := scanner.Next(context.Background(), entry.last+1); err != nil || b.MaxTimestamp() > c.maxTimestamp {
			return c, false
		}
	}
	c.end, c.indexedTimestamp = boundary{offset: scanner.offset, position: scanner.position}, c.maxTimestamp
	c.offsets = storedIndex(indexExt, checksum{Bytes: uint32(offsetEntries * offsetEntryBytes)})
	c.times = storedIndex(timeIndexExt, checksum{Bytes: uint32(timeEntries * timeEntryBytes)})
	c.offsets.unverified, c.times.unverified = true, true
	return c, scanner.offset == entry.last+1
}

// countEntries counts an index's entries, leaving out the padding and the final spare
// ones, and passes the last that it counted to last. An index that cannot be read has none.
func (s *Segment) countEntries(ext string, size, spare int, isReal func([]byte) bool, last func([]byte)) int {
	file, err := s.folder.Pool.disk.Open(s.path(ext), disk.ReadOnly)
	if err != nil {
		return 0
	}
	defer closeQuietly(file)
	bytes, err := file.Size()
	if err != nil {
		return 0
	}
	entry := make([]byte, size)
	read := func(i int) bool {
		_, err := file.ReadAt(entry, int64(i*size))
		return err == nil && isReal(entry)
	}
	count := sort.Search(int(min(bytes, math.MaxInt32))/size, func(i int) bool { return !read(i) }) - spare
	if count <= 0 || !read(count-1) {
		return 0
	}
	last(entry)
	return count
}

// CatchUp scans what the broker has written since the last call. next is the base
// of the following segment, or StillOpen. In an open segment, what looks unfinished
// is taken for the end, unless it lies below flushed, the broker's recovery point.
func (s *Segment) CatchUp(next, flushed int64) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.nextBase.Store(next)
	size, err := s.fileSize()
	if err != nil {
		return err
	}
	if size < s.end().position {
		return s.ErrTruncated()
	}
	if err := s.CheckKeptIn(s); err != nil {
		return err
	}
	err = s.scanInto(&s.content, size, math.MaxInt64, nil, func(scanner *Scanner, d *damage) (int64, error) {
		if !d.last {
			return 0, nil
		}
		expected := flushed
		if next != StillOpen {
			expected = next
		}
		if d.start.offset >= expected && scanner.isUnfinished(d) {
			return 0, io.EOF
		}
		d.resume.offset = max(d.start.offset+1, expected)
		return 0, nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.content.end.offset = max(s.content.end.offset, next)
	}
	return err
}

// isUnfinished reports whether the last stretch of a file is a batch that is being
// written or that a crash tore, or the zeros of a preallocated file.
func (sc *Scanner) isUnfinished(d *damage) bool {
	header, err := sc.headerAt(d.start.position, d.resume.position)
	if err != nil {
		return true
	}
	zeros, err := sc.endsInZeros(d.start.position, d.start.position+int64(header.Size()))
	return zeros || err != nil
}

// Is reports whether file is the one that the segment was opened from. The size is
// compared too, because a new file may get a deleted one's inode number.
func (s *Segment) Is(file fs.FileInfo) bool {
	return os.SameFile(s.external, file) && file.Size() >= s.end().position
}

// findRenamed finds the files again after a live broker has renamed them, and
// fails if the cleaner has put another file under the name. It needs mu.
func (s *Segment) findRenamed() error {
	if s.external == nil {
		return nil
	}
	for _, suffix := range []string{s.suffix, "", retiredEnding} {
		file, err := s.folder.Pool.disk.Stat(s.pathWith(logExt, suffix))
		if err == nil && os.SameFile(s.external, file) && file.Size() >= s.content.end.position {
			s.suffix = suffix
			return nil
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fault.Stale.Errorf("the broker has cleaned %s away", s.pathWith(logExt, "")).Remedy("open the file again")
}
