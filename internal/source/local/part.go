package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/archive"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/internal/source/logreader"
	"topicfs/partition"
)

// part is a partition of a data folder. Its log is opened at the start or on first
// use, and a failure to open it is tried again at each use.
type part struct {
	logreader.Reader
	store     *Store
	topic     *topic
	number    int
	dir       string
	archiveID archive.LogID

	mu         sync.Mutex // held while the log is opened, configured, purged or released
	lowered    bool       // whether a commit past its end has been lowered; under mu
	committing committing
	log        atomic.Pointer[partition.Log]
	writable   atomic.Bool // whether no group's commit lies past the log's end
	failed     atomic.Bool // whether the last try to open the log, or to check its groups, failed

	appendedAt atomic.Int64 // see Store.lastAppend

	commitPoll job // of a read-only store, as is heldBack
	heldBack   atomic.Pointer[heldBack]

	cleanLock *semaphore.Weighted // held through retention, compaction and packing; taken before mu
	strays    strays
	erasures  atomic.Int64 // counts the segments that erasures have replaced
	restUntil atomic.Int64 // the cleaner leaves it alone until then, in Unix milliseconds
	rolled    atomic.Bool  // since the last checkpoint
	unpacked  atomic.Bool  // whether the packer has yet to look at it
	lastError atomic.Pointer[string]
}

func newPart(t *topic, topicID string, number int) *part {
	s := t.store
	p := &part{store: s, topic: t, number: number, cleanLock: semaphore.NewWeighted(1), dir: s.path(partition.FolderName(t.name, number))}
	p.archiveID = archive.NewLogID(partition.FolderName(t.name, number), topicID)
	p.Reader = logreader.Reader{Log: p.open, Opened: p.log.Load, Disk: s.disk, Dir: p.dir, ReadUncommitted: !s.settings.ReadCommitted}
	// A partition that is made after the start can have lost no records. A commit past its end
	// is then one that a client has made on purpose, and must not be lowered.
	p.writable.Store(s.loaded)
	if s.readOnly {
		p.Log, p.Opened, p.Watcher, p.Report = p.openCaughtUp, nil, &s.watcher, p.report
		p.commitPoll.work = func() { s.watcher.Wake(p.dir) }
	}
	return p
}

func (p *part) path() string { return source.PathOf(p.topic.name, p.number) }

func (p *part) id() state.Partition { return state.Partition{Topic: p.topic.name, Number: p.number} }

// report leaves out an error that equals the last, so that lasting trouble does not push all others out of the log.
func (p *part) report(err error) {
	message := err.Error()
	if last := p.lastError.Swap(&message); last == nil || *last != message {
		p.store.report(p.path(), err)
	}
}

func (p *part) open() (*partition.Log, error) {
	if log := p.log.Load(); log != nil {
		return log, nil
	}
	var log *partition.Log
	err := p.store.withRoom(func() (err error) {
		log, err = p.tryOpen()
		return err
	})
	p.failed.Store(err != nil)
	return log, err
}

func (p *part) tryOpen() (*partition.Log, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.topic.alive(); err != nil || p.log.Load() != nil {
		return p.log.Load(), err
	}
	s := p.store
	mark := s.watermarks.Of(p.topic.Info().ID, p.number)
	opts := partition.Options{
		ReadUncommitted: p.ReadUncommitted,
		Watermark:       mark, Committed: func(measure func() error) (int64, error) { return p.committed(mark, measure) },
		Pool: s.pool, Settings: p.topic.Info().Settings, Now: s.now, ReadOnly: s.readOnly, Producers: s.producers,
		Warn: p.report, Dirtied: p.dirtied, ShortOfRoom: s.reserve.short.Load, Owned: p.topic.checkOwned, LeaderEpoch: s.LeaderEpoch,
		Archived: s.archive.segments(p.archiveID), ArchivedTo: s.archive.archivedTo(p.archiveID),
	}
	if s.readOnly {
		opts.Outcome = p.outcome
	}
	log, err := partition.Open(p.dir, opts)
	if err != nil {
		return nil, p.explainUnopened(err)
	}
	if s.readOnly {
		p.warnIfStuck(log)
	} else if s.started.Load() {
		s.txns.Recover(p.id(), log)
	}

	p.log.Store(log)
	s.archive.watch(log)
	if log.Dirty() && !s.readOnly {
		p.dirtied(true) // so that the next start need not check the same bytes again
	}
	if start, _ := log.Bounds(); log.SegmentAt(start) != log.SegmentAt(math.MaxInt64) {
		p.wakePacker()
	}
	return log, nil
}

func (p *part) explainUnopened(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fault.Damaged.Errorf("the partition %s cannot be opened: %v", p.path(), err).
			Remedy("put %s back or, to do without its records, make it anew, empty", p.dir)
	case disk.IsFull(err), errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return fmt.Errorf("the partition %s cannot be opened: %w", p.path(), err)
	default:
		return fault.Damaged.Errorf("the partition %s cannot be opened: %w", p.path(), err)
	}
}

