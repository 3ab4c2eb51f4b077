package partition

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// Open opens the log in dir, which must exist, and recovers it if it was not closed.
// The caller makes dir's own name durable.
func Open(dir string, opts Options) (l *Log, err error) {
	// In a follower, cleaning may take a segment between the listing and the reading.
	const tries = 10
	for range tries {
		if l, err = open(dir, opts, false); !errors.Is(err, fault.Stale) {
			break
		}
	}
	return l, err
}

// open with keepAll treats a hole between segments as damage, not as a crash, and keeps the later ones.
func open(dir string, opts Options, keepAll bool) (*Log, error) {
	l := &Log{opts: opts, disk: opts.Pool.Disk(), rank: lastRank.Add(1)}
	l.settings.Store(opts.Settings)
	l.folder = &segment.Folder{
		Pool: opts.Pool, Path: dir, ExtrasPath: filepath.Join(dir, ExtrasName), ReadOnly: opts.ReadOnly,
		IndexInterval: func() int64 { return l.settings.Load().IndexIntervalBytes },
		Warn:          opts.Warn, ShortOfRoom: opts.ShortOfRoom, LeaderEpoch: opts.LeaderEpoch,
		Rebuilt: func() { l.markDirty(true) }, ReadUncommitted: opts.ReadUncommitted, Recovered: l.txns.follow, Archived: opts.Archived,
	}
	l.txns.abort = l.addAborted
	if l.mode = l.ownerMode(); opts.ReadOnly {
		l.mode, l.folder.Holds, l.folder.Committed = l.followerMode(), l.holds, opts.Committed
	}
	if err := l.recover(keepAll); err != nil {
		l.release(err)
		return nil, err
	}
	return l, nil
}

func (l *Log) recover(keepAll bool) error {
	// The manifest comes first: in a follower, the listing then has all that it names.
	m, err := l.readManifest()
	if err != nil {
		return err
	}
	l.manifest = m.encoded
	found, err := l.list(&m)
	if err != nil {
		return err
	}
	if err := l.mode.tidy(found); err != nil {
		return err
	}
	l.start, l.cleanedTo, l.firstNamed = m.start, m.cleanedTo, len(m.segments) > 0
	l.syncer.newNames.Store(true) // a process that was killed may have left some

	var durable int64
	for i, summary := range m.segments {
		s := segment.Open(l.folder, summary)
		switch {
		case found.logs[summary.Base] || i == len(m.segments)-1:
		case s.HasArchive():
			l.mode.evicted(s, found)
		default:
			l.opts.Warn(fault.Damaged.Errorf("%s is missing, and with it offsets %d-%d", s.Path(), summary.Base, summary.Next-1).
				Remedy("restore the file, or unmount and run topicfs check --repair"))
		}
		l.activate(s)
		l.generation, durable = max(l.generation, summary.Generation), summary.Next
	}
	if err := l.loadTransactions(&m); err != nil {
		return err
	}
	if err := l.recoverTail(found.unlisted, keepAll); err != nil {
		return err
	}
	l.start = max(l.start, l.segments[0].Base())
	l.advanceStable()
	l.syncer.synced.Store(max(durable, l.start))
	if l.end.Load() > l.syncer.synced.Load() || len(l.segments) > max(len(m.segments), 1) {
		l.dirty.Store(true)
	}
	l.mode.restoreIndexes(found)
	return l.recoverProducers()
}

// replay visits the batches that hold the offsets [from, to). It passes over damage, which whoever reads there is told of.
func (l *Log) replay(from, to int64, visit func(batch.Batch)) error {
	list := l.segmentsFrom(from)
	for _, s := range list.segments {
		for b, err := range s.Scan(max(list.from, s.Base())).All(context.Background(), to) {
			if err == nil {
				visit(b)
			} else if !errors.Is(err, fault.Damaged) {
				return err
			}
		}
	}
	return nil
}

// recoverTail checks what was written after the last checkpoint: the rest of the
// segment that was active then, and the segments rolled since.
func (l *Log) recoverTail(unlisted []int64, keepAll bool) error {
	if len(l.segments) == 0 {
		if len(unlisted) == 0 {
			return l.startAt(l.opts.FirstOffset)
		}
		first := segment.Open(l.folder, segment.Empty(unlisted[0], 0))
		if first.Base() > 0 && first.HasArchive() {
			return errArchivedUnlisted(l.manifestPath() + " is missing")
		}
		l.activate(first)
		unlisted = unlisted[1:]
	}
	for {
		err := l.active.segment.Recover()
		lost := errors.Is(err, fault.Damaged)
		if err != nil && !lost {
			return err
		}
		if lost {
			l.opts.Warn(err)
		}
		if (lost || keepAll) && len(unlisted) > 0 {
			if err := l.extendOverGap(unlisted[0]); err != nil {
				return err
			}
		}
		end := l.active.segment.Summary().Next
		l.end.Store(end)
		if l.active.segment.HeldBack() {
			return nil // the later segments are of the same write
		}
		// A segment inside the log's offsets is left from a roll that was undone. Those after it count.
		inside, _ := slices.BinarySearch(unlisted, end)
		if err := l.setAside(unlisted[:inside]); err != nil {
			return err
		}
		unlisted = unlisted[inside:]
		if len(unlisted) == 0 && lost && l.mode.writeErr == nil {
			// Offsets that readers have seen are never given out again.
			return l.startAt(end)
		}
		if len(unlisted) == 0 || unlisted[0] != end {
			return l.setAside(unlisted)
		}
		l.activate(segment.Open(l.folder, segment.Empty(end, 0)))
		unlisted = unlisted[1:]
	}
}

