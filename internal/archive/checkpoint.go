package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/segment"
)

// A checkpoint bounds what a reader must fetch to have the catalog, and what the writer must hold. It is due after
// manyPoints or manyLogChanges, after busyAge if there are somePoints by then, and after longestAge in any case.
const (
	manyPoints, manyLogChanges = 1000, 50_000
	somePoints                 = 100
	busyAge, longestAge        = 5 * time.Minute, time.Hour

	defaultHistory = 7 * 24 * time.Hour
)

func (c *Catalog) historyMs() int64 {
	if c.HistoryMs == nil {
		return defaultHistory.Milliseconds()
	}
	return *c.HistoryMs
}

// newHistoryMs returns the mount's setting if the archive has another, and otherwise nil.
func (w *Writer) newHistoryMs(c *Catalog) *int64 {
	if s := w.opts.Settings; s.ArchiveHistorySet && s.ArchiveHistoryMs != c.historyMs() {
		return &s.ArchiveHistoryMs
	}
	return nil
}

// historyMs does not wait for a round to store a new setting, since a full store takes no round.
func (w *Writer) historyMs(c *Catalog) int64 { return *cmp.Or(w.newHistoryMs(c), new(c.historyMs())) }

func (w *Writer) hasManyPoints() (many bool) {
	w.view(func(c *Catalog) { many = c.Point-c.lastSnapshot() >= manyPoints })
	return many
}

// askForCheckpoint is for a store that has lost an object.
func (w *Writer) askForCheckpoint() {
	w.needsCheckpoint.Store(true)
	send(w.wakeUpkeep)
}

// untilCheckpoint returns how long the next may wait if nothing changes.
func (w *Writer) untilCheckpoint() time.Duration {
	const neverMs = math.MaxInt64 / int64(time.Millisecond)
	now, wait := w.nowMs(), neverMs
	w.view(func(c *Catalog) {
		points, changes := c.Point-c.lastSnapshot(), 0
		for _, change := range c.Journal {
			changes += len(change.Logs)
		}
		switch {
		case points >= manyPoints || changes >= manyLogChanges || w.needsCheckpoint.Load() || c.CheckpointBegun > c.lastSnapshot():
			wait = 0
		case len(c.Journal) > 0 && points >= somePoints:
			wait = c.Journal[0].TimeMs + busyAge.Milliseconds() - now
		case len(c.Journal) > 0:
			wait = c.Journal[0].TimeMs + longestAge.Milliseconds() - now
		}
		// What expires within a tenth of the history's length shares one checkpoint.
		if history := w.historyMs(c); history >= 0 && history < neverMs {
			for id, since := range c.Unused {
				if due := since + history + min(max(history/10, 1000), longestAge.Milliseconds()) - now; due < wait && w.localOf(c, id) == nil {
					wait = due
				}
			}
		}
	})
	return time.Duration(min(max(wait, 0), neverMs)) * time.Millisecond
}

// localOf returns the folder's segment that has an id's bytes, or nil.
func (w *Writer) localOf(c *Catalog, id int64) *segment.Segment {
	name := c.Stored[id].Name
	if log := w.folder.Log(name.Log); log != nil && c.byName[name] == id {
		if s := log.SegmentAt(name.Base); nameOf(name.Log, s.Identity()) == name {
			return s
		}
	}
	return nil
}

// checkpoint gives up what history no longer needs, moves the points' bytes to packs, stores a snapshot, and deletes what is then left over.
// It lists the store, and so also finds what a crash has left behind, and uploads again what the store has lost.
func (w *Writer) checkpoint(ctx context.Context) error {
	_, err := w.checkpointLeaving(ctx, 0.5)
	return err
}

