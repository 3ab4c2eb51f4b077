package partition

import (
	"errors"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Rewrite is one new segment that is to replace a run of closed ones. It serves
// one goroutine, and holds no lock of the log's until Commit.
type Rewrite struct {
	log       *Log
	originals []*segment.Segment
	to        int64
	staged    *segment.Segment // nil once committed or aborted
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
func (l *Log) Rewrite(from, to int64) (*Rewrite, error) {
	if err := l.WriteError(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	segments := l.segments
	l.generation++
	generation := l.generation
	l.mu.Unlock()
	first, last := indexOf(segments, from), indexOf(segments, to)
	if from >= to || segments[first].Base() != from || segments[last].Base() != to {
		return nil, l.errSegmentsGone(from, to)
	}
	staged, err := segment.Stage(l.folder, from, generation)
	if err != nil {
		return nil, err
	}
	return &Rewrite{log: l, originals: segments[first:last], to: to, staged: staged}, nil
}

func (l *Log) errSegmentsGone(from, to int64) error {
	return fault.Stale.Errorf("%s no longer has closed segments that cover offsets %d-%d", l.folder.Path, from, to-1)
}

// Append adds batches, which take up the offsets after the last ones.
func (w *Rewrite) Append(set *batch.Set) error {
	_, _, err := w.staged.Append(*set)
	return err
}

// Commit swaps the new segment in, which by now must cover every offset, and records
// the cleaner's progress in the same step. It also makes the whole log durable, so
// no record is dropped for a newer one that a power cut could take.
func (w *Rewrite) Commit(cleanedTo int64) error {
	l, staged := w.log, w.staged
	if next := staged.Summary().Next; next != w.to {
		return fault.Invalid.Errorf("the rewrite of %s ends at offset %d, not %d", l.folder.Path, next, w.to)
	}
	if err := staged.Sync(); err != nil {
		return err
	}
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.WriteError(); err != nil {
		return err
	}
	l.mu.Lock()
	segments, start := l.segments, l.start
	l.mu.Unlock()
	first := indexOf(segments, staged.Base())
	last := min(first+len(w.originals), len(segments))
	if !slices.Equal(segments[first:last], w.originals) {
		return l.errSegmentsGone(staged.Base(), w.to)
	}
	if l.producersSaved.Load() < w.to {
		if err := l.saveProducers(); err != nil {
			return err
		}
	}
	swapped := func(segments []*segment.Segment) []*segment.Segment {
		return slices.Concat(segments[:first], []*segment.Segment{staged}, segments[last:])
	}
	if err := l.commit(swapped(segments), start, cleanedTo); err != nil {
		if errors.Is(err, disk.ErrReplacedUnsynced) {
			// Either manifest may stand, so both sets of files stay for recovery to choose from.
			staged.Close(err)
			w.staged = nil
		}
		return err
	}
	w.staged = nil
	l.mu.Lock()
	l.segments, l.cleanedTo = swapped(l.segments), cleanedTo
	l.cleanings.Add(1)
	l.mu.Unlock()
	err := l.retire(w.originals)
	if err == nil {
		err = staged.Install()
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
