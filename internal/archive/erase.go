package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"topicfs/internal/base/erasure"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
)

// The data folder erases records by rewriting their segments, which the archive takes like any other cleaning.
// The originals would then stay as history, beside the older segments that hold the same records. So each
// of those is replaced with a copy that lacks them, and a checkpoint deletes the objects that had them.

// Erasure is one that the data folder has done.
type Erasure struct {
	erasure.Erasure
	// Ends has the logs that it is for, with where each ended then.
	Ends map[LogID]int64 `json:"ends"`
}

// erasing is the erasures that upkeep is at, which may take it several turns.
type erasing struct {
	erasures []Erasure
	clean    map[int64]bool // the ids that have none of their records
}

// followErasures returns no error if it must wait for an upload or a round. Either brings upkeep back.
func (w *Writer) followErasures(ctx context.Context) error {
	work := &w.upkeep.erasing
	if work.erasures == nil {
		erasures, err := w.folder.Erasures(ctx)
		if err != nil || len(erasures) == 0 {
			return err
		}
		// After this, no round is under way that could still add bytes of the old segments.
		if err := w.Await(ctx, time.Now()); err != nil {
			return err
		}
		*work = erasing{erasures, map[int64]bool{}}
	}
	isWaiting, failure := false, error(nil)
	for _, id := range w.mayHoldErased(work) {
		isClean, err := w.eraseIn(ctx, id, work.erasures)
		if err != nil && !errors.Is(err, fault.Damaged) {
			return err
		}
		work.clean[id], isWaiting, failure = isClean, isWaiting || !isClean, cmp.Or(failure, err)
	}
	if isWaiting {
		return failure
	}
	// Even with nothing replaced, an upload that has failed may have left the records in an object.
	if isTidy, err := w.checkpointLeaving(ctx, 0); !isTidy {
		return cmp.Or(err, errors.New("some objects that hold erased records cannot be replaced yet"))
	}
	count := len(work.erasures)
	if err := w.folder.Erased(count); err != nil {
		return err
	}
	*work = erasing{}
	w.opts.Log.Info(fmt.Sprintf("the archive has followed the erasures so far (%d), in its history too", count), fault.PathKey, w.location)
	return nil
}

// mayHoldErased leaves out the segments that the folder has, since it has looked into those.
func (w *Writer) mayHoldErased(work *erasing) (ids []int64) {
	logs := map[LogID]bool{}
	for _, e := range work.erasures {
		for id := range e.Ends {
			logs[id] = true
		}
	}
	w.view(func(c *Catalog) {
		for _, id := range slices.Sorted(maps.Keys(c.Stored)) {
			if stored := c.Stored[id]; logs[stored.Log] && !work.clean[id] {
				// After a restore to an earlier time, the folder may have only the start of a segment.
				if local := w.localOf(c, id); local == nil || local.Summary().Bytes < stored.Bytes {
					ids = append(ids, id)
				}
			}
		}
	})
	return ids
}

// eraseIn replaces a segment that has erased records. It reports false if it must wait, since the image still has the segment.
func (w *Writer) eraseIn(ctx context.Context, id int64, all []Erasure) (isClean bool, err error) {
	var stored *Stored
	var isHistory bool
	var erasures []erasure.Erasure
	w.view(func(c *Catalog) {
		stored = c.Stored[id]
		_, isHistory = c.Unused[id]
		for _, e := range all {
			// A restore may have gone back from records that lie past the end. Nothing that was written after it shares their segments.
			if end, isFor := e.Ends[stored.Log]; isFor && stored.firstID(id) <= c.RestoredID {
				erasures = append(erasures, e.Erasure)
			} else if isFor {
				erasures = append(erasures, e.Before(end))
			}
		}
	})
	copied := erasedCopy{original: w.readerOf(stored.Name, id), stored: stored, erasures: erasures}
	holds, err := copied.differs(ctx)
	if err != nil || !holds {
		return err == nil, err
	} else if isHistory {
		err = w.replace(ctx, id, &copied)
	}
	return isHistory && err == nil, err
}

func (w *Writer) replace(ctx context.Context, id int64, copied *erasedCopy) error {
	s, err := copied.describe(ctx)
	if err != nil {
		return err
	}
	s.id = w.lastID.Add(1)
	o := &object{spans: []*span{s}, read: copied.readBlock}
	var number int64
	w.view(func(c *Catalog) { number = c.Point + 1 })
	if err := w.createObject(ctx, o, number); err != nil {
		return err
	}
	change := o.changes[0]
	change.ModifiedMs, change.Replaces = copied.stored.ModifiedMs, &replacement{Next: s.to.Offset, LineBytes: s.to.LineBytes}
	if earlier := copied.stored.Replaces; earlier != nil {
		change.Replaces.IDs = slices.Clone(earlier.IDs)
	}
	change.Replaces.IDs = append(change.Replaces.IDs, id)
	err = w.commit(ctx, nil, func(_ *Catalog, p *Point) bool {
		p.Stored, p.Expired = []storedChange{change}, []int64{id}
		return true
	})
	w.upkeep.erasing.clean[s.id] = err == nil
	return err
}

// awaitErasures gives up as soon as the archive is known to fail.
func (w *Writer) awaitErasures(ctx context.Context) {
	const pause = 50 * time.Millisecond
	if w.folder.CountErasures() > 0 {
		send(w.hurry)
	}
	for status := w.Status(); status.Erasures > 0 && status.Trouble == nil && !w.isElsewhere() && retry.Sleep(ctx, pause); {
		status = w.Status()
	}
}
