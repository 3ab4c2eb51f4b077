package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

func (s *state) hasBegun() bool {
	for _, at := range s.Positions {
		if at.Next > 0 {
			return true
		}
	}
	return false
}

func (s *state) hasStored() bool {
	for _, at := range s.Positions {
		if at.End > 0 {
			return true
		}
	}
	return false
}

// stateStore is the folder that holds a destination topic's checkpoint and offset maps.
type stateStore struct {
	disk disk.FS
	dir  string
	lock io.Closer // nil in a data folder, which has its own
}

func (t *topicCopy) openStore(ctx context.Context, dest source.Topic) (*stateStore, error) {
	if folder := t.Dest.Traits().Folder; !t.toCluster() {
		// The checkpoint lies in the first partition's folder, so it is deleted with the topic. Opening that log makes the folder.
		_, _, err := dest.Partition(0).Bounds(ctx)
		return &stateStore{disk: t.Disk, dir: filepath.Join(folder, partition.FolderName(t.name.to, 0), partition.ExtrasName)}, err
	}
	dir := filepath.Join(t.StateDir, fmt.Sprintf("%.200s-%x", t.name.to, dest.Info().ID))
	if err := disk.EnsureDirs(t.Disk, dir); err != nil {
		return nil, fault.Invalid.Errorf("the copy's state cannot be kept: %w", err).Remedy("give another --state-dir")
	}
	if err := t.Disk.SyncDir(t.StateDir); err != nil {
		return nil, err
	}
	lock, err := t.Disk.Lock(dir)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fault.Busy.Errorf("another copy is writing to %s", t.name.to)
	}
	if err != nil {
		return nil, err
	}
	return &stateStore{disk: t.Disk, dir: dir, lock: lock}, nil
}

// load takes a damaged checkpoint for none, since the records can be compared instead.
func (s *stateStore) load(warn func(error)) (state, error) {
	path, loaded := filepath.Join(s.dir, source.CopyCheckpointName), newState()
	payload, err := disk.ReadMirrored(s.disk, path)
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

func (s *stateStore) close() {
	if s.lock != nil {
		_ = s.lock.Close() // nothing was written through it
	}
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
		err = disk.WriteMirrored(t.Disk, filepath.Join(t.store.dir, source.CopyCheckpointName), payload)
	}
	if err != nil {
		t.change(func(*state) {}) // it is still unsaved
	}
	return err
}
