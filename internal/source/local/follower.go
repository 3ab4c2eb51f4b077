package local

import (
	"errors"
	"io/fs"
	"reflect"
	"slices"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/watermark"
	"topicfs/partition"
)

// follow begins a read-only store. It refuses an empty folder, which is most likely the mount point of a missing disk.
func (s *Store) follow() error {
	marked, err := Recognize(s.disk, s.dir)
	if err != nil {
		return err
	}
	s.watermarks = watermark.In(s.disk, s.dir)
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
	if err := errors.Join(s.load(), s.loadUndoLogs()); err != nil {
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

// A read-only store shows only what its writer has committed. A partition's watermark covers a write
// that is under way. The undo logs cover a transaction that a crash or a power cut has left unfinished.

// loadUndoLogs needs changeMu.
func (s *Store) loadUndoLogs() error {
	var found []undoLog
	err := s.eachFile(undoSuffix, func(_, path string) error {
		var undo undoLog
		err := readJSON(s.disk, path, &undo)
		if err == nil {
			found = append(found, undo)
		} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fault.Damaged) {
			return nil // one that has gone is settled, and one that is damaged will not be undone
		}
		return err
	})
	if err == nil {
		s.undoLogs.Store(&found)
	}
	return err
}

// committed returns the offset below which the writer will undo nothing. It is segment.Folder.Committed.
func (p *part) committed(mark *watermark.Mark, measure func() error) (int64, error) {
	offset, err := mark.Committed(measure)
	for _, undo := range *p.store.undoLogs.Load() {
		i := slices.IndexFunc(undo.Ends, func(end undoEnd) bool { return end.Partition == p.number })
		if i >= 0 && undo.Output == idOf(p.topic) {
			offset = min(offset, undo.Ends[i].Offset)
		}
	}
	return offset, err
}

// hideUnfinished sets a group's offsets to what they will be once the unfinished transactions are undone.
func (gs *groups) hideUnfinished(name string, stored []int64) {
	for _, undo := range *gs.topic.store.undoLogs.Load() {
		if undo.Group != name || undo.Input != idOf(gs.topic) {
			continue
		}
		for number, from := range undo.movedFrom(stored) {
			stored[number] = from
		}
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
	if _, end := log.Bounds(); held == nil || held.end != end {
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
