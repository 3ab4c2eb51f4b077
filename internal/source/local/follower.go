package local

import (
	"errors"
	"io/fs"
	"reflect"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/watermark"
	"topicfs/internal/source/local/format1"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// follow begins a read-only store. It refuses an empty folder, which is most likely the mount point of a missing disk.
func (s *Store) follow() error {
	marked, err := Recognize(s.disk, s.dir)
	if err != nil {
		return err
	}
	s.watermarks = watermark.In(s.disk, s.dir)
	s.state.log = state.Follow(s.path(state.FolderName), s.state.options())
	if err = s.refresh(); err == nil && !marked {
		return fault.NotFound.Errorf("%s is empty, and no data folder", s.dir).Remedy("check the path, and that its disk is mounted")
	}
	return err
}

// refresh brings a read-only store's topics up to date with the writer that it follows.
func (s *Store) refresh() error {
	if !s.readOnly {
		return nil
	}
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := s.checkOpen(); err != nil {
		return err
	}
	root, err := s.disk.Stat(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return fault.NotFound.Errorf("there is no data folder %s", s.dir)
	}
	if err != nil || s.listed.Covers(root.ModTime()) {
		return err
	}
	listed := s.listed.Next(root.ModTime())
	s.refreshKnown()
	if err := errors.Join(s.load(), s.loadFormat()); err != nil {
		return err
	}
	s.listed = listed
	return nil
}

// refreshKnown forgets the topics that were deleted or made anew, and updates the rest.
func (s *Store) refreshKnown() {
	for _, t := range s.allTopics() {
		meta, err := t.readOwnMetadata()
		if errors.Is(err, fault.Stale) {
			t.discard()
		} else if err == nil && !reflect.DeepEqual(meta, t.state.Load().meta) {
			if effective, err := s.settings.Topic(meta.Config); err == nil {
				t.publish(meta, effective)
			}
		}
	}
}

// readOwnMetadata fails with fault.Stale once the name is no longer this topic's.
func (t *topic) readOwnMetadata() (metadata, error) {
	meta, err := readMetadata(t.store.disk, t.store.path(t.name+liveSuffix))
	if errors.Is(err, fs.ErrNotExist) || err == nil && meta.ID != t.state.Load().meta.ID {
		return meta, fault.TopicDeleted(t.name)
	}
	return meta, err
}

func (t *topic) checkOwned() error {
	_, err := t.readOwnMetadata()
	return err
}

// loadFormat notes the undo logs of a folder that has format 1. It needs changeMu.
func (s *Store) loadFormat() error {
	// They are read first, since they stay until after a migration has replaced the marker.
	undos, err := format1.ReadUndos(s.disk, s.dir, func(error) {}) // one that is damaged will not be undone
	if err != nil {
		return err
	}
	version, err := readFormat(s.disk, s.dir)
	if version == 1 {
		s.format1.Store(&undos)
	} else if err == nil {
		s.format1.Store(nil)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// committed returns the offset below which the writer will undo nothing. It is segment.Folder.Committed.
func (p *part) committed(mark *watermark.Mark, measure func() error) (int64, error) {
	offset, err := mark.Committed(measure)
	if undos := p.store.format1.Load(); undos != nil {
		for _, end := range p.undoneEnds(*undos) {
			offset = min(offset, end.Offset)
		}
	}
	return offset, err
}

// outcome is partition.Options.Outcome. A crash may have come between a commit and its markers, with no writer since.
func (p *part) outcome(open partition.OpenTxn) (committed, known bool) {
	_ = p.store.state.View(func(tables *state.Tables) error { // if it cannot be read, readers wait for the marker
		var outcome state.Outcome
		outcome, known = tables.Outcome(state.Branch{Partition: p.id(), ProducerID: open.ProducerID, First: open.First})
		committed = outcome.Commit
		return nil
	})
	return committed, known
}

// warnIfStuck tells a reader why the log ends early, if no writer is there to end the transaction.
func (p *part) warnIfStuck(log *partition.Log) {
	if _, shown := log.Bounds(); shown < log.End() && !hasWriter(p.store.disk, p.store.dir) {
		p.report(fault.Busy.Errorf("a transaction that is open since offset %d hides all up to the log's end at %d, committed records too",
			shown, log.End()).Remedy("mount the folder for writing, where it times out or abort in ctl ends it"))
	}
}

// heldBack says since when a follower's log has ended at this offset, with bytes behind it that wait to be committed.
type heldBack struct {
	end   int64
	since time.Time
}

// openCaughtUp is open for a read-only store. A commit raises no inotify event, so while bytes wait for one
// it wakes the readers itself. The longer they have waited, the less often it does so.
func (p *part) openCaughtUp() (*partition.Log, error) {
	const firstDelay, longestDelay = 200 * time.Microsecond, time.Second
	log, err := p.catchUp()
	if err != nil || !log.HeldBack() {
		return log, err
	}
	held := p.heldBack.Load()
	if end := log.End(); held == nil || held.end != end {
		held = &heldBack{end, time.Now()}
		p.heldBack.Store(held)
	}
	p.commitPoll.within(min(max(time.Since(held.since), firstDelay), longestDelay))
	return log, nil
}

func (p *part) catchUp() (*partition.Log, error) {
	if err := p.store.refresh(); err != nil {
		return nil, err
	}
	if log := p.log.Load(); log != nil {
		err := log.CatchUp()
		if !errors.Is(err, fault.Stale) {
			return log, err
		}
		if p.log.CompareAndSwap(log, nil) {
			log.Discard(err)
		}
	}
	return p.open()
}
