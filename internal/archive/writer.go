package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/partition"
)

// Folder is what a Writer needs of its data folder.
type Folder interface {
	// Cut captures all of the folder at one moment. It is given the archive's image, and the versions of its logs.
	Cut(last Image, versions map[LogID]partition.Version) (*Cut, error)
	// Log returns an open log, or nil.
	Log(LogID) *partition.Log
	// Remember durably replaces the folder's link.
	Remember(Link) error
	// SaveCatalog keeps what OpenLinked takes, as far as it can.
	SaveCatalog([]byte)
	// Uploaded says that the archive holds more closed segments whole. It must not block.
	Uploaded()

	// Erasures returns those that the archive is yet to follow, oldest first, once none of their records is on the disk.
	Erasures(context.Context) ([]Erasure, error)
	CountErasures() int
	// Erased durably forgets the oldest so many.
	Erased(count int) error
}

// Writer keeps an archive up to date with its data folder. One goroutine runs the rounds, each of which
// commits an image. Another uploads closed segments and makes checkpoints, so that no round waits for those.
type Writer struct {
	*Linked
	folder              Folder
	self                string
	link                Link // under the turn
	fenced              atomic.Pointer[error]
	lastID, connections atomic.Int64
	// neverWrote says that it was fenced before its folder could take a write.
	neverWrote bool

	stop    context.CancelFunc
	stopped sync.WaitGroup
	// wake asks for a round when one is due, hurry for one at once, and wakeUpkeep for a look at what else is due.
	wake, hurry, wakeUpkeep chan struct{}

	changedAt atomic.Pointer[time.Time] // of the first change since the last cut
	progress  progress
	rounds    rounds
	upkeep    upkeep
	// uploadingSince is the catalog's point when the round under way began. No sweep may take that round's objects for orphans.
	uploadingSince atomic.Int64
}

// NewWriter does nothing until Start. self is from WriterName.
func NewWriter(linked *Linked, link Link, self string, folder Folder) *Writer {
	w := &Writer{
		Linked: linked, folder: folder, self: self, link: link, stop: func() {},
		wake: make(chan struct{}, 1), hurry: make(chan struct{}, 1), wakeUpkeep: make(chan struct{}, 1),
	}
	w.uploadingSince.Store(math.MaxInt64)
	w.upkeep.deleteDelay = deleteDelay
	w.upkeep.savedPoint.Store(w.catalog.Point)
	if link.Fenced != "" {
		w.fenced.Store(new(errFenced(link.Fenced)))
	}
	return w
}

// Connect makes the archive, or checks that it is the folder's. It is for a new link, and comes before Start.
func (w *Writer) Connect(ctx context.Context) error {
	return w.inTurn(ctx, func() error { return w.connect(ctx) })
}

// Start begins to archive. It waits a moment for the store, so that a folder which has been replaced takes no write.
func (w *Writer) Start() {
	defer func() { w.neverWrote = w.Fenced() != nil }()
	if err := w.Fenced(); err != nil {
		w.report(err)
		return
	}
	ctx, stop := context.WithCancel(w.life)
	w.stop = stop
	w.Changed()
	tried := make(chan struct{})
	w.stopped.Go(func() {
		noteTry := sync.OnceFunc(func() { close(tried) })
		if w.persist(ctx, func() error { defer noteTry(); return w.Connect(ctx) }) {
			w.stopped.Go(func() { w.runUpkeep(ctx) })
			w.runRounds(ctx)
		}
	})
	select {
	case <-tried:
	case <-time.After(time.Second):
	}
}

// persist repeats work until it succeeds. It reports false if the writer has stopped or is fenced.
func (w *Writer) persist(ctx context.Context, work func() error) bool {
	const quietTries = 3
	for try, pauses := 1, retry.Backoff(firstRetryDelay, longestRetryDelay); ; try++ {
		err := work()
		switch {
		case ctx.Err() != nil || w.Fenced() != nil:
			return false
		case err == nil:
			return true
		case try <= quietTries && (errors.Is(err, errOvertaken) || errors.Is(err, fault.Stale)):
			continue // as when a topic was deleted just after the cut
		}
		if w.noteTrouble(err); !retry.Sleep(ctx, pauses.NextBackOff()) {
			return false
		}
	}
}