// checkpointLeaving leaves only the packs of which at most a share is unused. isTidy says that it has deleted all that it meant to.
func (w *Writer) checkpointLeaving(ctx context.Context, unusedShare float64) (isTidy bool, err error) {
	hasExpired, err := w.expire(ctx)
	if err != nil {
		return false, err
	}
	var listedAfter int64
	var expected map[string]int64
	w.view(func(c *Catalog) { listedAfter, expected = c.Point, c.usedBytes() })
	listed := map[string]int64{}
	for object, err := range w.store.List(ctx, "") {
		if err != nil {
			return false, err
		}
		listed[object.Key] = object.Bytes
	}
	if _, found := listed[MarkerName]; !found {
		if err := w.inTurn(ctx, func() error { return w.createMarker(ctx) }); err != nil && !errors.Is(err, fault.Exists) {
			return false, err
		}
	}
	var moves []*span
	var lost error
	w.view(func(c *Catalog) { moves, lost = w.planMoves(c, listed, expected, unusedShare) })
	// In a full store the bytes stay where they are, and the sweep makes room for another try.
	err = w.upload(ctx, moves)
	isFull, hasMoved := errors.Is(err, fault.NoSpace), err == nil
	if errors.Is(err, fault.Damaged) {
		lost = cmp.Or(lost, err)
	} else if err != nil && !isFull && !errors.Is(err, fault.Stale) {
		return false, err
	}
	if lost != nil {
		w.report(lost)
	}
	taken, err := w.snapshot(ctx)
	if err != nil {
		return false, err
	}
	w.needsCheckpoint.Store(true) // until the sweep is done
	w.saveCatalog()
	for number := listedAfter; number <= taken; number++ {
		listed[pointKey(number)] = 0
	}
	var first string
	w.view(func(c *Catalog) { first = pointKey(c.CheckpointBegun) })
	delete(listed, first)
	if !retry.Sleep(ctx, w.upkeep.deleteDelay) {
		return false, ctx.Err()
	}
	isTidy = hasMoved && w.uploadingSince.Load() >= listedAfter
	// The checkpoint's first point goes last, so that a later process can tell by it whether all this was done.
	if err = w.sweep(ctx, slices.Collect(maps.Keys(listed)), taken); err == nil {
		err = w.store.Delete(ctx, first)
	}
	w.needsCheckpoint.Store(err != nil || isFull && hasExpired)
	return isTidy && err == nil, err
}

// expire always commits a point, by which a writer that has been replaced finds out before it does anything else.
func (w *Writer) expire(ctx context.Context) (hasExpired bool, err error) {
	// The store's answer also tells its time, and this machine's clock may have jumped since the last.
	if _, err := w.newestSnapshot(ctx); err != nil {
		return false, err
	}
	err = w.commit(ctx, nil, func(c *Catalog, p *Point) bool {
		p.Checkpoint, p.HistoryMs = true, w.newHistoryMs(c)
		if history := w.historyMs(c); history >= 0 {
			p.HistoryFromMs = max(p.TimeMs-history, 0)
		}
		for id, since := range c.Unused {
			if since <= p.HistoryFromMs && w.localOf(c, id) == nil {
				p.Expired = append(p.Expired, id)
			}
		}
		hasExpired = p.Expired != nil
		return true
	})
	return hasExpired, err
}

// planMoves returns the bytes that are to go to new objects. listed has the objects' sizes, and expected those that the catalog needed before the listing.
func (w *Writer) planMoves(c *Catalog, listed, expected map[string]int64, unusedShare float64) (moves []*span, lost error) {
	used := c.usedBytes()
	isLost := func(e extent) bool {
		size, found := listed[e.Object]
		_, wasMade := expected[e.Object]
		return wasMade && (!found || size < e.Position+e.Bytes)
	}
	mustMove := func(e extent) bool {
		hasExpired := slices.ContainsFunc(c.Packs[e.Object], func(id int64) bool { return c.Stored[id] == nil })
		return isLost(e) || strings.HasPrefix(e.Object, pointsFolder) || hasExpired || float64(listed[e.Object]-used[e.Object]) > unusedShare*float64(listed[e.Object])
	}
	for _, id := range slices.Sorted(maps.Keys(c.Stored)) {
		stored, local := c.Stored[id], w.localOf(c, id)
		isOnDisk := local != nil && !local.IsArchived()
		missing := slices.IndexFunc(stored.objects(), func(key string) bool { return isLost(extent{Object: key}) })
		switch {
		case missing >= 0 && !isOnDisk:
			lost = fault.Damaged.Errorf("%s is missing, and with it records of %s from offset %d on", stored.objects()[missing], stored.Log.Folder(), stored.Base).
				Remedy("see that no lifecycle rule deletes the archive's objects")
		case stored.Whole && isOnDisk && (missing >= 0 || isLost(stored.Extents[0])):
			moves = append(moves, &span{id: id, name: stored.Name, local: local, from: stored.boundaryAt(0), to: local.Summary().End(), whole: true})
		case !stored.Whole:
			for _, run := range stored.runsToMove(mustMove, isOnDisk) {
				moves = append(moves, &span{id: id, name: stored.Name, local: local, from: stored.boundaryAt(run[0]), to: stored.boundaryAt(run[1])})
			}
		}
	}
	return moves, lost
}

