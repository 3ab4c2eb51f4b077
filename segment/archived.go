package segment

import (
	"context"
	"errors"
	"io"
	"math"
	"sort"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// Archived is a segment's copy in an archive. A segment whose files are not on the disk is read from there,
// and its blocks take the place of its indexes. No lock of the segment's is held during these calls.
type Archived interface {
	// Blocks covers at least the first so many bytes.
	Blocks(ctx context.Context, size int64) ([]Block, error)
	// ReadAt reads no further than the end of the block that holds the position.
	ReadAt(ctx context.Context, p []byte, position int64) (int, error)
	// Modified returns when the segment was last written, if that is known without asking the store.
	Modified() (time.Time, bool)
}

// errArchived is what a use of the segment's files gets once they are gone. Readers then turn to the archive.
var errArchived error = fault.Stale.Errorf("the segment is only in the archive")

// HasArchive reports whether the folder has one.
func (s *Segment) HasArchive() bool {
	return s.folder.Archived != nil && s.folder.Archived(s.Identity()) != nil
}

// UseArchive has a segment whose files are not on the disk read from the folder's archive.
func (s *Segment) UseArchive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.useArchive()
}

func (s *Segment) useArchive() {
	s.archived.Store(new(s.folder.Archived(s.Identity())))
	s.content.blocks = timeBlocks{from: s.content.end.offset}
	s.closeFiles()
}

// GrowTo moves the end of a segment that another machine writes, and that is read from the archive.
func (s *Segment) GrowTo(summary Summary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.content = contentOf(summary, s.mode)
	s.useArchive()
}

// IsArchived reports whether the segment is known to be only in the archive.
func (s *Segment) IsArchived() bool { return s.archived.Load() != nil }

// findArchived is IsArchived for a follower too, which learns only by missing the file that the writer has evicted it.
func (s *Segment) findArchived() bool {
	return s.folder.Archived != nil && errors.Is(s.withFile(func(disk.File) error { return nil }), errArchived)
}

// Evict unlinks the files of a closed segment that the archive holds. Its readers go on there.
func (s *Segment) Evict() error {
	s.blocksMu.Lock()
	defer s.blocksMu.Unlock()
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	s.UseArchive()
	// The log goes first, since a start would take missing indexes beside it for damage.
	fsys := s.folder.Pool.disk
	err := disk.RemoveIfPresent(fsys, s.path(logExt))
	if err == nil {
		err = fsys.SyncDir(s.folder.Path)
	}
	for _, path := range []string{s.positionsPath(batch.Lines().Name), s.positionsPath(blocksExt), s.path(txnIndexExt), s.path(timeIndexExt), s.path(indexExt)} {
		if err == nil {
			err = disk.RemoveIfPresent(fsys, path)
		}
	}
	return err
}

// archive returns the copy of a segment that has given errArchived.
func (s *Segment) archive() (Archived, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.archived.Load(), s.closed
}

// read fills at least the first need bytes of p, unless it fails or the file ends.
func (s *Segment) read(ctx context.Context, p []byte, position int64, need int) (n int, err error) {
	if n, err = s.mode.read(s, p, position); err != errArchived { //nolint:errorlint // it is never wrapped, and every read comes by here
		return n, err
	}
	archived, err := s.archive()
	for n < need && err == nil {
		var more int
		more, err = archived.ReadAt(ctx, p[n:], position+int64(n))
		n += more
	}
	return n, err
}

// withReader runs use on the open .log file, or else on the archive's copy.
func (s *Segment) withReader(use func(io.ReaderAt) error) error {
	err := s.withFile(func(file disk.File) error { return use(file) })
	if errors.Is(err, errArchived) {
		return use(archivedReader{s})
	}
	return err
}

type archivedReader struct{ *Segment }

func (r archivedReader) ReadAt(p []byte, position int64) (int, error) {
	return r.read(context.Background(), p, position, len(p))
}

// archivedBlocks returns the blocks that start before the segment's end.
func (s *Segment) archivedBlocks(ctx context.Context) ([]Block, error) {
	archived, err := s.archive()
	end := s.end().position
	if err != nil || end == 0 {
		return nil, err
	}
	blocks, err := archived.Blocks(ctx, end)
	if err != nil {
		return nil, err
	}
	return blocks[:1+sort.Search(len(blocks)-1, func(i int) bool { return blocks[i].End.Position >= end })], nil
}

// blockAround returns the boundaries of the archived block in which passed turns true. It calls passed under mu.
func (s *Segment) blockAround(ctx context.Context, passed func(boundary) bool) (before, after boundary, err error) {
	before, after = boundary{offset: s.base}, s.end()
	blocks, err := s.archivedBlocks(ctx)
	if len(blocks) == 0 {
		return before, after, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	inner := blocks[:len(blocks)-1]
	i := sort.Search(len(inner), func(i int) bool { return passed(inner[i].End.internal()) })
	if after = s.content.end; i < len(inner) {
		after = inner[i].End.internal()
	}
	if i > 0 {
		before = inner[i-1].End.internal()
	}
	return before, after, nil
}

// archivedTimeBlocks is blocksBefore for an archived segment.
func (s *Segment) archivedTimeBlocks(ctx context.Context) ([]timeBlock, error) {
	blocks, err := s.archivedBlocks(ctx)
	times := make([]timeBlock, len(blocks))
	for i, b := range blocks {
		times[i] = timeBlock{next: b.End.Offset, earliest: b.Earliest, latest: b.Latest}
	}
	return times, err
}

// archivedOffsetBefore returns an offset below which no record from another on is stamped at or after a time.
func (s *Segment) archivedOffsetBefore(ctx context.Context, from, timestamp int64) (int64, error) {
	blocks, err := s.archivedBlocks(ctx)
	for _, b := range blocks {
		if b.End.Offset > from && b.Latest >= timestamp {
			return from, nil
		}
		from = max(from, b.End.Offset)
	}
	return math.MaxInt64, err
}
