package archive

import (
	"sync"
	"time"

	"topicfs/internal/base/fault"
)

// State is a word for how an archive is doing.
type State string

// The states. An archive is Behind while changes are on their way to it, and Failing while something keeps them back.
const (
	Current State = "current"
	Behind  State = "behind"
	Failing State = "failing"
	Fenced  State = "fenced"
)

// Status describes an archive.
type Status struct {
	Location string
	State    State
	// Lag is the age of the oldest change that the archive lacks or, for a follower, the time since it last heard from the store.
	Lag time.Duration
	// AsOf is when the image was taken, and HistoryFrom how far back --as-of may go. Each is zero if there is none, or no limit yet.
	AsOf, HistoryFrom time.Time
	// Erasures counts those that the archive is yet to follow. Only its writer knows them.
	Erasures int
	Trouble  error
}

// Describe fills in all but the state, the lag and the trouble.
func (a *Archive) Describe() (status Status) {
	status.Location = a.location
	a.view(func(c *Catalog) {
		if c.Image.TimeMs != 0 {
			status.AsOf = time.UnixMilli(c.Image.TimeMs)
		}
		if c.HistoryFromMs != 0 {
			status.HistoryFrom = time.UnixMilli(c.HistoryFromMs)
		}
	})
	return status
}

// progress is how far the rounds have got.
type progress struct {
	mu sync.Mutex
	progressState
}

type progressState struct {
	// cutAt is when the last round began, and archivedAt the last that has succeeded.
	cutAt, archivedAt time.Time
	// These count the rounds up to those two, since a clock may not tell them from a call at the same moment.
	cuts, archivedCuts int64
	// pendingSince is when the oldest change was made that a round has taken and not committed.
	pendingSince time.Time
	trouble      error
	// changed is closed when any of that changes.
	changed chan struct{}
}

func (p *progress) get() progressState {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return p.progressState
}

func (p *progress) note(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if change(); p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// noteCut comes before a cut, which so has every change that it takes off the list.
func (w *Writer) noteCut() {
	p := &w.progress
	p.note(func() {
		if changedAt := w.changedAt.Swap(nil); changedAt != nil && p.pendingSince.IsZero() {
			p.pendingSince = *changedAt
		}
		p.cutAt, p.cuts = time.Now(), p.cuts+1
	})
}

func (w *Writer) noteArchived() {
	p, recovered := &w.progress, false
	p.note(func() {
		p.archivedAt, p.archivedCuts, p.pendingSince = p.cutAt, p.cuts, time.Time{}
		p.trouble, recovered = nil, p.trouble != nil
	})
	if recovered {
		w.opts.Log.Info("the archive has caught up", fault.PathKey, w.location)
	}
}

// noteTrouble logs only the first error of an outage. Status has the latest.
func (w *Writer) noteTrouble(err error) {
	p, isFirst := &w.progress, false
	p.note(func() { p.trouble, isFirst = err, p.trouble == nil })
	if isFirst {
		w.report(errAway("the archive falls behind", err))
	}
}

// Status asks nothing of the store.
func (w *Writer) Status() Status {
	status := w.Describe()
	w.progress.mu.Lock()
	oldest, changedAt := w.progress.pendingSince, w.changedAt.Load()
	status.Trouble = w.progress.trouble
	w.progress.mu.Unlock()
	if oldest.IsZero() && changedAt != nil {
		oldest = *changedAt
	}
	if status.State = Current; !oldest.IsZero() {
		status.State, status.Lag = Behind, time.Since(oldest)
	}
	if status.Erasures = w.folder.CountErasures(); status.Erasures > 0 {
		status.State = Behind
	}
	if upkeep := w.upkeep.trouble.Load(); status.Trouble == nil && upkeep != nil {
		status.Trouble = *upkeep
	}
	if fenced := w.Fenced(); fenced != nil {
		status.State, status.Trouble = Fenced, fenced
	} else if status.Trouble != nil {
		status.State = Failing
	}
	return status
}
