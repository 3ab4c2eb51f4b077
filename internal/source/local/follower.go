package local

import (
	"errors"
	"io/fs"
	"reflect"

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
			s.mu.Lock()
			delete(s.topics, t.name)
			s.mu.Unlock()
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

// openCaughtUp is open for a read-only store.
func (p *part) openCaughtUp() (*partition.Log, error) {
	log, err := p.catchUp()
	if err == nil && log.HeldBack() {
		_, end := log.Bounds()
		p.pollForCommit(end)
	}
	return log, err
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
