package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Check reads all of an archive, its history too, and verifies every checksum. It changes nothing, and is safe beside
// the archive's writer. It calls checker from one goroutine at a time. An error means that it could not finish.
func Check(ctx context.Context, location string, opts Options, checker segment.Checker) error {
	a := newArchive(location, "", opts)
	defer a.Close()
	if err := a.refresh(ctx); isGap(err) {
		checker.Problem(err)
	} else if err != nil {
		return err
	}
	if a.lacksMarker {
		checker.Problem(fault.Damaged.Errorf("%s/%s is missing", location, MarkerName))
	}
	var catalog *Catalog
	a.view(func(c *Catalog) { catalog = c.clone() })
	turn := make(chan struct{}, 1)
	tell := func(call func()) {
		turn <- struct{}{}
		call()
		<-turn
	}
	judge := func(err error) error {
		if errors.Is(err, fault.Damaged) || errors.Is(err, fault.NotFound) {
			tell(func() { checker.Problem(err) })
		} else if !errors.Is(err, fault.Stale) { // which has expired meanwhile
			return err
		}
		return nil
	}
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(2 * uploadsAtOnce)
	for _, s := range catalog.Snapshots {
		all.Go(func() error { return judge(a.checkSnapshot(ctx, s)) })
	}
	for _, id := range slices.Sorted(maps.Keys(catalog.Stored)) {
		all.Go(func() error {
			return judge(a.checkStored(ctx, id, catalog.Stored[id], func(bytes int64) { tell(func() { checker.Progress(bytes) }) }))
		})
	}
	return all.Wait()
}

func (a *Archive) checkSnapshot(ctx context.Context, s snapshot) error {
	_, err := a.readSnapshot(ctx, s.Point)
	if errors.Is(err, fault.NotFound) && a.refresh(ctx) == nil {
		a.view(func(c *Catalog) {
			if !slices.Contains(c.Snapshots, s) {
				err = nil // it has expired meanwhile
			}
		})
	}
	return err
}

// checkStored stops at a segment's first problem.
func (a *Archive) checkStored(ctx context.Context, id int64, stored *Stored, progress func(bytes int64)) error {
	r := a.readerOf(stored.Name, id)
	var buffer []byte
	for position, offset := int64(0), stored.Base; position < stored.Bytes; {
		// A checkpoint may join blocks meanwhile, but each still starts at a batch.
		blocks, err := r.Blocks(ctx, stored.Bytes)
		if err != nil {
			return err
		}
		size := int(blocks[blockList(blocks).find(position)].End.Position - position)
		buffer = slices.Grow(buffer[:0], size)[:size]
		n, err := r.ReadAt(ctx, buffer, position)
		if err != nil {
			return err
		}
		if offset, err = checkBatches(buffer[:n], offset); err != nil {
			return fault.Damaged.Errorf("%s was already damaged at offset %d when it was archived: %w", stored.Log.Folder(), offset, err)
		}
		position += int64(n)
		progress(int64(n))
	}
	return nil
}

// checkBatches returns the offset after the last batch that is valid.
func checkBatches(data []byte, offset int64) (int64, error) {
	for len(data) > 0 {
		size, err := batch.Frame(data)
		if err == nil && size > len(data) {
			err = errChecksum
		}
		if err != nil {
			return offset, err
		}
		b := batch.Batch(data[:size])
		if err := b.Verify(); err != nil {
			return offset, err
		}
		if b.BaseOffset() != offset {
			return offset, fmt.Errorf("the batch says that it starts at offset %d", b.BaseOffset())
		}
		data, offset = data[size:], b.NextOffset()
	}
	return offset, nil
}