// usedBytes has every object that a segment needs, with how much of it that is.
func (c *Catalog) usedBytes() map[string]int64 {
	used := map[string]int64{}
	for _, stored := range c.Stored {
		for _, key := range stored.objects() {
			used[key] += 0
		}
		for _, e := range stored.Extents {
			used[e.Object] += e.Bytes
		}
	}
	return used
}

// runsToMove returns the positions from and to which extents must move. If they can be read from the disk, each run also takes
// the small extents before it that are not much larger. So a segment that grows slowly has a logarithmic number of them.
func (s *Stored) runsToMove(mustMove func(extent) bool, isOnDisk bool) (runs [][2]int64) {
	end := s.Bytes
	for _, e := range slices.Backward(s.Extents) {
		var run *[2]int64
		if last := len(runs) - 1; last >= 0 && runs[last][0] == end {
			run = &runs[last]
		}
		switch moves := mustMove(e); {
		case run != nil && (moves || isOnDisk && e.Bytes < min(ownObjectBytes, 2*(run[1]-run[0]))):
			run[0] -= e.Bytes
		case moves:
			runs = append(runs, [2]int64{end - e.Bytes, end})
		}
		end -= e.Bytes
	}
	return runs
}

// snapshot stores the catalog, and returns the number of its point.
func (a *Archive) snapshot(ctx context.Context) (int64, error) {
	var live, taken *Catalog
	err := a.inTurn(ctx, func() error {
		used := a.catalog.usedBytes()
		a.change(func() { maps.DeleteFunc(a.catalog.Packs, func(key string, _ []int64) bool { return used[key] == 0 }) })
		live, taken = a.catalog, a.catalog.clone()
		return nil
	})
	if err != nil {
		return 0, err
	}
	frame, err := encodeFrame(taken)
	if err == nil {
		err = a.create(ctx, snapshotKey(taken.Point), bodyOf(frame, nil))
	}
	if err != nil {
		return 0, fmt.Errorf("a snapshot cannot be stored: %w", err)
	}
	return taken.Point, a.inTurn(ctx, func() error {
		// Otherwise a reader has had it loaded anew, and it knows of the snapshot or will at the next load.
		if a.catalog == live {
			a.change(func() { live.noteSnapshot(taken) })
		}
		return nil
	})
}

// sweep deletes those of some objects that a snapshot has made needless. It leaves all that are named after
// a later point: those are a round's that is under way, or those of a writer that has taken over.
func (w *Writer) sweep(ctx context.Context, keys []string, snapshot int64) error {
	newest := min(snapshot, w.uploadingSince.Load())
	var needed map[string]int64
	w.view(func(c *Catalog) {
		needed = c.usedBytes()
		for _, number := range c.Claims {
			needed[pointKey(number)] = 0
		}
		for _, s := range c.Snapshots {
			needed[snapshotKey(s.Point)] = 0
		}
		needed[snapshotKey(snapshot)] = 0
	})
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(maxRequests / 4)
	for _, key := range keys {
		number, isOurs := numberOf(key)
		if _, isNeeded := needed[key]; isOurs && !isNeeded && number <= newest {
			all.Go(func() error { return w.store.Delete(ctx, key) })
		}
	}
	return all.Wait()
}
