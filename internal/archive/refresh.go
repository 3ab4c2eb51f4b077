package archive

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/fault"
)

const (
	// maxRequests is how many are under way at once for one purpose.
	maxRequests = 48
	// A checkpoint deletes points deleteDelay after its snapshot. A follower that has asked since then has missed none.
	deleteDelay = 3 * time.Second
	// PollInterval is how often a follower should ask.
	PollInterval = 500 * time.Millisecond
)

// gapError says that the catalog stops before a point that is lost or damaged, though later ones exist.
type gapError struct{ error }

func (e gapError) Unwrap() error { return e.error }

func isGap(err error) bool { return errors.As(err, new(gapError)) }

func (a *Archive) refresh(ctx context.Context) error {
	return a.inTurn(ctx, func() error { return a.load(ctx) })
}

// load brings the catalog up to date by listing the store. It needs the turn.
func (a *Archive) load(ctx context.Context) (err error) {
	if !a.isMarked {
		if err := a.checkMarker(ctx); err != nil {
			return err
		}
	}
	// A checkpoint may delete what has just been listed, and then has left a newer snapshot.
	for range readTries {
		if err = a.loadListed(ctx); !errors.Is(err, fault.NotFound) && !isGap(err) {
			break
		}
	}
	return err
}

// loadListed lists the points before the snapshots. So a point that it misses for having been deleted is covered by the snapshot that it finds.
func (a *Archive) loadListed(ctx context.Context) error {
	began, listed := time.Now(), map[int64]bool{}
	a.lastListed = 0
	for object, err := range a.store.List(ctx, pointsFolder) {
		if err != nil {
			return err
		}
		if number, ok := numberOf(object.Key); ok {
			listed[number], a.lastListed = true, max(a.lastListed, number)
		}
	}
	newest, err := a.newestSnapshot(ctx)
	if err != nil {
		return err
	}
	catalog := a.catalog
	if newest > catalog.lastSnapshot() {
		if catalog, err = a.readSnapshot(ctx, newest); err != nil {
			return err
		}
		catalog.noteSnapshot(catalog)
	}
	if !catalog.matches(listed, newest) {
		a.needsCheckpoint.Store(true)
	}
	for err == nil && catalog.Point < a.lastListed {
		const atOnce = 512
		err = a.readPoints(ctx, catalog, min(a.lastListed-catalog.Point, atOnce))
	}
	if catalog.Point >= a.catalog.Point {
		a.change(func() { a.catalog = catalog })
	}
	if errors.Is(err, fault.NotFound) || errors.Is(err, fault.Damaged) {
		asOf := time.UnixMilli(catalog.Image.TimeMs).UTC().Format(TimeLayout)
		return gapError{fault.Damaged.Errorf("the archive can be read only as of %s, since %v", asOf, err).
			Remedy("its writer mends that at its next checkpoint; without the writer, restore with --as-of %s", asOf)}
	}
	if err == nil {
		a.listedAt = began
	}
	return err
}

// matches reports whether a store with these points and this newest snapshot lacks none that the catalog was made from, and has none to spare.
func (c *Catalog) matches(points map[int64]bool, snapshot int64) bool {
	for number := snapshot + 1; number <= c.Point; number++ {
		if !points[number] {
			return false
		}
	}
	// A checkpoint's first point holds no records, and is deleted last.
	return snapshot == c.lastSnapshot() && (c.CheckpointBegun > snapshot || !points[c.CheckpointBegun])
}

// TimeLayout writes a time as --as-of takes it.
const TimeLayout = "2006-01-02T15:04:05.000Z"

func (a *Archive) newestSnapshot(ctx context.Context) (int64, error) {
	for object, err := range a.store.List(ctx, snapshotsFolder) {
		if number, ok := numberOf(object.Key); ok || err != nil {
			return number, err
		}
	}
	return 0, nil
}

func (a *Archive) readSnapshot(ctx context.Context, number int64) (*Catalog, error) {
	catalog, _, err := fetch[Catalog](ctx, a, snapshotKey(number))
	if err != nil {
		return nil, err
	}
	var id string
	a.view(func(c *Catalog) { id = c.ArchiveID })
	if err := catalog.adopt(id); err != nil {
		return nil, a.errDamaged(snapshotKey(number), err)
	}
	return catalog, nil
}

// readPoints fetches the next so many points at once, and applies them as far as the first that fails. It needs the turn.
func (a *Archive) readPoints(ctx context.Context, catalog *Catalog, count int64) error {
	type result struct {
		point      *Point
		frameBytes int64
		err        error
	}
	results, first := make([]result, count), catalog.Point+1
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var all errgroup.Group
	all.SetLimit(maxRequests)
	for i := range results {
		all.Go(func() error {
			r := &results[i]
			r.point, r.frameBytes, r.err = fetch[Point](ctx, a, pointKey(first+int64(i)))
			if r.err != nil && !errors.Is(r.err, fault.NotFound) && !errors.Is(r.err, fault.Damaged) {
				cancel(r.err) // or each of the others would wait for a store that is away
			}
			return nil
		})
	}
	_ = all.Wait() // each has its own error
	for _, r := range results {
		if errors.Is(r.err, context.Canceled) {
			return context.Cause(ctx)
		} else if r.err != nil {
			return r.err
		}
		install, err := catalog.prepare(r.point, r.frameBytes)
		if err != nil {
			return a.errDamaged(pointKey(catalog.Point+1), err)
		}
		a.change(install)
	}
	return nil
}

// Poll looks for new points, and reports whether there were any. It is for a follower, which keeps no history.
// polledAt is when its last call without an error began.
func (a *Archive) Poll(ctx context.Context, polledAt time.Time) (changed bool, err error) {
	// No clock is to be trusted across a suspended machine, so it also lists now and then.
	const listEvery = time.Minute
	err = a.inTurn(ctx, func() (err error) {
		before := a.catalog.Point
		for count := int64(1); err == nil; count = min(2*count, maxRequests) {
			err = a.readPoints(ctx, a.catalog, count)
		}
		if errors.Is(err, fault.NotFound) {
			err = nil
		}
		isSilent := a.catalog.Point == before && time.Since(a.listedAt) > listEvery
		if errors.Is(err, fault.Damaged) || err == nil && (isSilent || a.catalog.Point < a.lastListed || time.Since(polledAt) > deleteDelay) {
			err = a.load(ctx)
		}
		a.change(func() { a.catalog.Journal = nil })
		changed = a.catalog.Point != before
		return err
	})
	return changed, err
}
