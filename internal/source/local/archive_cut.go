package local

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/local/state"
	"topicfs/partition"
)

// This file implements archive.Folder.

// StateLogID is the state log's name in an archive.
var StateLogID = archive.NewLogID(state.FolderName, "0")

// rootFiles is the mirrored files that an archive has besides the topics'. A restore to an earlier
// time takes their latest versions all the same, so that no id is given twice, and no removed user, right or record returns.
var rootFiles = append([]string{clusterIDName, producerIDsName, epochsName, erasuresName}, authFiles...)

func (a *archiving) Remember(link archive.Link) error {
	s := a.store
	return s.withRoom(func() error { return writeJSON(s.disk, s.path(linkName), link) })
}

func (a *archiving) SaveCatalog(saved []byte) {
	_ = disk.WriteAtomic(a.store.disk, a.store.path(catalogName), saved) // an older one only costs more requests
}

func (a *archiving) Uploaded() { a.store.wakeEviction() }

func (a *archiving) Log(id archive.LogID) *partition.Log {
	s := a.store
	if id == StateLogID && s.state.log != nil {
		return s.state.log.Partition()
	}
	if p := a.part(id); p != nil {
		return p.log.Load()
	}
	return nil
}

// Cut holds up changes to topics, then to the state log, and then all appends, for as long as it takes to note where each log ends.
// So the cut is a state that the folder has really been in, and a restore recovers from it as from a crash.
func (a *archiving) Cut(last archive.Image, versions map[archive.LogID]partition.Version) (*archive.Cut, error) {
	s := a.store
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := s.checkOpen(); err != nil {
		return nil, err
	}
	cut := &archive.Cut{Files: map[string]string{}, Logs: map[archive.LogID]*archive.CutLog{}, State: StateLogID, Release: func() {}}
	parts := s.allParts()
	if err := a.cutFiles(cut, last); err != nil {
		return nil, err
	}
	capture := func(stateLog *partition.Log, tables *state.Tables) {
		for !captureLogs(cut, parts, stateLog, versions) {
		}
		for _, p := range parts {
			p.noteCommitted(cut.Logs[p.archiveID], tables)
		}
	}
	if s.state.log == nil {
		capture(nil, state.NewTables())
	} else {
		cut.Release = s.state.log.Freeze(capture)
	}
	return cut, nil
}

// captureLogs reports false if a log was opened meanwhile, and so may have records that are older than the cut.
func captureLogs(cut *archive.Cut, parts []*part, stateLog *partition.Log, versions map[archive.LogID]partition.Version) bool {
	var captures []*partition.Capture
	add := func(id archive.LogID, log *partition.Log) {
		cut.Logs[id] = &archive.CutLog{Capture: partition.Capture{Log: log, Version: versions[id]}}
		if log != nil {
			captures = append(captures, &cut.Logs[id].Capture)
		}
	}
	add(StateLogID, stateLog)
	for _, p := range parts {
		add(p.archiveID, p.log.Load())
	}
	partition.CaptureAll(captures)
	for _, p := range parts {
		if cut.Logs[p.archiveID].Log != p.log.Load() {
			return false
		}
	}
	return true
}

func (p *part) noteCommitted(captured *archive.CutLog, tables *state.Tables) {
	if captured.Image == nil {
		return
	}
	for _, open := range captured.Image.Open {
		if outcome, _ := tables.Outcome(state.Branch{Partition: p.id(), ProducerID: open.ProducerID, First: open.First}); outcome.Commit {
			captured.Committed = append(captured.Committed, open.First)
		}
	}
}

// cutFiles needs changeMu.
func (a *archiving) cutFiles(cut *archive.Cut, last archive.Image) error {
	s := a.store
	for _, name := range rootFiles {
		payload, err := disk.ReadMirrored(s.disk, s.path(name))
		if err == nil {
			cut.Files[name] = string(payload)
		} else if was, known := last.Files[name]; known {
			cut.Files[name] = was // whoever uses the file says what is wrong with it
		}
	}
	for _, t := range s.allTopics() {
		files, err := t.copyFiles()
		if err != nil {
			return err
		}
		maps.Copy(cut.Files, files)
		cut.Files[t.name+liveSuffix] = t.state.Load().payload
	}
	// A topic that cannot be read has not been deleted.
	for name := range s.broken {
		for path, payload := range last.Files {
			if path == name+liveSuffix || strings.HasPrefix(path, partition.FolderName(name, 0)+"/") {
				cut.Files[path] = payload
			}
		}
		for id := range last.Logs {
			if topic, _, _ := partition.ParseFolderName(id.Folder()); topic == name {
				cut.Logs[id] = &archive.CutLog{}
			}
		}
	}
	return nil
}

// copyFiles returns what says that the topic is a copy, and so keeps a restored one from being cleaned too.
// Most topics are none, which only Demote changes. It needs changeMu.
func (t *topic) copyFiles() (map[string]string, error) {
	if t.isNoCopy {
		return nil, nil
	}
	dir, files := filepath.Join(partition.FolderName(t.name, 0), partition.ExtrasName), map[string]string{}
	checkpoint, err := disk.ReadMirrored(t.store.disk, filepath.Join(t.dir, source.CopyCheckpointName))
	if errors.Is(err, fs.ErrNotExist) {
		t.isNoCopy = !t.isDemoted
		return nil, nil
	} else if err != nil && !errors.Is(err, fault.Damaged) {
		return nil, err
	}
	files[filepath.Join(dir, source.CopyCheckpointName)] = string(checkpoint)
	promoted, err := t.hasFile(promotedName)
	if promoted {
		files[filepath.Join(dir, promotedName)] = ""
	}
	return files, err
}
