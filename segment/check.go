package segment

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"path/filepath"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// Checker hears what a check finds.
type Checker struct {
	// Progress is told of the bytes of log that were read.
	Progress func(bytes int64)
	Problem  func(error)
}

// Check verifies every batch and record, and the index files, and changes nothing.
// It reports whether the log itself is sound. An error means that it could not finish.
func (s *Segment) Check(ctx context.Context, checker Checker) (sound bool, err error) {
	var claims *indexClaims
	if s.folder.Broker {
		if claims, err = s.readClaims(); err != nil {
			return false, err
		}
	} else {
		s.checkTables(checker.Problem)
	}
	sound = true
	err = s.inspect(ctx, func(part stretch) error {
		checker.Progress(part.to.position - part.from.position)
		if part.flaw != nil {
			sound = false
			checker.Problem(part.flaw)
		} else if claims != nil {
			claims.meet(part.batch, part.from.position)
		}
		return nil
	})
	if err == nil && sound && claims != nil {
		claims.report(checker.Problem)
	}
	return sound, err
}

// stretch is a sound batch, or else some bytes with a flaw.
type stretch struct {
	from, to mark // of offsets and positions only
	batch    batch.Batch
	flaw     error
}

func (s *Segment) inspect(ctx context.Context, visit func(stretch) error) error {
	scanner := s.Scan(s.base)
	defer scanner.Close()
	var records batch.Reader
	var rec batch.Record
	for ctx.Err() == nil {
		part := stretch{from: mark{offset: scanner.Offset(), position: scanner.position}}
		b, err := scanner.Next(math.MaxInt64)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case scanner.SkipDamage(err):
			part.flaw = err
		case err != nil:
			return err
		default:
			part.batch = b
			for records.Reset(b); records.Next(&rec); {
			}
			if err := records.Err(); err != nil {
				part.flaw = s.locate(err)
			}
		}
		part.to = mark{offset: scanner.offset, position: scanner.position}
		if err := visit(part); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// ErrIndexLags marks an index whose file lacks its newest entries. A writer keeps
// those in memory while the disk is full.
var ErrIndexLags = errors.New("its newest entries were not written")

func (s *Segment) checkTables(problem func(error)) {
	for _, t := range s.tables() {
		// The size comes first, or the file could be completed between the two looks.
		lags := s.lags(t)
		err := s.tryConsult(t, func() string { return s.tablePath(t) }, func() {})
		if lags && errors.Is(err, errBadTable) {
			err = fmt.Errorf("%w: %w", err, ErrIndexLags)
		}
		if err != nil {
			problem(err)
		}
	}
}

func (s *Segment) lags(t *table) bool {
	s.mu.Lock()
	path, stored := s.tablePath(t), int64(t.stored.Bytes)
	s.mu.Unlock()
	info, err := s.folder.Pool.disk.Stat(path)
	if err != nil {
		// Kafka's two are made with the segment, and the position index with its first entries.
		return t == &s.content.lines.table && errors.Is(err, fs.ErrNotExist)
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

// CheckExtra verifies a position index that was built on demand.
func CheckExtra(fsys disk.FS, path string) error {
	if filepath.Ext(path) == "."+batch.Lines().Name {
		return nil // Check covers it
	}
	content, err := disk.ReadFile(fsys, path)
	if err != nil {
		return err
	}
	if at := len(content) - trailerBytes; at >= 0 {
		if _, crc, ok := decodeTrailer(content[at:]); ok && crc == crc32.Checksum(content[:at], castagnoli) {
			return nil
		}
	}
	return fault.Damaged.Errorf("%s: %w", path, errBadTable)
}
