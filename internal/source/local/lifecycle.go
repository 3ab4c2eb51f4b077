package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
)

func (s *Store) CreateTopic(ctx context.Context, name string, access source.Access) error {
	return s.create(ctx, name, newMetadata(s.settings.NumPartitions, access, s.now()))
}

func (s *Store) CreateConfigured(name string, access source.Access, partitions int, config map[string]string) (id [16]byte, err error) {
	effective, err := s.settings.Topic(config)
	if err == nil {
		err = s.archive.checkSyncable(effective.ArchiveSync)
	}
	if err != nil {
		return id, err
	}
	meta := newMetadata(partitions, access, s.now())
	meta.Config = config
	if err := s.create(s.life, name, meta); err != nil {
		return id, err
	}
	return meta.info(name).ID, nil
}

func (s *Store) create(ctx context.Context, name string, meta metadata) error {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := cmp.Or(s.checkOpen(), s.archive.fenced()); err != nil {
		return err
	}
	// The engine has checked the name too, but only under the lock can no colliding one be made meanwhile.
	if err := source.CheckNewTopic(ctx, s, name); err != nil {
		return err
	}
	err := s.finishDeletion(name)
	if err == nil {
		err = s.forgetTopic(name) // a crash, or a removal by hand, may have left an earlier topic's groups
	}
	if err == nil {
		err = s.makeFolders(name, 0, meta.Partitions)
	}
	if err != nil {
		return s.explainFull(err)
	}
	path := s.path(name + liveSuffix)
	if err := writeJSON(s.disk, path, meta); err != nil {
		// The folders stay, since the file may yet come back after a crash.
		return s.explainFull(errors.Join(err, disk.RemoveIfPresent(s.disk, path)))
	}
	return s.addTopic(name, meta)
}

func (s *Store) addTopic(name string, meta metadata) error {
	effective, err := s.settings.Topic(meta.Config)
	if err != nil {
		return err
	}
	t := &topic{store: s, name: name, dir: filepath.Join(s.dir, partition.FolderName(name, 0), partition.ExtrasName)}
	t.flush.work = t.flushNow
	t.publish(meta, effective)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.topics[name] = t
	return nil
}

// makeFolders durably makes the folders of the partitions [from, to). It takes over
// the empty ones of an earlier try, and no others.
func (s *Store) makeFolders(name string, from, to int) error {
	if to-from > maxPartitions-s.partitions {
		return fault.Invalid.Errorf("%s cannot have %d partitions: a data folder holds at most %d in all, and this one has %d",
			name, to, maxPartitions, s.partitions).Remedy("use fewer partitions, or a second data folder")
	}
	var made []string
	var err error
	for number := from; number < to && err == nil; number++ {
		path := s.path(partition.FolderName(name, number))
		if err = s.disk.Mkdir(path); err == nil {
			made = append(made, path)
		} else if errors.Is(err, fs.ErrExist) {
			err = s.checkEmpty(path)
		}
	}
	if err == nil {
		err = s.disk.SyncDir(s.dir)
	}
	if err != nil {
		for _, path := range made {
			_ = s.disk.Remove(path) // the next start removes what is left
		}
	}
	return err
}

func (s *Store) checkEmpty(path string) error {
	entries, err := s.disk.ReadDir(path)
	if err == nil && len(entries) > 0 {
		return errStray(path)
	}
	return err
}

func (s *Store) DeleteTopic(_ context.Context, name string) error {
	return s.deleteTopic(name, func(*topic) error { return nil })
}

func (s *Store) DeleteEmptyTopic(_ context.Context, name string) error {
	return s.deleteTopic(name, (*topic).checkEmpty)
}

// checkEmpty also refuses a topic with a partition that cannot be opened, since that may hold records.
func (t *topic) checkEmpty() error {
	for _, p := range t.parts() {
		log, err := p.open()
		if err != nil {
			return err
		}
		if start, _ := log.Bounds(); log.End() > start {
			return fault.TopicNotEmpty(t.name)
		}
	}
	return nil
}

// deleteTopic lets no append come between check and the deletion.
func (s *Store) deleteTopic(name string, check func(*topic) error) error {
	if !s.settings.DeleteTopicEnable {
		return fault.NotPermitted.Errorf("topics cannot be deleted, since delete.topic.enable is false").
			Remedy("mount with -X delete.topic.enable=true")
	}
	if t, err := s.find(name); err == nil {
		_ = s.archive.catchUp(s.life, t.parts()...) // history then lacks the last records, which the user has asked to delete
	}
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := cmp.Or(s.checkOpen(), s.archive.fenced()); err != nil {
		return err
	}
	t, err := s.find(name)
	if err != nil {
		return err
	}
	t.appending.Lock()
	defer t.appending.Unlock()
	if err := check(t); err != nil {
		return err
	}
	err = s.withRoom(func() error { return s.disk.Rename(s.path(name+liveSuffix), s.path(name+deletedSuffix)) })
	if err != nil {
		return err
	}
	t.discard()
	s.partitions -= t.Info().Partitions
	s.unfinished[name] = t.state.Load().meta
	if err := s.withRoom(func() error { return s.finishDeletion(name) }); err != nil {
		return err
	}
	if err := s.forgetTopic(name); err != nil {
		s.report(name, fmt.Errorf("the deleted topic's groups stay in the state log, unseen: %w", err))
	}
	return nil
}

// finishDeletion frees the name of a deleted topic, if that is still to be done.
// Each step is durable before the next, so it can be taken up again at any point.
func (s *Store) finishDeletion(name string) error {
	meta, unfinished := s.unfinished[name]
	if !unfinished {
		return nil
	}
	if err := s.disk.SyncDir(s.dir); err != nil {
		return err
	}
	for number := range meta.Partitions {
		err := s.disk.Rename(s.path(partition.FolderName(name, number)), s.path(trashName(name, number, meta.ID)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := s.disk.SyncDir(s.dir); err != nil {
		return err
	}
	if err := s.fragments.ForgetTopic(name); err != nil {
		s.report(name, fmt.Errorf("the deleted topic's fragments are still there: %w", err))
	}
	if err := disk.RemoveIfPresent(s.disk, s.path(name+deletedSuffix)); err != nil {
		return err
	}
	if err := s.disk.SyncDir(s.dir); err != nil {
		return err
	}
	delete(s.unfinished, name)

	var delay time.Duration
	if effective, err := s.settings.Topic(meta.Config); err == nil {
		delay = millis(effective.FileDeleteDelayMs)
	}
	s.unlinkLater(name, delay, func() error {
		for number := range meta.Partitions {
			if err := disk.RemoveTree(s.disk, s.path(trashName(name, number, meta.ID))); err != nil {
				return err
			}
		}
		return nil
	})
	return nil
}