func (w *Writer) runRounds(ctx context.Context) {
	interval := time.Duration(w.opts.Settings.ArchiveIntervalMs) * time.Millisecond
	var last time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.hurry:
		case <-w.wake:
			// Changes come in bursts, so even the first after a silence waits for some others.
			select {
			case <-ctx.Done():
				return
			case <-w.hurry:
			case <-time.After(max(time.Until(last.Add(interval)), interval/10)):
			}
		}
		if !w.persist(ctx, func() error { last = time.Now(); return w.round(ctx) }) {
			return
		}
	}
}

// Changed asks for a round. It is cheap enough for every append.
func (w *Writer) Changed() {
	if w.changedAt.Load() == nil && w.changedAt.CompareAndSwap(nil, new(time.Now())) {
		send(w.wake)
	}
}

func send(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Await returns once the archive has all that the folder held at a time, or after archive.timeout.ms.
func (w *Writer) Await(ctx context.Context, since time.Time) error {
	return w.await(ctx, since, func(error) bool { return true })
}

// AwaitUnlessFailing is Await for all that the folder holds now. It gives up as soon as the store is known to fail.
func (w *Writer) AwaitUnlessFailing(ctx context.Context) error {
	return w.await(ctx, time.Now(), func(trouble error) bool { return trouble == nil })
}

func (w *Writer) await(ctx context.Context, since time.Time, persists func(trouble error) bool) error {
	timeout, earlierCuts := time.After(w.timeout()), w.progress.get().cuts
	for {
		seen := w.progress.get()
		if err := w.Fenced(); err != nil || seen.archivedAt.After(since) || seen.archivedCuts > earlierCuts {
			return err
		}
		if !persists(seen.trouble) {
			return w.errBehind()
		}
		if seen.cuts == earlierCuts && !seen.cutAt.After(since) {
			send(w.hurry)
		}
		select {
		case <-seen.changed:
		case <-ctx.Done():
			return w.errBehind()
		case <-w.life.Done():
			return w.errBehind()
		case <-timeout:
			return w.errBehind()
		}
	}
}

func (w *Writer) errBehind() error {
	status := w.Status()
	if status.Trouble == nil {
		status.Trouble = errors.New("the store is slow, or does not answer")
	}
	return errAway(fmt.Sprintf("the changes of the last %v are on the disk, but not yet in the archive", status.Lag.Round(time.Millisecond)), status.Trouble)
}

// Finish waits for the archive, and stops the writer. Unless it is patient, it does not wait for a store that fails. Segments can be read until Close.
func (w *Writer) Finish(isPatient bool) error {
	if w.neverWrote {
		return nil
	}
	if !isPatient {
		w.awaitErasures(w.life) // a folder that only short commands write would otherwise never finish a long one
	}
	ctx, cancel := context.WithTimeout(w.life, w.timeout())
	defer cancel()
	w.awaitErasures(ctx)
	err := w.await(ctx, time.Now(), func(trouble error) bool { return isPatient || trouble == nil })
	w.Stop()
	if count := w.folder.CountErasures(); count > 0 && w.Fenced() == nil {
		err = errAway(fmt.Sprintf("the archive is yet to follow %d of the erasures", count), cmp.Or(w.Status().Trouble, errors.New("that takes long")))
	}
	// A folder that only short commands write would otherwise never get one.
	if err == nil && w.hasManyPoints() && !w.isElsewhere() {
		if err := w.checkpoint(ctx); err != nil && ctx.Err() == nil {
			w.report(err)
		}
	}
	return err
}

// Stop leaves what is not archived to the next writer of the folder.
func (w *Writer) Stop() {
	w.stop()
	done := make(chan struct{})
	go func() {
		w.stopped.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(time.Second): // a folder on a server that has gone cannot be interrupted
	}
}

// Close stops the writer, and saves the catalog.
func (w *Writer) Close() {
	w.Stop()
	w.saveCatalog()
	w.Linked.Close()
}

func (w *Writer) saveCatalog() {
	var point int64
	if w.view(func(c *Catalog) { point = c.Point }); point == w.upkeep.savedPoint.Swap(point) {
		return
	}
	if saved, err := w.SavedCatalog(); err == nil {
		w.folder.SaveCatalog(saved)
	}
}
