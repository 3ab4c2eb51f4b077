package disk

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"sync/atomic"
	"time"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"
)

// OS is the real filesystem.
type OS struct{}

// Open implements FS.
func (OS) Open(path string, mode Mode) (File, error) {
	file, err := open(path, int(mode))
	if err != nil {
		return nil, err
	}
	return &osFile{File: file}, nil
}

// open is os.OpenFile without the five system calls that it spends on learning
// that a regular file cannot be polled.
func open(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// Stat implements FS.
func (OS) Stat(path string) (fs.FileInfo, error) { return os.Stat(path) }

// ReadDir implements FS.
func (OS) ReadDir(path string) ([]fs.DirEntry, error) { return os.ReadDir(path) }

// Mkdir implements FS.
func (OS) Mkdir(path string) error { return os.Mkdir(path, 0o700) }

// MakePrivate implements FS.
func (OS) MakePrivate(path string) error { return os.Chmod(path, 0o700) }

// SetModified implements FS.
func (OS) SetModified(path string, at time.Time) error {
	file, err := open(path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	if err = os.Chtimes(path, time.Time{}, at); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// SyncDir implements FS.
func (OS) SyncDir(path string) error {
	dir, err := open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Lock implements FS. The kernel drops the lock when its holder dies.
func (OS) Lock(path string) (io.Closer, error) {
	// NFS locks only a file that is open for writing.
	file, err := open(path, unix.O_RDWR)
	if errors.Is(err, unix.EISDIR) {
		file, err = open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	}
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: path, Err: err}, file.Close())
	}
	return file, nil
}

// FreeBytes implements FS.
func (OS) FreeBytes(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(stat.Bavail) * stat.Bsize, nil
}

// OpenFileLimit returns how many files the process may have open.
func OpenFileLimit() (int, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<20)), err
}

type osFile struct {
	*os.File
	allocated atomic.Int64 // how far WriteAt has asked for blocks
}

func (f *osFile) Size() (int64, error) { return f.Seek(0, io.SeekEnd) }

// WriteAt first allocates the blocks for a large write.
func (f *osFile) WriteAt(p []byte, offset int64) (int, error) {
	const largeBytes = 32 << 10
	if end := offset + int64(len(p)); len(p) >= largeBytes && end > f.allocated.Load() {
		f.allocateAhead(offset, end)
	}
	return f.File.WriteAt(p, offset)
}

// allocateAhead spares ext4 reserving blocks one by one, which takes longer than copying the bytes. The call pays only
// for many blocks, so it also takes some past the end, as XFS does by itself, unless the disk might need them.
func (f *osFile) allocateAhead(offset, end int64) {
	const minBytes, maxAheadBytes, aheadShare, roomyBytes = 256 << 10, 1 << 20, 16, 1 << 30
	var stat unix.Statfs_t
	if unix.Fstatfs(int(f.Fd()), &stat) != nil || stat.Type != unix.EXT4_SUPER_MAGIC {
		f.allocated.Store(math.MaxInt64)
		return
	}
	if int64(stat.Bavail)*stat.Bsize >= roomyBytes {
		end += min(offset/aheadShare, maxAheadBytes)
	}
	if end-offset >= minBytes {
		_ = f.fallocate(offset, end-offset) // the write meets any trouble that matters
		f.allocated.Store(end)
	}
}

// Sync uses fdatasync, which covers the size but skips the times.
func (f *osFile) Sync() error {
	return f.pathError("sync", unix.Fdatasync(int(f.Fd())))
}

// Allocate counts the blocks afterwards: ZFS only checks that there is room, and holds none.
func (f *osFile) Allocate(offset, length int64) error {
	const statBlockBytes = 512
	var stat unix.Stat_t
	err := f.fallocate(offset, length)
	if err == nil {
		err = unix.Fstat(int(f.Fd()), &stat)
	}
	if err == nil && stat.Blocks*statBlockBytes < length {
		err = unix.EOPNOTSUPP
	}
	return f.pathError("allocate", err)
}

func (f *osFile) fallocate(offset, length int64) error {
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length)
}

func (f *osFile) Map(size int) (Mapping, error)         { return f.mapAs(size, mmap.RDONLY) }
func (f *osFile) MapWritable(size int) (Mapping, error) { return f.mapAs(size, mmap.RDWR) }

func (f *osFile) mapAs(size, protection int) (Mapping, error) {
	if size == 0 { // the kernel refuses to map nothing
		return &osMapping{}, nil
	}
	region, err := mmap.MapRegion(f.File, size, protection, 0, 0)
	if err != nil {
		return nil, f.pathError("map", err)
	}
	return &osMapping{region}, nil
}

func (f *osFile) pathError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.Name(), Err: err}
}

type osMapping struct{ region mmap.MMap }

func (m *osMapping) Bytes() []byte { return m.region }

func (m *osMapping) Close() error {
	if m.region == nil {
		return nil
	}
	return m.region.Unmap()
}