// openForWriting also lowers any commit that lies past the log's end, or its group would skip what is appended.
func (p *part) openForWriting() (*partition.Log, error) {
	log, err := p.open()
	if err != nil || p.writable.Load() {
		return log, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.writable.Load() {
		err = p.topic.lowerTo(p, log.End())
		p.writable.Store(err == nil)
		p.failed.Store(err != nil)
	}
	if err != nil {
		return nil, fmt.Errorf("%s takes no writes until its groups are checked: %w", p.path(), err)
	}
	return log, nil
}

func (p *part) CheckGroups() bool {
	if p.store.readOnly || p.writable.Load() {
		return false
	}
	_, err := p.openForWriting()
	return err == nil
}

func (p *part) Writable() bool {
	log := p.log.Load()
	return !p.failed.Load() && p.store.archive.fenced() == nil && (log == nil || log.WriteError() == nil)
}

func (p *part) Sync(ctx context.Context) error {
	if err := p.syncToDisk(); err != nil || !p.topic.Info().Settings.ArchiveSync {
		return err
	}
	return p.topic.awaitArchive(ctx, source.RequestStart(ctx))
}

func (p *part) syncToDisk() error {
	// A new partition has nothing to sync. An old one is opened, since a killed process may have left records unsynced.
	if p.log.Load() == nil && !p.failed.Load() && (p.writable.Load() || p.store.readOnly) {
		return p.topic.alive()
	}
	log, err := p.open()
	if err != nil {
		return err
	}
	return p.store.explainFull(log.Sync())
}

func (p *part) SyncTo(end int64) error {
	log, err := p.open()
	if err != nil {
		return err
	}
	if err := log.SyncTo(end); err != nil || !p.topic.Info().Settings.ArchiveSync {
		return p.store.explainFull(err)
	}
	if w := p.store.archive.writer; w != nil && w.Log(p.archiveID).End() >= end {
		return w.Fenced()
	}
	return p.topic.awaitArchive(p.store.life, time.Now())
}

func (p *part) Roll(context.Context) error {
	log, err := p.open()
	if err != nil {
		return err
	}
	return p.store.withRoom(log.Roll)
}

func (p *part) configure(effective *settings.Topic) {
	p.restUntil.Store(0)
	p.mu.Lock()
	defer p.mu.Unlock()
	if log := p.log.Load(); log != nil {
		log.Configure(effective)
	}
}

func (p *part) dirtied(rolled bool) {
	p.store.jobs.checkpoint.within(checkpointInterval)
	if rolled {
		p.store.archive.changed()
		p.rolled.Store(true)
		p.wakePacker()
		p.store.jobs.checkpointRolled.within(rolledCheckpointDelay)
	}
}

func (p *part) isSynced() bool {
	log := p.log.Load()
	return log == nil || log.Unsynced() == 0
}

func (p *part) isDirty() bool {
	log := p.log.Load()
	return log != nil && log.Dirty()
}

func (p *part) checkpoint() error {
	p.rolled.Store(false)
	if log := p.log.Load(); log != nil && log.Dirty() {
		return p.store.withRoom(log.Checkpoint)
	}
	return nil
}

// take ends the part's use of its log, once its topic is no longer alive.
func (p *part) take() *partition.Log {
	_ = p.cleanLock.Acquire(context.Background(), 1) // it fails only if the context ends
	defer p.cleanLock.Release(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Swap(nil)
}

func (p *part) discard() {
	if log := p.take(); log != nil {
		log.Discard(p.topic.alive())
	}
}

func (p *part) close() error {
	log := p.take()
	if log == nil {
		return nil
	}
	if log.Dirty() && !p.store.readOnly {
		// Close cannot be retried on a full disk, so checkpoint first, using the reserve if need be.
		_ = p.store.withRoom(log.Checkpoint)
	}
	return p.store.explainFull(log.Close())
}

func (p *part) Offsets() (start, stable, end int64, err error) {
	log, err := p.open()
	if err != nil {
		return 0, 0, 0, err
	}
	start, _ = log.Bounds()
	return start, log.Stable(), log.End(), nil
}

func (p *part) CheckEnd(expected int64) error {
	log, err := p.open()
	if err != nil {
		return err
	}
	return log.CheckEnd(expected)
}

func (p *part) RecordForTime(ctx context.Context, since, end int64) (offset, timestamp int64, err error) {
	log, err := p.open()
	if err != nil {
		return -1, -1, err
	}
	return log.RecordForTime(ctx, since, end)
}

func (p *part) Extent(ctx context.Context, from, to, maxBytes int64, withAborted bool) (disk.Extent, []batch.AbortedTxn, error) {
	log, err := p.open()
	if err != nil {
		return disk.Extent{}, nil, err
	}
	for {
		s := log.SegmentAt(from)
		if from < s.Base() { // retention has just overtaken the reader, who learns so from the bounds
			return disk.Extent{}, nil, nil
		}
		extent, err := s.Extent(ctx, from, to, maxBytes)
		if isFound := err != nil || extent.Size > 0 || extent.Next == from; isFound && withAborted {
			return extent, s.Aborted(from, extent.Next), err
		} else if isFound {
			return extent, nil, err
		}
		from = extent.Next
	}
}
