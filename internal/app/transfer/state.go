package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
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
	// Eased is the least that some settings must be for a cluster to take the source's records.
	// Keyless says that some have no key, so that it must not compact.
	Eased   map[string]int64 `json:"eased,omitempty"`
	Keyless bool             `json:"keyless,omitempty"`
}

// position says that the source's records below Next are the destination's below End.
type position struct {
	Next int64 `json:"next"`
	End  int64 `json:"end"`
	// Last is the source's offset of the last of them, or noRecord.
	Last        int64  `json:"last"`
	Fingerprint uint64 `json:"fingerprint,string"`
	// ProducerID writes to a cluster.
	ProducerID int64 `json:"producer_id,omitempty"`
}

const noRecord = -1

// stateStore is the folder that holds a destination topic's checkpoint and offset maps.
type stateStore struct {
	dir  string
	lock io.Closer // nil in a data folder, which has its own
}

func (t *topicCopy) openStore(ctx context.Context, dest source.Topic) (*stateStore, error) {
	if folder := t.Dest.Traits().Folder; folder != "" {
		// The first partition's folder goes with the topic, and opening its log makes this one in it.
		_, _, err := dest.Partition(0).Bounds(ctx)
		return &stateStore{dir: filepath.Join(folder, partition.FolderName(t.name.to, 0), partition.ExtrasName)}, err
	}
	dir := filepath.Join(t.StateDir, fmt.Sprintf("%.200s-%x", t.name.to, dest.Info().ID))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fault.Invalid.Errorf("the copy's state cannot be kept: %w", err).Remedy("give another --state-dir")
	}
	lock, err := disk.OS{}.Lock(dir)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fault.Busy.Errorf("another copy is writing to %s", t.name.to)
	}
	if err != nil {
		return nil, err
	}
	store := &stateStore{dir: dir, lock: lock}
	if err := (disk.OS{}).SyncDir(t.StateDir); err != nil {
		store.close()
		return nil, err
	}
	return store, nil
}

// load takes a damaged checkpoint for none, since the records can be compared instead.
func (s *stateStore) load(warn func(error)) (loaded state, err error) {
	path := filepath.Join(s.dir, source.CopyCheckpointName)
	payload, err := disk.ReadMirrored(disk.OS{}, path)
	if err == nil && json.Unmarshal(payload, &loaded) != nil {
		loaded, err = state{}, fault.Damaged.Errorf("%s is not a checkpoint", path)
	}
	if errors.Is(err, fault.Damaged) {
		warn(fmt.Errorf("all the destination's records will be compared: %w", err))
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state{}, err
	}
	if loaded.Positions == nil {
		loaded.Positions = map[int]position{}
	}
	if loaded.Config == nil {
		loaded.Config = map[string]string{}
	}
	if loaded.Eased == nil {
		loaded.Eased = map[string]int64{}
	}
	if loaded.Groups == nil {
		loaded.Groups = map[string]map[int]int64{}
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
		err = disk.WriteMirrored(disk.OS{}, filepath.Join(t.store.dir, source.CopyCheckpointName), payload)
	}
	if err != nil {
		t.change(func(*state) {})
	}
	return err
}
