package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// reader implements segment.Archived.
type reader struct {
	archive *Archive
	name    Name
	// find returns the segment's id in a catalog, or 0.
	find func(*Catalog) int64
	// missing is the kind of error for a segment that the archive does not have.
	missing fault.Kind
}

// Segment returns a segment of one of an image's logs.
func (a *Archive) Segment(id LogID, log *Log, identity segment.Identity) segment.Archived {
	var storedID int64
	if s := log.find(identity); s != nil {
		storedID = s.ID
	}
	return a.readerOf(nameOf(id, identity), storedID)
}

func (a *Archive) readerOf(name Name, id int64) *reader {
	return &reader{archive: a, name: name, find: func(*Catalog) int64 { return id }, missing: fault.Stale}
}

func (r *reader) lookUp() (id int64, stored *Stored) {
	r.archive.view(func(c *Catalog) {
		id = r.find(c)
		stored = c.Stored[id]
	})
	return id, stored
}

func (r *reader) Modified() (time.Time, bool) {
	if _, stored := r.lookUp(); stored != nil {
		return time.UnixMilli(stored.ModifiedMs), true
	}
	return time.Time{}, false
}

func (r *reader) Blocks(ctx context.Context, size int64) (found []segment.Block, err error) {
	err = r.withBlocks(ctx, size, func(_ int64, _ *Stored, blocks blockList) error {
		found = blocks
		return nil
	})
	return found, err
}

func (r *reader) ReadAt(ctx context.Context, p []byte, position int64) (n int, err error) {
	err = r.withBlocks(ctx, position+1, func(id int64, stored *Stored, blocks blockList) error {
		e := r.archive.blockAt(id, stored, blocks, blocks.find(position))
		defer e.release()
		err := r.archive.await(ctx, e)
		if err == nil {
			n = copy(p, e.data[position-e.key.from:])
		}
		return err
	})
	return n, err
}

// readBlock reads one of some blocks into buffer.
func (r *reader) readBlock(ctx context.Context, blocks blockList, i int, buffer []byte) ([]byte, error) {
	size := int(blocks[i].End.Position - blocks.startOf(i))
	buffer = slices.Grow(buffer[:0], size)[:size]
	return buffer, r.readFull(ctx, buffer, blocks.startOf(i))
}

func (r *reader) readFull(ctx context.Context, p []byte, position int64) error {
	for done := 0; done < len(p); {
		n, err := r.ReadAt(ctx, p[done:], position+int64(done))
		if err != nil {
			return err
		}
		done += n
	}
	return nil
}

// errUnlisted says that the catalog lacks a segment, or some of it.
var errUnlisted = errors.New("the archive does not have them, or no longer does")

// withBlocks runs use on a segment of at least a size. If an object or the segment is missing, it tries again
// with a newer catalog, since the writer may have moved the bytes.
func (r *reader) withBlocks(ctx context.Context, size int64, use func(id int64, stored *Stored, blocks blockList) error) (err error) {
	a := r.archive
	for try := 1; ; try++ {
		id, stored := r.lookUp()
		if err = errUnlisted; stored != nil && stored.Bytes >= size {
			var blocks blockList
			if blocks, err = a.blocksOf(ctx, id, stored); err == nil {
				err = use(id, stored, blocks)
			}
		}
		isMissing := errors.Is(err, errUnlisted) || errors.Is(err, fault.NotFound)
		if try == readTries || !isMissing && !errors.Is(err, errCutOff) && !errors.Is(err, fault.Damaged) {
			return r.explain(ctx, err)
		}
		if _, now := r.lookUp(); isMissing && now == stored {
			if err := a.refreshInTime(ctx); err != nil && !isGap(err) {
				return r.explain(ctx, fmt.Errorf("%v", err))
			}
		}
	}
}

func (a *Archive) refreshInTime(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, a.timeout())
	defer cancel()
	return a.refresh(ctx)
}

func (r *reader) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf("the records of %s from offset %d on cannot be read", r.name.Log.Folder(), r.name.Base)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case r.archive.life.Err() != nil:
		return fault.Closed.Errorf("%s has been closed", r.archive.location)
	case errors.Is(err, errUnlisted):
		return r.missing.Errorf("%s: %w", what, err)
	case errors.Is(err, fault.NotFound), errors.Is(err, fault.Damaged):
		return fault.Damaged.Errorf("%s: %v", what, err).Remedy("other segments can still be read; see that no lifecycle rule deletes the archive's objects")
	}
	return errAway(what, err)
}
