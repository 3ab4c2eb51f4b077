package segment

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// Checker receives the progress and the findings of a check.
type Checker struct {
	// Progress is told of the bytes of log that were read.
	Progress func(bytes int64)
	Problem  func(error)
}

// Check verifies every batch and record, and the index files, and changes nothing.
// It reports whether the log itself is valid. An error means that it could not finish.
// Of a segment that is only in the archive, it verifies just that the archive lists it.
func (s *Segment) Check(ctx context.Context, checker Checker) (valid bool, err error) {
	if s.findArchived() {
		_, err := s.archivedBlocks(ctx)
		return err == nil, err
	}
	return s.mode.check(s, ctx, checker)
}

// checkBatches reports the damaged regions, and passes each valid batch to visit.
func (s *Segment) checkBatches(ctx context.Context, checker Checker, visit func(b batch.Batch, position int64)) (valid bool, err error) {
	valid = true
	err = s.inspect(ctx, func(part region) error {
		checker.Progress(part.to.position - part.from.position)
		if part.err != nil {
			valid = false
			checker.Problem(part.err)
		} else {
			visit(part.batch, part.from.position)
		}
		return nil
	})
	return valid, err
}

// region is a valid batch, or else damaged bytes and their error.
type region struct {
	from, to boundary // of offsets and positions only
	batch    batch.Batch
	err      error
}

// inspect visits every region of the file. A batch whose records cannot be decoded counts as damage.
func (s *Segment) inspect(ctx context.Context, visit func(region) error) error {
	var records batch.Reader
	var rec batch.Record
	scanner, from := s.Scan(s.base), boundary{offset: s.base}
	for b, err := range scanner.All(ctx, math.MaxInt64) {
		if err == nil {
			for records.Reset(b); records.Next(&rec); {
			}
			if err := records.Refusal(); err != nil {
				return err
			}
			if records.Err() != nil {
				err = s.locate(records.Err())
			}
		} else if !IsDamage(err) {
			return err
		}
		to := boundary{offset: scanner.offset, position: scanner.position}
		if err := visit(region{from, to, b, err}); err != nil {
			return err
		}
		from = to
	}
	return nil
}

// ErrIndexLags marks an index whose file lacks its newest entries. A writer keeps
// those in memory while the disk is full.
var ErrIndexLags = errors.New("its newest entries were not written")

func (s *Segment) checkOwn(ctx context.Context, checker Checker) (bool, error) {
	for _, t := range s.indexes() {
		// Take the size first: if the writer completed the file after a failed verify, the lag would pass for damage.
		lags := s.lags(t)
		err := s.tryReadIndex(t, func() {})
		if lags && errors.Is(err, errBadIndex) {
			err = fmt.Errorf("%w: %w", err, ErrIndexLags)
		}
		if err != nil {
			checker.Problem(err)
		}
	}
	return s.checkBatches(ctx, checker, func(batch.Batch, int64) {})
}

// IndexesLag reports whether an index file is shorter than the segment's summary says.
func (s *Segment) IndexesLag() bool {
	indexes := s.indexes()
	return slices.ContainsFunc(indexes[:], s.lags)
}

func (s *Segment) lags(t *index) bool {
	s.mu.Lock()
	path, stored := s.indexPath(t), int64(t.stored.Bytes)
	s.mu.Unlock()
	if stored == 0 {
		return false
	}
	info, err := s.folder.Pool.disk.Stat(path)
	if err != nil {
		// Kafka's two are made with the segment, and the position index with its first entries.
		return t == &s.content.lines.index && errors.Is(err, fs.ErrNotExist)
	}
	return info.Size() < stored
}

// ExcessBytes returns how much of the .log file lies past the segment's end.
func (s *Segment) ExcessBytes() int64 {
	size, err := s.fileSize()
	if err != nil {
		return 0 // Check says why
	}
	return max(size-s.end().position, 0)
}

// CheckExtra verifies a file of time blocks, or a position index that was built on demand.
func CheckExtra(fsys disk.FS, path string) error {
	switch filepath.Ext(path) {
	case "." + batch.Lines().Name:
		return nil // Check covers it
	case "." + keysExt:
		return nil // it is never synced, so a bad entry is no fault; a search makes that one again
	}
	content, err := disk.ReadFile(fsys, path)
	if err != nil {
		return err
	}
	if _, valid := withoutTrailer(content); valid {
		return nil
	}
	return fault.Damaged.Errorf("%s: %w", path, errBadIndex)
}

// Salvage passes the valid batches to keep, with an empty one in place of each
// damaged stretch. It copies those stretches aside, and tells moved of each.
func (s *Segment) Salvage(ctx context.Context, keep func(*batch.Set) error, moved func(flaw error, path string)) error {
	var filler batch.Builder
	setAside := func(cause error, from, to int64) error {
		path, err := s.copyAside(from, to)
		if err == nil || ignoreCorrupt(err) == nil { // a missing file leaves nothing to copy
			moved(cause, path)
			return nil
		}
		return err
	}
	err := s.inspect(ctx, func(part region) error {
		if part.err == nil {
			return keep(&batch.Set{Data: part.batch})
		}
		if err := setAside(part.err, part.from.position, part.to.position); err != nil {
			return err
		}
		filler.Reset(batch.Shape{}, part.from.offset)
		filler.SkipTo(part.to.offset)
		return keep(filler.Finish())
	})
	if end, excess := s.end().position, s.ExcessBytes(); err == nil && excess > 0 {
		err = setAside(fault.Damaged.Errorf("%s had %d bytes past its end", s.Path(), excess), end, end+excess)
	}
	return err
}