// startAt makes the active segment, replacing one that starts there and so is empty.
func (l *Log) startAt(base int64) error {
	if l.active != nil && l.active.segment.Base() == base {
		l.dropActive()
	}
	l.end.Store(base)
	created, err := l.mode.create(l.folder, base)
	if err == nil {
		l.activate(created)
	}
	return err
}

func openEmpty(folder *segment.Folder, base int64) (*segment.Segment, error) {
	return segment.Open(folder, segment.Empty(base, 0)), nil
}

func (l *Log) dropActive() {
	l.active.segment.Close(fault.Closed)
	l.segments, l.active = l.segments[:len(l.segments)-1], nil
}

// extendOverGap makes a segment that has lost its end cover all offsets up to the
// next segment, so that the next one is kept rather than set aside.
func (l *Log) extendOverGap(next int64) error {
	if next <= l.active.segment.Summary().Next {
		return nil
	}
	summary, err := l.active.segment.Flush()
	summary.Next = next
	summary.LineBytes++ // so that a reader gets there, and meets the error
	extended := segment.Open(l.folder, summary)
	copyAborted(extended, l.active.segment)
	l.dropActive()
	l.activate(extended)
	return err
}

// setAside takes segments that do not adjoin the log's end out of it. Syncs go in
// order, so nothing in those that follow a torn one was durable.
func (l *Log) setAside(bases []int64) error {
	for _, base := range slices.Backward(bases) {
		if err := l.mode.setAside(segment.Open(l.folder, segment.Empty(base, 0))); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) leaveOut(s *segment.Segment) error {
	if exists, err := s.Exists(); !exists {
		return err // the writer has undone it since the listing
	}
	l.opts.Warn(fault.Damaged.Errorf("%s is left out, because the log before it ends at offset %d", s.Path(), l.end.Load()))
	return nil
}

func (l *Log) moveAside(s *segment.Segment) error {
	to, err := s.SetAside()
	if err == nil {
		l.opts.Warn(fault.Damaged.Errorf("set %s aside as %s, because the log before it ends at offset %d", s.Path(), to, l.end.Load()).
			Remedy("this is expected after a power cut; the file can be deleted"))
	}
	return err
}

// restoreIndexes rebuilds the indexes that have no file, or that a full disk has left short.
// One whose file is bad is found and rebuilt when first used, so that a start reads none.
func (l *Log) restoreIndexes(found *listing) {
	for _, s := range l.segments {
		if found.logs[s.Base()] && (found.indexes[s.Base()] < 2 || s.IndexesLag()) {
			if err := s.CheckIndexes(); err != nil {
				l.opts.Warn(err)
			}
			l.dirty.Store(true)
		}
	}
}

// TornFiles returns the paths of the bytes that recovery or a repair has set aside.
func (l *Log) TornFiles() (paths []string, err error) {
	entries, err := l.disk.ReadDir(l.folder.ExtrasPath)
	for _, entry := range entries {
		if segment.IsTornName(entry.Name()) {
			paths = append(paths, filepath.Join(l.folder.ExtrasPath, entry.Name()))
		}
	}
	return paths, err
}

// removeExtras unlinks the indexes in the extras folder of the segments that obsolete picks.
func (l *Log) removeExtras(obsolete func(segment.Identity) bool) error {
	entries, err := l.disk.ReadDir(l.folder.ExtrasPath)
	if errors.Is(err, fs.ErrNotExist) {
		return disk.EnsureDir(l.disk, l.folder.ExtrasPath)
	}
	for _, entry := range entries {
		// A crash may have left one half written.
		if id, ok := segment.ParseExtraName(strings.TrimSuffix(entry.Name(), disk.TempSuffix)); ok && obsolete(id) {
			err = errors.Join(err, disk.RemoveIfPresent(l.disk, filepath.Join(l.folder.ExtrasPath, entry.Name())))
		}
	}
	return err
}
