package broker

import (
	"context"
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/engine/internal/backend"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/partition"
)

// topic implements backend.Topic.
type topic struct {
	source *Source
	name   string

	mu    sync.Mutex // serialises follow
	state atomic.Pointer[topicState]
}

type topicState struct {
	root  *root
	info  backend.Info
	parts []*part
}

func newTopic(s *Source, name string, root *root) (*topic, error) {
	t := &topic{source: s, name: name}
	first := filepath.Join(s.dir, partition.FolderName(name, root.partitions[name][0]))
	info := backend.Info{Name: name, ID: t.idIn(root), Settings: s.defaults}
	// The mode is what both folders allow. The mounting user, who can read both, owns the topic.
	info.Access = backend.Access{UID: uint32(os.Geteuid()), Mode: 0o555}
	for _, dir := range []string{s.dir, first} {
		stat, err := os.Stat(dir)
		if err != nil {
			return nil, err
		}
		info.Access.Mode &= stat.Mode().Perm() | 0o500
		if sys, ok := stat.Sys().(*syscall.Stat_t); ok {
			info.Access.GID = sys.Gid
		}
		info.Created = stat.ModTime()
	}
	t.publish(root, info, nil)
	return t, nil
}

// idIn derives the topic's id from Kafka's, which a recreated topic does not share.
func (t *topic) idIn(root *root) [16]byte {
	folder := partition.FolderName(t.name, root.partitions[t.name][0])
	// Old brokers have no such file, and the name must do.
	metadata, _ := os.ReadFile(filepath.Join(t.source.dir, folder, "partition.metadata"))
	sum := sha256.Sum256(append(metadata, t.name...))
	return [16]byte(sum[:])
}

func (t *topic) publish(root *root, info backend.Info, parts []*part) {
	numbers := root.partitions[t.name]
	parts = slices.Clip(parts)
	for len(parts) <= numbers[len(numbers)-1] {
		parts = append(parts, newPart(t, len(parts)))
	}
	info.Partitions, info.Absent = len(parts), map[int]bool{}
	for number := range parts {
		if _, here := slices.BinarySearch(numbers, number); !here {
			info.Absent[number] = true
		}
	}
	t.state.Store(&topicState{root: root, info: info, parts: parts})
}

// follow brings the topic up to date with the root, and fails once it is gone.
func (t *topic) follow(root *root) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.state.Load()
	if state.root == root && !state.info.Deleted {
		return nil
	}
	if !state.info.Deleted && len(root.partitions[t.name]) > 0 && t.idIn(root) == state.info.ID {
		t.publish(root, state.info, state.parts)
		return nil
	}
	gone := *state
	gone.info.Deleted = true
	t.state.Store(&gone)
	cause := fault.Stale.Errorf("the broker has deleted the topic %s", t.name)
	for _, p := range state.parts {
		p.discard(cause)
	}
	return cause
}

func (t *topic) Info() backend.Info { return t.state.Load().info }

func (t *topic) Partition(number int) backend.Partition { return t.state.Load().parts[number] }

// Config has little to show: a topic's settings lie in the cluster's metadata, not in its folders.
func (t *topic) Config(context.Context) ([]settings.Entry, error) {
	return []settings.Entry{{Key: "partitions", Value: strconv.Itoa(t.Info().Partitions)}}, nil
}

func (t *topic) GroupNames(context.Context) ([]string, error) { return nil, nil }

func (t *topic) GroupOffsets(_ context.Context, name string) ([]int64, error) {
	return nil, fault.NotFound.Errorf("there is no group %q: a broker's folder shows none", name)
}

func (t *topic) Append(_ context.Context, writes []backend.Write) {
	for i := range writes {
		writes[i].Err = errReadOnly()
	}
}

func (t *topic) Grow(context.Context, int) error                              { return errReadOnly() }
func (t *topic) SetAccess(context.Context, backend.Access) error              { return errReadOnly() }
func (t *topic) Configure(context.Context, string, string) error              { return errReadOnly() }
func (t *topic) CreateGroup(context.Context, string, []int64) error           { return errReadOnly() }
func (t *topic) DeleteGroup(context.Context, string) error                    { return errReadOnly() }
func (t *topic) SetGroupOffsets(context.Context, string, map[int]int64) error { return errReadOnly() }
func (t *topic) SyncGroup(context.Context, string) error                      { return errReadOnly() }
