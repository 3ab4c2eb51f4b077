package segment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// Recover scans the batches that lie past the segment's summary, and sets a torn
// tail aside. Unless it is read-only, nothing else may be using the segment yet. It
// fails with fault.Damaged if the file holds less than the summary says.
func (s *Segment) Recover() error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	checked := s.end()
	size, committed, err := s.committedSize(checked.position)
	if errors.Is(err, errArchived) {
		return nil // a follower has fallen behind, and learns the rest from the manifest
	} else if err != nil {
		return err
	}
	defer func() { s.heldBack.Store(s.end().offset >= committed && s.end().position < size) }()
	if size < checked.position {
		return fault.Damaged.Errorf("%s has shrunk from %d bytes to %d, losing some of offsets %d-%d",
			s.Path(), checked.position, size, s.base, checked.offset-1).Remedy("%s", s.mode.remedy)
	}
	if size == checked.position {
		return nil
	}
	var tear *damage
	err = s.scanInto(&s.content, size, committed, s.folder.Recovered, func(scanner *Scanner, d *damage) (int64, error) {
		if torn, err := scanner.isTorn(d); torn || err != nil {
			tear = d
			return 0, cmp.Or(err, io.EOF)
		}
		s.folder.Warn(d)
		return 1, nil
	})
	if err != nil || s.mode.readOnly {
		return err
	}
	if err := s.writeAgain(checked.position, s.end().position); err != nil || tear == nil {
		return err
	}
	// The tear may be a synced batch that has rotted, and its offsets now go to other keys.
	if err := disk.RemoveIfPresent(s.folder.Pool.disk, s.positionsPath(keysExt)); err != nil {
		return err
	}
	aside, err := s.copyAside(tear.start.position, size)
	if err != nil {
		return err
	}
	s.folder.Warn(fault.Damaged.Errorf("set aside a torn tail of %d bytes as %s: %w", size-tear.start.position, aside, tear).
		Remedy("this is expected after a crash in the middle of a write; the file can be deleted"))
	return s.withFile(func(file disk.File) error { return truncateSynced(file, tear.start.position) })
}

// committedSize returns the file's size, and the offset at which to stop short of it.
func (s *Segment) committedSize(known int64) (size, committed int64, err error) {
	if size, err = s.fileSize(); err != nil || size <= known || s.folder.Committed == nil {
		return size, math.MaxInt64, err
	}
	committed, err = s.folder.Committed(func() (err error) {
		size, err = s.fileSize()
		return err
	})
	return size, committed, err
}

// HeldBack reports whether the last Recover left out bytes that their writer had not committed.
func (s *Segment) HeldBack() bool { return s.heldBack.Load() }

// writeAgain makes the next sync cover the bytes [from, to). After a failed fsync,
// Linux keeps pages readable that it will never write.
func (s *Segment) writeAgain(from, to int64) error {
	if from == to {
		return nil
	}
	err := s.withFile(func(file disk.File) error {
		buffer := make([]byte, min(to-from, 1<<largestReadShift))
		_, err := io.CopyBuffer(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, to-from), buffer)
		return err
	})
	if disk.IsFull(err) {
		return nil // a full copy-on-write disk must still be mounted, to be freed
	}
	return err
}

func (s *Segment) fileSize() (size int64, err error) {
	err = s.withFile(func(file disk.File) (err error) {
		size, err = file.Size()
		return err
	})
	return size, err
}

// scanInto adds the batches between c's end and the position limit to c, up to the offset end. At damage it
// asks onDamage how many bytes of text that stands for, and stops if the answer is io.EOF. added may be nil.
func (s *Segment) scanInto(c *content, limit, end int64, added func(batch.Batch), onDamage func(*Scanner, *damage) (int64, error)) error {
	var records batch.Reader
	scanner, interval := s.scanAt(c.end, limit), s.folder.IndexInterval()
	for b, err := range scanner.All(context.Background(), end) {
		var digest batch.Digest
		d := asDamage(err)
		if d != nil {
			digest.LineBytes, err = onDamage(scanner, d)
		} else if err == nil && c.measured {
			digest, err = records.Digest(b)
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		s.mu.Lock()
		if d != nil {
			c.addDamage(d, digest.LineBytes)
		} else {
			c.add(b, digest, interval)
		}
		s.mu.Unlock()
		if d == nil && added != nil {
			added(b)
		}
	}
	return nil
}

// isTorn tells a write that a crash cut short from damage to whole batches, which
// must not cost the acknowledged records that follow it. A disk may store sectors
// out of order, so valid batches can follow a tear too, but the sectors that it
// missed end in zeros.
func (sc *Scanner) isTorn(d *damage) (bool, error) {
	const sectorBytes = 512
	if d.last {
		return true, nil
	}
	for end := (d.start.position/sectorBytes + 1) * sectorBytes; end <= d.resume.position; end += sectorBytes {
		if zeros, err := sc.endsInZeros(d.start.position, end); zeros || err != nil {
			return true, err
		}
	}
	// A batch starts with zeros, so it stays valid if a missed sector ends in those.
	const baseOffsetBytes = 8
	if into := sectorBytes - d.resume.position%sectorBytes; into < baseOffsetBytes {
		if zeros, err := sc.endsInZeros(d.resume.position, d.resume.position+into); !zeros || err != nil {
			return false, err
		}
		return sc.endsInZeros(d.start.position, d.resume.position)
	}
	return false, nil
}

// endsInZeros reports whether the bytes [from, to) end in more zeros than chance explains.
func (w *window) endsInZeros(from, to int64) (bool, error) {
	const minZeros = 16
	from = max(from, to-minZeros)
	tail, err := w.bytesAt(from, int(to-from), to)
	return allZeros(tail), err
}

// asidePath returns an unused name for bytes that were cut from position on.
func (s *Segment) asidePath(position int64) (string, error) {
	for n := 1; ; n++ {
		path := filepath.Join(s.folder.ExtrasPath, fmt.Sprintf("%020d.%d-%d%s", s.base, position, n, asideExt))
		if _, err := s.folder.Pool.disk.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return path, nil
		} else if err != nil {
			return "", err
		}
	}
}

// copyAside durably copies the bytes [from, to) to the extras folder.
func (s *Segment) copyAside(from, to int64) (string, error) {
	fsys := s.folder.Pool.disk
	path, err := s.asidePath(from)
	if err != nil {
		return "", err
	}
	aside, err := fsys.Open(path, disk.Create)
	if err != nil {
		return "", err
	}
	err = s.withFile(func(file disk.File) error {
		_, err := io.Copy(io.NewOffsetWriter(aside, 0), io.NewSectionReader(file, from, to-from))
		return err
	})
	if err == nil {
		err = aside.Sync()
	}
	if err = errors.Join(err, aside.Close()); err != nil {
		return "", errors.Join(err, disk.RemoveIfPresent(fsys, path))
	}
	return path, errors.Join(fsys.SyncDir(s.folder.ExtrasPath), fsys.SyncDir(s.folder.Path))
}

// SetAside moves the whole .log file to the extras folder, and removes the segment.
func (s *Segment) SetAside() (string, error) {
	path, err := s.asidePath(0)
	if err != nil {
		return "", err
	}
	fsys := s.folder.Pool.disk
	if err := fsys.Rename(s.Path(), path); err != nil {
		return "", err
	}
	return path, errors.Join(s.Remove(), fsys.SyncDir(s.folder.ExtrasPath), fsys.SyncDir(s.folder.Path))
}
