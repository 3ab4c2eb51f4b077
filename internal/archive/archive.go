// Package archive keeps a copy of a data folder in an object store, with its history, and reads from it.
//
// An archive is a row of numbered points. Each says what has changed since the last, and holds the bytes that were appended.
// A point is committed by making its object on the condition that there is none, so only one writer can ever add the next.
// A Catalog is what the points add up to. From time to time the writer moves their bytes to larger objects, stores the
// catalog as a snapshot, and deletes them. docs/archive-format.md has the layout.
package archive

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/objects"
	"topicfs/internal/base/settings"
)

// Options says how an archive is opened. Metrics, CacheBytes and Store may be left out.
type Options struct {
	Settings   *settings.Mount
	Log        *slog.Logger
	Metrics    *metrics.Metrics
	Now        func() time.Time
	CacheBytes int64
	// Store replaces the one at the location, for a test.
	Store objects.Store
}

// Archive is an archive as this process knows it. It is safe for concurrent use.
type Archive struct {
	location string
	opts     Options
	store    objects.Store
	cache    *cache
	life     context.Context // ends at Close
	end      context.CancelFunc

	// turn is held while the catalog is brought up to date or added to. Its holder may read the catalog without mu.
	turn        *semaphore.Weighted
	isMarked    bool      // whether the marker has been checked
	lacksMarker bool      // whether it was missing then
	listedAt    time.Time // by the last refresh
	lastListed  int64     // the highest point that it has found

	// needsCheckpoint says that the store has lost an object, or that the last checkpoint was not finished.
	needsCheckpoint atomic.Bool

	mu      sync.RWMutex
	catalog *Catalog
}

// newArchive asks nothing of the store yet. id is empty if any archive will do.
func newArchive(location, id string, opts Options) *Archive {
	a := &Archive{location: location, opts: opts, cache: newCache(opts.CacheBytes), turn: semaphore.NewWeighted(1), catalog: newCatalog(id)}
	a.life, a.end = context.WithCancel(context.Background())
	a.store = &countedStore{metrics: opts.Metrics.NewArchive(), open: sync.OnceValues(func() (objects.Store, error) {
		if opts.Store != nil {
			return opts.Store, nil
		}
		return objects.Open(a.life, location, a.timeout()/3) // which leaves a caller time for another try
	})}
	return a
}

// Open reads the catalog of the archive at a normalized location. If a point is lost, it warns, and stops before that one.
func Open(ctx context.Context, location string, opts Options) (*Archive, error) {
	a := newArchive(location, "", opts)
	err := a.refresh(ctx)
	if isGap(err) {
		a.report(err)
	} else if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close ends the reads that are under way.
func (a *Archive) Close() { a.end() }

// Location is the archive's address or path.
func (a *Archive) Location() string { return a.location }

// Latest returns the newest image that is known, and how often a restore has put the archive back to an earlier one.
func (a *Archive) Latest() (image Image, rewinds int) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.catalog.Image.clone(), a.catalog.Rewinds
}

// Log returns one log of the newest image, or nil.
func (a *Archive) Log(id LogID) *Log {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.catalog.Image.Logs[id]
}

// view runs read on the catalog, which it may not keep.
func (a *Archive) view(read func(*Catalog)) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	read(a.catalog)
}

// change needs the turn.
func (a *Archive) change(install func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	install()
}

// inTurn runs work as the only one that changes the catalog.
func (a *Archive) inTurn(ctx context.Context, work func() error) error {
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.turn.Release(1)
	return work()
}

// nowMs goes by the store's clock if this machine's is off, or history could expire too soon.
func (a *Archive) nowMs() int64 { return a.opts.Now().Add(a.store.Skew()).UnixMilli() }

func (a *Archive) timeout() time.Duration {
	return time.Duration(a.opts.Settings.ArchiveTimeoutMs) * time.Millisecond
}

func (a *Archive) report(err error) { fault.Report(a.opts.Log, a.location, err) }

func (a *Archive) errDamaged(key string, cause error) error {
	return fault.Damaged.Errorf("%s/%s is damaged: %v", a.location, key, cause)
}

func (a *Archive) errCutOff(key string, cause error) error {
	return fmt.Errorf("%s/%s: %w: %v", a.location, key, errCutOff, cause)
}

// errAway is for a caller who has waited for the store in vain. The cause's own kind would mislead: it is
// not the caller who is denied, nor the data folder's disk that is full.
func errAway(what string, cause error) error {
	return fault.Timeout.Errorf("%s: %v", what, cause).Remedy("%s", cmp.Or(fault.RemedyOf(cause), "try again once the archive's store answers"))
}
