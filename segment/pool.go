package segment

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/cores"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// Pool bounds how many segments have a file open or indexes mapped, so that any
// number of them fits under the process's limits.
type Pool struct {
	disk    disk.FS
	maxOpen int
	// indexing has a unit for each core, so that many searches for keys at once hold no more memory than one.
	indexing *semaphore.Weighted

	mu    sync.Mutex
	queue []*Segment  // oldest first; a recently used one gets a second turn
	idle  *time.Timer // runs while a read-only segment may have files open
}

// idleTime is the shortest time that an unused read-only segment keeps its files. Its
// writer may have unlinked them, and the disk gets no room back until they are closed.
const idleTime = 5 * time.Second

// NewPool returns a pool that keeps up to maxOpenFiles open, and more only while they are in use.
func NewPool(fsys disk.FS, maxOpenFiles int) *Pool {
	// Each segment may have five mappings, and Linux allows 65,530 in all.
	const maxMapped = 8192
	return &Pool{disk: fsys, maxOpen: min(max(maxOpenFiles, 1), maxMapped), indexing: semaphore.NewWeighted(int64(cores.Count))}
}

// Disk is the filesystem that the segments lie on.
func (p *Pool) Disk() disk.FS { return p.disk }

// add notes that s has opened something, and makes others close theirs.
// The caller holds no segment's mu.
func (p *Pool) add(s *Segment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, s)
	if s.mode.readOnly && p.idle == nil {
		p.idle = time.AfterFunc(idleTime, p.closeIdle)
	}
	for turns := 2 * len(p.queue); turns > 0 && len(p.queue) > p.maxOpen; turns-- {
		oldest := p.queue[0]
		p.queue[0] = nil
		p.queue = p.queue[1:]
		if !oldest.yieldFiles() {
			p.queue = append(p.queue, oldest)
		}
	}
}

func (p *Pool) closeIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queue = slices.DeleteFunc(p.queue, (*Segment).yieldFiles); len(p.queue) == 0 {
		p.idle = nil
		return
	}
	p.idle.Reset(idleTime)
}

func (p *Pool) forget(s *Segment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.queue, s); i >= 0 {
		p.queue = slices.Delete(p.queue, i, i+1)
	}
}

// yieldFiles closes what the segment has open, unless it is in use or lately was.
func (s *Segment) yieldFiles() bool {
	if !s.mu.TryLock() {
		return false
	}
	defer s.mu.Unlock()
	if s.users > 0 || s.recent {
		s.recent = false
		return false
	}
	s.closeFiles()
	s.pooled = false
	return true
}

func (s *Segment) closeFiles() {
	if s.file != nil && s.users == 0 {
		closeQuietly(s.file)
		s.file = nil
	}
	s.content.unmap()
	for _, positions := range s.positionIndexes {
		positions.built.unmap()
	}
}

// unlockUsed unlocks mu, and tells the pool that a file may have been opened or mapped.
func (s *Segment) unlockUsed() {
	isNew := !s.pooled && s.closed == nil
	s.pooled, s.recent = true, true
	s.mu.Unlock()
	if isNew {
		s.folder.Pool.add(s)
	}
}

// acquire returns the open .log file, which stays open until release.
func (s *Segment) acquire() (disk.File, error) {
	s.mu.Lock()
	defer s.unlockUsed()
	if s.closed != nil {
		return nil, s.closed
	}
	if s.IsArchived() {
		return nil, errArchived
	}
	if s.file == nil {
		file, err := s.mode.open(s)
		if errors.Is(err, fs.ErrNotExist) && s.mode.readOnly && s.HasArchive() {
			s.useArchive()
			return nil, errArchived
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil, &corruptError{fault.Damaged.Errorf("%s is missing, and with it offsets %d-%d",
				s.path(logExt), s.base, s.content.end.offset-1).Remedy("%s", s.mode.remedy)}
		}
		if err != nil {
			return nil, err
		}
		s.file = file
	}
	s.users++
	return s.file, nil
}

func (s *Segment) openInPlace() (disk.File, error) {
	if err := s.findRenamed(); err != nil {
		return nil, err
	}
	if s.mode.readOnly {
		return s.folder.Pool.disk.Open(s.path(logExt), disk.ReadOnly)
	}
	return s.folder.Pool.disk.Open(s.path(logExt), disk.ReadWrite)
}

func (s *Segment) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	if s.closed != nil || s.IsArchived() {
		s.closeFiles()
	}
}

// withFile runs use on the open .log file.
func (s *Segment) withFile(use func(disk.File) error) error {
	file, err := s.acquire()
	if err != nil {
		return err
	}
	defer s.release()
	return use(file)
}

// closeQuietly is for closes that can lose nothing: only Sync makes data durable.
func closeQuietly(c io.Closer) { _ = c.Close() }
