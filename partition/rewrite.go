package partition

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Rewrite is one new segment that is to replace a run of closed ones. It serves
// one goroutine, and holds no lock of the log's until CommitRewrites.
type Rewrite struct {
	log       *Log
	originals []*segment.Segment
	to        int64
	staged    *segment.Segment // nil once committed or aborted
	packs     bool             // whether it must hold the same records
	sealed    bool
}

// CleanedTo returns the offset below which compaction has seen every record.
func (l *Log) CleanedTo() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cleanedTo
}

// SetCleanedTo records the cleaner's progress, which the next checkpoint keeps.
func (l *Log) SetCleanedTo(offset int64) {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	l.mu.Lock()
	l.cleanedTo = offset
	l.mu.Unlock()
	l.markDirty(false)
}

// Rewrite starts to replace the segments that cover [from, to). Both are the bases
// of segments; if retention has just taken the first, the error is fault.Stale.
// The new segment is told of no aborted transaction, so it must hold none of their records.
func (l *Log) Rewrite(from, to int64) (*Rewrite, error) { return l.rewrite(from, to, 0) }

// rewrite packs if it is given a packed generation. With 0 it takes the log's next generation.
func (l *Log) rewrite(from, to int64, packed uint32) (*Rewrite, error) {
	if err := l.WriteError(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	segments, generation := l.segments, cmp.Or(packed, l.generation+1)
	l.generation = max(l.generation, generation)
	l.mu.Unlock()
	first, last := indexOf(segments, from), indexOf(segments, to)
	if from >= to || segments[first].Base() != from || segments[last].Base() != to {
		return nil, l.errSegmentsGone(from, to)
	}
	staged, err := segment.Stage(l.folder, from, generation)
	if err != nil {
		return nil, err
	}
	return &Rewrite{log: l, originals: segments[first:last], to: to, staged: staged, packs: packed != 0}, nil
}

func (l *Log) errSegmentsGone(from, to int64) error {
	return fault.Stale.Errorf("%s no longer has closed segments that cover offsets %d-%d", l.folder.Path, from, to-1)
}

// Append adds batches, which take up the offsets after the last ones.
func (w *Rewrite) Append(set *batch.Set) error {
	_, _, err := w.staged.Append(*set)
	return err
}

// CommitRewrites swaps the new segments in, which must be in order and cover every offset of their originals.
// One write of the manifest records them and the cleaner's progress. It also makes the whole log durable, so
// no record is dropped for a newer one that a power cut could take.
func (l *Log) CommitRewrites(ctx context.Context, rewrites []*Rewrite, cleanedTo int64) error {
	for _, w := range rewrites {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := w.seal(); err != nil {
			return err
		}
	}
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.WriteError(); err != nil {
		return err
	}
	if l.producersSaved.Load() < rewrites[len(rewrites)-1].to {
		if err := l.saveProducers(); err != nil {
			return err
		}
	}
	l.mu.Lock()
	segments, start := l.segments, l.start
	l.mu.Unlock()
	swapped, err := swapIn(segments, rewrites)
	if err != nil {
		return err
	}
	if err := l.commit(swapped, start, cleanedTo); err != nil {
		if errors.Is(err, disk.ErrReplacedUnsynced) {
			// Either manifest may stand, so both sets of files stay for recovery to choose from.
			for _, w := range rewrites {
				w.staged.Close(err)
				w.staged = nil
			}
		}
		return err
	}
	l.mu.Lock()
	l.setSegments(slices.Concat(swapped, l.segments[len(segments):]), nil)
	l.cleanedTo = cleanedTo
	if slices.ContainsFunc(rewrites, func(w *Rewrite) bool { return !l.isPackingOf(w.staged, w.originals[0]) }) {
		l.cleanings.Add(1)
		defer l.watchers.wake()
	}
	l.mu.Unlock()
	return l.install(rewrites)
}

// seal checks the new segment, and makes it durable.
func (w *Rewrite) seal() error {
	if w.sealed {
		return nil
	}
	l, got := w.log, w.staged.Summary()
	if got.Next != w.to {
		return fault.Invalid.Errorf("the rewrite of %s ends at offset %d, not %d", l.folder.Path, got.Next, w.to)
	}
	if w.packs && got.Generation != got.PackedGeneration() {
		return fault.Invalid.Errorf("%s is not packed, since its records would not be the same", w.originals[0].Path())
	}
	err := w.staged.Sync()
	// Retention ages records without timestamps by their file's mtime.
	if err == nil && (w.packs || got.LineBytes > 0 && got.MaxTimestamp < 0) {
		var modified time.Time
		if modified, err = w.originals[len(w.originals)-1].Modified(); err == nil {
			err = l.disk.SetModified(w.staged.Path(), modified)
		}
	}
	w.sealed = err == nil
	return err
}

// swapIn returns segments with each rewrite in the place of its originals.
func swapIn(segments []*segment.Segment, rewrites []*Rewrite) ([]*segment.Segment, error) {
	swapped := make([]*segment.Segment, 0, len(segments))
	for _, w := range rewrites {
		first := indexOf(segments, w.staged.Base())
		last := min(first+len(w.originals), len(segments))
		if !slices.Equal(segments[first:last], w.originals) {
			return nil, w.log.errSegmentsGone(w.staged.Base(), w.to)
		}
		swapped, segments = append(append(swapped, segments[:first]...), w.staged), segments[last:]
	}
	return append(swapped, segments...), nil
}

// install renames the files of rewrites that the manifest has committed.
func (l *Log) install(rewrites []*Rewrite) (err error) {
	for _, w := range rewrites {
		staged := w.staged
		w.staged = nil
		if err = errors.Join(err, l.retire(w.originals)); err == nil {
			err = staged.Install()
		}
	}
	if err != nil {
		// Some files now have the wrong names, and a second rewrite could overwrite or lose them.
		return l.fail(err)
	}
	return nil
}

// Abort removes the new segment, unless it was committed.
func (w *Rewrite) Abort() error {
	staged := w.staged
	if staged == nil {
		return nil
	}
	w.staged = nil
	return staged.Remove()
}
