package local

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local/format1"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// Format 1 has its groups in files, which the migration copies to the state log. Replacing the marker
// commits that. Until then the folder is still of format 1, and a later try begins afresh.

// migratingName is an empty file, which is there from before that commit until format 1's files are gone.
const migratingName = "topicfs.migrating"

// migrate leaves the state log open.
func (s *Store) migrate() error {
	hasLog, logErr := s.exists(s.path(state.FolderName))
	unfinished, err := s.exists(s.path(migratingName))
	if err := errors.Join(logErr, err); err != nil {
		return err
	}
	if hasLog && !unfinished { // someone has put the old marker back, and the log must not be lost to that
		if err := writeFormat(s.disk, s.dir); err != nil {
			return err
		}
		return s.state.openLog()
	}
	undos, err := s.readUndos()
	if err == nil {
		err = s.cutBack(undos)
	}
	if err == nil {
		err = s.makeStateFolderAfresh()
	}
	if err == nil {
		err = s.state.openLog()
	}
	if err != nil {
		return err
	}
	if _, _, err = s.importGroups(undos); err == nil {
		err = writeFormat(s.disk, s.dir)
	}
	if err != nil {
		return errors.Join(err, s.state.close())
	}
	s.log.Info(fmt.Sprintf("%s now has format %d, which older releases cannot open", s.dir, formatVersion))
	return nil
}

func (s *Store) readUndos() ([]format1.Undo, error) {
	return format1.ReadUndos(s.disk, s.dir, func(err error) { s.report(s.dir, err) })
}

// cutBack removes the records of the transactions that a crash has left unfinished.
func (s *Store) cutBack(undos []format1.Undo) error {
	for _, err := range s.broken {
		if len(undos) > 0 {
			return fault.Damaged.Errorf("a transaction must be undone, and may be in a topic that cannot be read: %v", err).
				Remedy("try again, or run topicfs check --repair")
		}
	}
	for _, p := range s.allParts() {
		for _, end := range p.undoneEnds(undos) {
			if err := partition.Truncate(s.disk, partition.End{Folder: p.dir, Offset: end.Offset, Segment: end.Segment, Size: end.Size}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *part) undoneEnds(undos []format1.Undo) (ends []format1.End) {
	for _, undo := range undos {
		for _, end := range undo.Ends {
			if end.Partition == p.number && undo.Output == p.topic.state.Load().meta.ID {
				ends = append(ends, end)
			}
		}
	}
	return ends
}

func (s *Store) makeStateFolderAfresh() error {
	// The file also makes the removal durable, so that nothing of an earlier try can come back.
	err := disk.RemoveTree(s.disk, s.path(state.FolderName))
	if err == nil {
		err = disk.WriteAtomic(s.disk, s.path(migratingName), nil)
	}
	if err == nil {
		err = s.disk.Mkdir(s.path(state.FolderName))
	}
	if err != nil {
		return err
	}
	return s.disk.SyncDir(s.dir)
}

// format1Topics includes those whose metadata is damaged or lost, so that they have their groups once that is repaired.
func (s *Store) format1Topics() (topics []*format1.Topic, err error) {
	entries, err := s.disk.ReadDir(s.dir)
	counts := map[string]int{}
	for _, folder := range partitionFolders(entries) {
		name, number, _ := partition.ParseFolderName(folder)
		counts[name] = max(counts[name], number+1)
	}
	for _, t := range s.allTopics() {
		topics = append(topics, t.format1())
		delete(counts, t.name)
	}
	for name, count := range counts {
		topics = append(topics, format1Topic(s.disk, s.dir, name, count, func(err error) { s.report(name, err) }))
	}
	return topics, err
}

func format1Topic(fsys disk.FS, dir, name string, partitions int, report func(error)) *format1.Topic {
	extras := filepath.Join(dir, partition.FolderName(name, 0), partition.ExtrasName)
	return &format1.Topic{Disk: fsys, Name: name, Partitions: partitions, Dir: extras, Report: report}
}

func (t *topic) format1() *format1.Topic {
	s, meta := t.store, t.state.Load().meta
	old := format1Topic(s.disk, s.dir, t.name, meta.Partitions, func(err error) { s.report(t.name, err) })
	old.ID = meta.ID
	return old
}

// importGroups durably adds the groups that the state log lacks, and returns the topics that it has read.
// It reports those whose first folder is missing or closed to us, and leaves them for a later start.
func (s *Store) importGroups(undos []format1.Undo) (read []*format1.Topic, all bool, err error) {
	topics, err := s.format1Topics()
	if err != nil {
		return nil, false, err
	}

	for _, t := range topics {
		commits, err := t.Commits(undos, func(string) bool { return true })
		if isPermanent(err) {
			s.report(t.Name, fmt.Errorf("its groups are left for a later start: %w", err))
			continue
		}
		if err == nil {
			err = s.importCommits(commits)
		}
		if err != nil {
			return nil, false, err
		}
		read = append(read, t)
	}
	return read, len(read) == len(topics), s.state.Sync()
}

func (s *Store) importCommits(commits []source.Commit) error {
	const perChange = 500
	err := s.state.View(func(tables *state.Tables) error {
		commits = slices.DeleteFunc(commits, func(c source.Commit) bool {
			return tables.Offset(c.Group, state.Partition{Topic: c.Topic, Number: c.Partition}).Next != source.NoCommit
		})
		return nil
	})
	for some := range slices.Chunk(commits, perChange) {
		if err == nil {
			err = s.state.Update(func(_ *state.Tables, change *state.Change) error {
				for _, c := range some {
					change.SetOffset(c)
				}
				return nil
			})
		}
	}
	return err
}

// finishMigration removes format 1's files, if any are left. It imports them again first, since a folder may have been put back.
func (s *Store) finishMigration() error {
	if unfinished, err := s.exists(s.path(migratingName)); !unfinished {
		return err
	}
	undos, err := s.readUndos()
	if err != nil {
		return err
	}
	read, all, err := s.importGroups(undos)
	for i := 0; i < len(read) && err == nil; i++ {
		err = read[i].RemoveGroups()
	}
	if err != nil || !all {
		return err
	}
	if err := errors.Join(format1.RemoveUndos(s.disk, s.dir), s.disk.SyncDir(s.dir)); err != nil {
		return err
	}
	return s.disk.Remove(s.path(migratingName))
}

// format1Tables gives a follower the tables of a folder that has not been migrated, as far as one topic and one group go. Either may be left out.
func (s *Store) format1Tables(undos []format1.Undo, only *topic, group string) (*state.Tables, error) {
	tables := state.NewTables()
	for _, t := range s.allTopics() {
		if only != nil && t != only {
			continue
		}
		commits, err := t.format1().Commits(undos, func(name string) bool { return group == "" || name == group })
		if isPermanent(err) {
			err = fault.Damaged.Errorf("the groups of %s cannot be read: %v", t.name, err)
		}
		if err != nil {
			return nil, err
		}
		for _, c := range commits {
			tables.SetOffset(c)
		}
	}
	return tables, nil
}
