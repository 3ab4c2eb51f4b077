package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
)

const checkpointInterval = time.Second

// state is a topic's checkpoint, stored as mirrored JSON.
type state struct {
	SourceID string `json:"source_id"`
	// CaughtUpMs is when the last pass that left nothing behind began.
	CaughtUpMs int64            `json:"caught_up_ms,omitempty"`
	Positions  map[int]position `json:"positions"`
	// Config and Groups are as they were last carried over, to tell the source's changes from the destination's.
	Config map[string]string        `json:"config,omitempty"`
	Groups map[string]map[int]int64 `json:"groups,omitempty"`
	// Eased holds the minimum values of some settings at which a cluster takes the source's records.
	// Keyless says that some have no key, so that it must not compact.
	Eased   map[string]int64 `json:"eased,omitempty"`
	Keyless bool             `json:"keyless,omitempty"`
}

func newState() state {
	return state{Positions: map[int]position{}, Config: map[string]string{}, Groups: map[string]map[int]int64{}, Eased: map[string]int64{}}
}

// position says that the source's records below Next are the destination's below End.
type position struct {
	Next int64 `json:"next"`
	End  int64 `json:"end"`
	// Last is the source's offset of the last of them, or noRecord.
	Last        int64  `json:"last"`
	Fingerprint uint64 `json:"fingerprint,string"`
	// ProducerID is the id under which the copy writes to a cluster.
	ProducerID int64 `json:"producer_id,omitempty"`
}

const noRecord = -1

// furthest returns the highest Next and the highest End of any partition.
func (s *state) furthest() (next, end int64) {
	for _, at := range s.Positions {
		next, end = max(next, at.Next), max(end, at.End)
	}
	return next, end
}

// openStateFolder sets t.stateFolder. For a cluster it also makes and locks it, whereas a data folder has a lock of its own.
func (t *topicCopy) openStateFolder(ctx context.Context, dest source.Topic) (err error) {
	if !t.toCluster() {
		// The checkpoint lies in the first partition's folder, so it is deleted with the topic. Opening that log makes the folder.
		t.stateFolder = filepath.Join(t.Dest.Traits().Folder, partition.FolderName(t.name.to, 0), partition.ExtrasName)
		_, _, err = dest.Partition(0).Bounds(ctx)
		return err
	}
	t.stateFolder = filepath.Join(t.StateDir, fmt.Sprintf("%.200s-%x", t.name.to, dest.Info().ID))
	if err := disk.EnsureDirs(t.Disk, t.stateFolder); err != nil {
		return fault.Invalid.Errorf("the copy's state cannot be kept: %w", err).Remedy("give another --state-dir")
	}
	if err := t.Disk.SyncDir(t.StateDir); err != nil {
		return err
	}
	t.stateLock, err = t.Disk.Lock(t.stateFolder)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return fault.Busy.Errorf("another copy is writing to %s", t.name.to)
	}
	return err
}

// loadState takes a damaged checkpoint for none, since the records can be compared instead.
func loadState(fsys disk.FS, folder string, warn func(error)) (state, error) {
	path, loaded := filepath.Join(folder, source.CopyCheckpointName), newState()
	payload, err := disk.ReadMirrored(fsys, path)
	if err == nil && json.Unmarshal(payload, &loaded) != nil {
		loaded, err = newState(), fault.Damaged.Errorf("%s is not a checkpoint", path)
	}
	if errors.Is(err, fault.Damaged) {
		warn(fmt.Errorf("all the destination's records will be compared: %w", err))
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state{}, err
	}
	return loaded, nil
}

func (t *topicCopy) change(edit func(*state)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit(&t.state)
	t.unsaved = true
}

// checkpoint makes the copied records durable, and then says so. Unless forced, it does that once a second at most.
func (t *topicCopy) checkpoint(ctx context.Context, force bool) error {
	t.mu.Lock()
	if !t.unsaved || !force && time.Since(t.savedAt) < checkpointInterval {
		t.mu.Unlock()
		return nil
	}
	payload, err := json.Marshal(t.state)
	t.unsaved, t.savedAt = false, time.Now()
	t.mu.Unlock()

	for number := 0; number < t.dest.Info().Partitions && err == nil; number++ {
		err = t.dest.Partition(number).Sync(ctx)
	}
	if err == nil {
		err = disk.WriteMirrored(t.Disk, filepath.Join(t.stateFolder, source.CopyCheckpointName), payload)
	}
	if err != nil {
		t.change(func(*state) {}) // it is still unsaved
	}
	return err
}
