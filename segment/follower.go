package segment

import (
	"cmp"
	"errors"
	"io/fs"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// openAsFollower opens the .log file of a folder that another topicfs may be
// cleaning. It tries the names in the order that a file has them. It needs mu.
func (s *Segment) openAsFollower() (disk.File, error) {
	for _, suffix := range []string{s.suffixFor(stagedEnding), "", s.suffixFor(retiredEnding)} {
		file, err := s.folder.Pool.disk.Open(s.pathWith(logExt, suffix), disk.ReadOnly)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		// The cleaner gives the plain name to its new segment only after the manifest drops the old one.
		held, err := s.folder.Holds(s.Identity())
		if err == nil && (held || suffix != "") {
			s.suffix = suffix
			return file, nil
		}
		if closeQuietly(file); err != nil {
			return nil, err
		}
	}
	if held, err := s.folder.Holds(s.Identity()); held || err != nil {
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return nil, fault.Stale.Errorf("the mount that writes %s has cleaned it away", s.pathWith(logExt, "")).
		Remedy("open the file again; raise file.delete.delay.ms to give slow readers longer")
}

// Exists reports whether a writer has made the segment, even if it has since retired it.
func (s *Segment) Exists() (bool, error) {
	for _, suffix := range []string{"", s.suffixFor(retiredEnding)} {
		if _, err := s.folder.Pool.disk.Stat(s.pathWith(logExt, suffix)); !errors.Is(err, fs.ErrNotExist) {
			return err == nil, err
		}
	}
	return false, nil
}

// WasCutBack reports whether the writer has undone batches that Recover has already read.
func (s *Segment) WasCutBack() bool {
	s.mu.Lock()
	last := s.content.last
	if s.content.end.position == 0 && s.base > 0 {
		s.closeFiles() // the writer may have undone the roll, and made another file of this name
	}
	s.mu.Unlock()
	if last == (batchID{}) {
		return false
	}
	var intact bool
	err := s.withFile(func(file disk.File) (err error) {
		intact, err = last.isIn(file)
		return err
	})
	return err == nil && !intact || errors.Is(err, fault.Damaged)
}
