package local

import (
	"crypto/rand"
	"errors"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// The reserve takes a small share of the free room, within these bounds.
const (
	reserveName     = "topicfs.reserve"
	reserveShare    = 32
	minReserveBytes = 256 << 10
	maxReserveBytes = 4 << 20
)

// reserve is a file that holds room for the small writes that it takes to free a full disk.
// While that room is lent, appends are refused, or they would use it up.
type reserve struct {
	disk disk.FS
	path string

	short atomic.Bool // whether the file holds less than it should

	mu        sync.Mutex
	bytes     int64
	borrowers int
}

// lend runs work with the reserve's room set free. It is taken back at the next refill.
func (r *reserve) lend(work func() error) error {
	return r.withoutRefill(func() error {
		r.mu.Lock()
		r.short.Store(true)
		err := disk.RemoveIfPresent(r.disk, r.path)
		r.mu.Unlock()
		if err != nil {
			return err
		}
		return work()
	})
}

// withoutRefill keeps the reserve from taking room that is meant for work.
func (r *reserve) withoutRefill(work func() error) error {
	r.mu.Lock()
	r.borrowers++
	r.mu.Unlock()
	err := work()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.borrowers--
	return err
}

// restoreReserve refills the reserve, and returns an error if the disk is too full for that.
// Trouble of any other kind with this file is no reason to refuse appends.
func (s *Store) restoreReserve() error {
	r := &s.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.short.Load() {
		return nil
	}
	if r.borrowers > 0 {
		return syscall.ENOSPC
	}
	switch err := r.allocate(); {
	case disk.IsFull(err):
		return err
	case err != nil:
		s.report(r.path, err)
	case s.fullUntil.Load() != 0:
		s.jobs.checkpoint.within(rolledCheckpointDelay) // for the indexes that waited for room
	}
	r.short.Store(false)
	return nil
}

func (r *reserve) allocate() error {
	free, err := r.disk.FreeBytes(filepath.Dir(r.path))
	if err != nil {
		return err
	}
	r.bytes = min(max(r.bytes, free/reserveShare, minReserveBytes), maxReserveBytes)
	file, err := r.disk.Open(r.path, disk.ReadWrite)
	if errors.Is(err, syscall.ENOENT) {
		file, err = r.disk.Open(r.path, disk.Create)
	}
	if err != nil {
		return err
	}
	return errors.Join(holdRoom(file, r.bytes), file.Close())
}

// holdRoom makes a file take up so many bytes of the disk.
func holdRoom(file disk.File, bytes int64) error {
	size, err := file.Size()
	if err != nil {
		return err
	}
	if size == 0 {
		if err := file.Allocate(0, bytes); !errors.Is(err, syscall.EOPNOTSUPP) {
			return err
		}
	}
	var head, zeros [16]byte
	if _, err := file.ReadAt(head[:], 0); err != nil || head == zeros {
		size = 0 // a filesystem that compresses gives zeros no room, so write over them
	}
	if size >= bytes {
		return nil
	}
	return writeNoise(file, size, bytes)
}

// writeNoise fills [from, to) with bytes that no filesystem can compress or deduplicate.
func writeNoise(file disk.File, from, to int64) error {
	_, err := io.CopyN(io.NewOffsetWriter(file, from), rand.Reader, to-from)
	if err == nil {
		err = file.Sync() // NFS may learn only now that there is no room
	}
	if err != nil {
		// Truncate, or the next start would take the file's size for room that it holds.
		return errors.Join(err, file.Truncate(from))
	}
	return nil
}

// withRoom runs work, which must bear repeating. If the disk is too full for it,
// it runs again in the room of the reserve and of all that waits to be unlinked.
func (s *Store) withRoom(work func() error) error {
	err := work()
	if s.readOnly || !disk.IsFull(err) {
		return err
	}
	s.noteFull()
	err = s.reserve.lend(func() error {
		s.emptyTrash()
		return work()
	})
	_ = s.restoreReserve() // if it stays short, the next append tries again
	return s.explainFull(err)
}

func (s *Store) noteFull() { s.fullUntil.Store(s.now().Add(fullMemory).UnixMilli()) }

// nearlyFull reports whether deleted files should be unlinked at once, without their delay.
func (s *Store) nearlyFull() bool {
	if s.reserve.short.Load() || s.now().UnixMilli() < s.fullUntil.Load() {
		return true
	}
	free, err := s.disk.FreeBytes(s.dir)
	return err == nil && free < minReserveBytes
}

func (s *Store) explainFull(err error) error {
	if !disk.IsFull(err) {
		return err
	}
	return fault.NoSpace.Errorf("the disk that holds %s is full: %w", s.dir, err).
		Remedy("lower retention.ms or retention.bytes in a topic's config, or write clean or delete to its ctl")
}
