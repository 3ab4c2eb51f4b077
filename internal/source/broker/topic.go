package broker

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/partition"
)

// topic implements source.Topic.
type topic struct {
	source.ReadOnlyTopic
	source *Source
	name   string

	mu    sync.Mutex // serialises follow
	state atomic.Pointer[topicState]
}

type topicState struct {
	root        *root
	version     metadataVersion
	description description
	info        source.Info
	parts       []*part
}

func newTopic(s *Source, name string, root *root) (*topic, error) {
	t := &topic{ReadOnlyTopic: source.ReadOnlyTopic{Refusal: errReadOnly}, source: s, name: name}
	first := root.pathOf(partition.FolderName(name, root.partitions[name][0]))
	info := source.Info{Name: name, ID: t.idIn(root), Settings: s.defaults}
	// The mode is what both folders allow. The mounting user, who can read both, owns the topic.
	info.Access = source.Access{UID: uint32(os.Geteuid()), Mode: 0o555}
	for _, dir := range []string{filepath.Dir(first), first} {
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
	t.publish(root, &topicState{info: info})
	return t, nil
}

// metadataOf returns the topic's partition.metadata file. Brokers before Kafka 2.8 have none.
func (t *topic) metadataOf(root *root) []byte {
	folder := partition.FolderName(t.name, root.partitions[t.name][0])
	content, _ := os.ReadFile(filepath.Join(root.pathOf(folder), "partition.metadata"))
	return content
}

// idIn derives the topic's id from Kafka's, which a recreated topic does not share.
func (t *topic) idIn(root *root) [16]byte {
	sum := sha256.Sum256(append(t.metadataOf(root), t.name...))
	return [16]byte(sum[:])
}

// kafkaID is zero where the folders do not say.
func (t *topic) kafkaID(root *root) (id [16]byte) {
	if decoded, err := base64.RawURLEncoding.DecodeString(valueAfter(t.metadataOf(root), "topic_id:")); err == nil {
		copy(id[:], decoded)
	}
	return id
}

// publish replaces the last state.
func (t *topic) publish(root *root, last *topicState) {
	state := *last
	state.root, state.version, state.parts = root, t.source.metadata.version(), slices.Clone(last.parts)
	if state.version != last.version {
		state.description = t.source.metadata.describe(t.name, t.kafkaID(root), root.node())
		state.info.Settings = t.source.settingsOf(state.description)
	}
	numbers := root.partitions[t.name]
	for len(state.parts) < max(numbers[len(numbers)-1]+1, len(state.description.replicas)) {
		state.parts = append(state.parts, newPart(t, root, len(state.parts)))
	}
	state.info.Partitions, state.info.Absent = len(state.parts), map[int]bool{}
	for number, p := range state.parts {
		if root.holders[p.folder] == nil {
			state.info.Absent[number] = true
		} else if root.pathOf(p.folder) != p.Dir {
			p.discard(p.errMoved())
			state.parts[number] = newPart(t, root, number)
		}
	}
	t.state.Store(&state)
	if err := errMissing(&state); err != nil && !maps.Equal(state.info.Absent, last.info.Absent) {
		fault.Report(t.source.opts.Log, t.name, err)
	}
}

// follow brings the topic up to date with the root, and fails once it is gone.
func (t *topic) follow(root *root) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.state.Load()
	if state.root == root && state.version == t.source.metadata.version() && !state.info.Deleted {
		return nil
	}
	if !state.info.Deleted && len(root.partitions[t.name]) > 0 && t.idIn(root) == state.info.ID {
		t.publish(root, state)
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

func (t *topic) Info() source.Info { return t.state.Load().info }

func (t *topic) LastAppend() time.Time { return source.LastAppendOf(t) }

func (t *topic) Partition(number int) source.Partition { return t.state.Load().parts[number] }

func (s *Source) ListBounds(ctx context.Context, names []string) (map[string][]source.Bounds, error) {
	return source.BoundsOfEach(ctx, s, names)
}

// Config lists only what the disk says. Whatever else a topic inherits stands in the
// broker's properties file, so Kafka's defaults would be a guess.
func (t *topic) Config(ctx context.Context) ([]settings.Entry, error) {
	root, err := t.source.describedRoot(ctx)
	if err == nil {
		err = t.follow(root)
	}
	if err != nil {
		return nil, err
	}
	state := t.state.Load()
	d := state.description
	entries := []settings.Entry{{Key: "partitions", Value: strconv.Itoa(state.info.Partitions), Set: d.replicas != nil}}
	if replicas := d.replicas[0]; replicas != nil {
		entries = append(entries, settings.Entry{Key: "replication.factor", Value: strconv.Itoa(len(replicas)), Set: true})
	}
	values := d.inherited()
	maps.Copy(values, d.overrides)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		_, own := d.overrides[key]
		entries = append(entries, settings.Entry{Key: key, Value: values[key], Set: own})
	}
	return entries, nil
}

// inherited returns the brokers' run-time defaults, under the names that a topic has for them.
func (d description) inherited() map[string]string {
	values := map[string]string{}
	for _, config := range d.brokerConfigs {
		for _, key := range slices.Sorted(maps.Keys(config)) {
			parsed, _, err := settings.ParseForFolder(nil, []string{key + "=" + config[key]})
			if err != nil {
				continue // most of a broker's keys are no topic's default
			}
			for _, entry := range parsed.Entries() {
				if entry.Set && settings.IsTopicKey(entry.Key) {
					values[entry.Key] = entry.Value
				}
			}
		}
	}
	return values
}

// settingsOf takes the cleanup policy, which alone matters to a reader.
func (s *Source) settingsOf(d description) *settings.Topic {
	const key = "cleanup.policy"
	policy, known := d.overrides[key]
	if !known {
		policy, known = d.inherited()[key]
	}
	if known {
		if own, err := s.opts.Settings.Topic(map[string]string{key: policy}); err == nil {
			return own
		}
	}
	return s.defaults
}
