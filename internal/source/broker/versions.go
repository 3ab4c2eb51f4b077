package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

const versionSuffix = ".part"

var errReplaced = fault.Stale.Errorf("the broker has replaced a segment's file").Remedy("open the file again")

// fileVersion stays the same for as long as a .log file only grows.
type fileVersion struct {
	// The cleaner writes a new file. It may get an old inode number, but not with its birth time.
	Inode uint64 `json:"inode"`
	Born  int64  `json:"born"`
	// A truncation keeps the file, and leaves no trace in it.
	Truncations int `json:"truncations"`
}

// observation is how a file ended when it was last looked at. If the same bytes no
// longer lie there, it has been truncated since.
type observation struct {
	fileVersion
	Size    int64  `json:"size"`
	TailCRC uint32 `json:"tail_crc"`
}

// versions keeps the last observation of each part of a partition. It also stores
// them in the cache folder, so that a truncation between two mounts is noticed.
type versions struct {
	dir string // "" if there is no cache

	mu   sync.Mutex
	last map[int64]observation // by the part's first offset
}

// observe returns the version of a segment's file, and whether that has just been found truncated.
func (v *versions) observe(s *segment.Segment, first int64) (_ fileVersion, truncated bool, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	file, now, err := openSegment(s)
	if err != nil {
		return fileVersion{}, false, err
	}
	defer file.Close()
	last := v.load(first)
	if now.Inode == last.Inode && now.Born == last.Born {
		crc, err := tailCRC(file, last.Size)
		if err != nil && !errors.Is(err, io.EOF) {
			return fileVersion{}, false, err
		}
		truncated = err != nil || crc != last.TailCRC
		if !truncated && now.Size <= last.Size {
			return last.fileVersion, false, nil
		}
		now.Truncations = last.Truncations
		if truncated {
			now.Truncations++
			now.Size = 0 // the segment may still describe the old content
		}
	}
	if now.TailCRC, err = tailCRC(file, now.Size); err != nil {
		return fileVersion{}, false, err
	}
	v.store(first, now)
	return now.fileVersion, truncated, nil
}

// openSegment returns a segment's file, with its identity and the size of its whole batches.
func openSegment(s *segment.Segment) (*os.File, observation, error) {
	file, err := os.Open(s.Path())
	if lasting, swapped := strings.CutSuffix(s.Path(), ".swap"); swapped && errors.Is(err, fs.ErrNotExist) {
		file, err = os.Open(lasting) // the cleaner has finished since the segment was last read
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = errReplaced
	}
	if err != nil {
		return nil, observation{}, err
	}
	now := observation{Size: s.Summary().Bytes}
	info, err := file.Stat()
	if err == nil && !s.Is(info) {
		err = errReplaced
	}
	var stat unix.Statx_t
	if err == nil {
		err = unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &stat)
	}
	if err != nil {
		return nil, now, errors.Join(err, file.Close())
	}
	now.Inode = stat.Ino
	if stat.Mask&unix.STATX_BTIME != 0 {
		now.Born = stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
	}
	return file, now, nil
}

// tailCRC covers enough to include a batch header or two, with their CRCs and leader
// epochs, at a producer's default batch size.
func tailCRC(file *os.File, size int64) (uint32, error) {
	const tailBytes = 32 << 10
	tail := make([]byte, min(size, tailBytes))
	_, err := file.ReadAt(tail, size-int64(len(tail)))
	return crc32.ChecksumIEEE(tail), err
}

func (v *versions) path(first int64) string {
	return filepath.Join(v.dir, fmt.Sprintf("%020d%s", first, versionSuffix))
}

// load takes a missing or unreadable cache file for a part that was never seen.
func (v *versions) load(first int64) observation {
	last, known := v.last[first]
	if !known && v.dir != "" {
		if stored, err := os.ReadFile(v.path(first)); err != nil || json.Unmarshal(stored, &last) != nil || last.Size < 0 {
			return observation{}
		}
	}
	return last
}

// store ignores a cache that cannot be written: this mount still remembers.
func (v *versions) store(first int64, now observation) {
	if v.last == nil {
		v.last = map[int64]observation{}
	}
	v.last[first] = now
	if encoded, err := json.Marshal(now); err == nil && v.dir != "" {
		if staged := v.path(first) + ".tmp"; os.WriteFile(staged, encoded, 0o600) == nil {
			_ = os.Rename(staged, v.path(first))
		}
	}
}

// prune forgets the parts that are gone. Those past the last listed one stay, since
// they may be new, or hidden by an open transaction.
func (v *versions) prune(listed []int64) {
	gone := func(first int64) bool {
		at, found := slices.BinarySearch(listed, first)
		return !found && at < len(listed)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.last, func(first int64, _ observation) bool { return gone(first) })
	entries, _ := os.ReadDir(v.dir) // without a cache there is nothing to remove
	for _, entry := range entries {
		digits, ours := strings.CutSuffix(entry.Name(), versionSuffix)
		if first, err := strconv.ParseInt(digits, 10, 64); ours && err == nil && gone(first) {
			_ = os.Remove(v.path(first))
		}
	}
}
