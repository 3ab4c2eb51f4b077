package local

import (
	"cmp"
	"context"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

// topic is a topic of a data folder.
type topic struct {
	groups
	store *Store
	name  string
	state atomic.Pointer[topicState]

	permissionsMu sync.Mutex // keeps a group and its permissions in step; taken before all other locks

	appending  sync.RWMutex // read-locked through each append, so that a deletion can keep them out
	appendedAt atomic.Int64 // see Store.lastAppend

	flush     job         // for flush.ms
	unflushed atomic.Bool // whether that job has been asked for
}

// topicState is replaced whole, under the store's changeMu, so that appends need not take that.
type topicState struct {
	meta  metadata
	info  source.Info
	parts []*part
	// cleaning ends when compaction must stop: the topic is deleted, or its settings change.
	cleaning     context.Context
	stopCleaning context.CancelFunc
}

// publish puts metadata that is already durable into force.
func (t *topic) publish(meta metadata, effective *settings.Topic) {
	next := &topicState{meta: meta, info: meta.info(t.name)}
	next.info.Settings = effective
	last := t.state.Load()
	if last != nil {
		next.parts, next.cleaning, next.stopCleaning = slices.Clip(last.parts), last.cleaning, last.stopCleaning
	}
	changed := last != nil && *last.info.Settings != *effective
	if last == nil || changed {
		next.cleaning, next.stopCleaning = context.WithCancel(t.store.life)
	}
	for len(next.parts) < meta.Partitions {
		next.parts = append(next.parts, newPart(t, len(next.parts)))
		t.store.partitions++
	}
	t.state.Store(next)

	if changed {
		last.stopCleaning()
		for _, p := range last.parts {
			p.configure(effective)
		}
		t.unflushed.Store(false)
		t.noteUnflushed()
	}
	if last != nil && len(next.parts) > len(last.parts) {
		// Whoever follows the whole topic watches its first partition, and must learn of the new ones.
		if log := next.parts[0].log.Load(); log != nil {
			log.Wake()
		}
	}
	if effective.Compact {
		t.store.wakeCleaner()
	}
}

func (t *topic) Info() source.Info { return t.state.Load().info }

func (t *topic) parts() []*part { return t.state.Load().parts }

func (t *topic) Partition(number int) source.Partition { return t.parts()[number] }

func (t *topic) alive() error {
	if t.state.Load().info.Deleted {
		return fault.TopicDeleted(t.name)
	}
	return t.store.checkOpen()
}

// noteUnflushed starts the clock of flush.ms, unless it is running.
func (t *topic) noteUnflushed() {
	ms := t.state.Load().info.Settings.FlushMs
	if ms != math.MaxInt64 && !t.unflushed.Load() && !t.unflushed.Swap(true) {
		t.flush.within(millis(ms))
	}
}

func (t *topic) flushNow() {
	t.unflushed.Store(false)
	unsynced := slices.DeleteFunc(slices.Clone(t.parts()), (*part).isSynced)
	t.store.maintain(unsynced, func(p *part) error { return p.Sync(context.Background()) })
	t.flushGroups()
}

func (t *topic) flushGroups() {
	if err := t.groups.flush(); err != nil {
		t.store.report(t.name, t.store.explainFull(err))
	}
}

// change durably alters the topic's metadata.
func (t *topic) change(alter func(*metadata) error) error {
	s := t.store
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := t.alive(); err != nil {
		return err
	}
	meta := t.state.Load().meta.clone()
	if err := alter(&meta); err != nil {
		return s.explainFull(err)
	}
	effective, err := s.settings.Topic(meta.Config)
	if err != nil {
		return err
	}
	if err := s.withRoom(func() error { return writeJSON(s.disk, s.path(t.name+liveSuffix), meta) }); err != nil {
		return err
	}
	t.publish(meta, effective)
	return nil
}

func (t *topic) Grow(_ context.Context, count int) error {
	return t.change(func(meta *metadata) error {
		from := meta.Partitions
		meta.Partitions = max(from, count)
		return t.store.makeFolders(t.name, from, meta.Partitions)
	})
}

func (t *topic) SetAccess(_ context.Context, access source.Access) error {
	return t.change(func(meta *metadata) error {
		meta.setAccess(access)
		return nil
	})
}

// discard takes a deleted topic out of the store, and lets go of its files without syncing them.
func (t *topic) discard() {
	t.store.mu.Lock()
	delete(t.store.topics, t.name)
	t.store.mu.Unlock()
	gone := *t.state.Load()
	gone.info.Deleted = true
	t.state.Store(&gone)
	gone.stopCleaning()
	t.flush.stop()
	for _, p := range gone.parts {
		p.discard()
	}
	t.groups.discard()
}

const replicationKey = "replication.factor"

func (t *topic) Config(context.Context) ([]settings.Entry, error) {
	if err := cmp.Or(t.store.refresh(), t.alive()); err != nil {
		return nil, err
	}
	meta := t.state.Load().meta
	return append([]settings.Entry{
		{Key: "partitions", Value: strconv.Itoa(meta.Partitions), Set: true},
		{Key: replicationKey, Value: "1"},
	}, t.store.settings.TopicEntries(meta.Config)...), nil
}

func (t *topic) Configure(_ context.Context, key, value string) error {
	if key == replicationKey {
		if value != "" && value != "1" {
			return fault.Invalid.Errorf("%s can only be 1 in a data folder", replicationKey).
				Remedy("for replicas, mount a Kafka cluster")
		}
		return t.alive()
	}
	err := t.change(func(meta *metadata) (err error) {
		if value == "" && settings.IsTopicKey(key) {
			delete(meta.Config, key)
			return nil
		}
		meta.Config[key], err = settings.Normalize(key, value)
		return err
	})
	if err == nil && (key == "retention.ms" || key == "retention.bytes") {
		t.expireIfNearlyFull()
	}
	return err
}

func (s *Store) Reconfigure(_ context.Context, name string, validateOnly bool, alter func(config map[string]string) error) error {
	t, err := s.find(name)
	if err != nil {
		return err
	}
	if validateOnly {
		config := t.state.Load().meta.clone().Config
		if err = alter(config); err == nil {
			_, err = s.settings.Topic(config)
		}
		return err
	}
	if err = t.change(func(meta *metadata) error { return alter(meta.Config) }); err == nil {
		t.expireIfNearlyFull()
	}
	return err
}

// expireIfNearlyFull applies a new retention at once, since on such a disk the user has lowered it to free room.
func (t *topic) expireIfNearlyFull() {
	if t.store.nearlyFull() {
		t.store.maintain(t.parts(), (*part).expireNow)
	}
}

// promotedName is an empty file beside a copy's checkpoint. The checkpoint itself stays, so that a later copy can go on.
const promotedName = "promoted"

func (t *topic) AwaitsPromotion() (bool, error) {
	if isCopy, err := t.hasFile(source.CopyCheckpointName); !isCopy {
		return false, err
	}
	promoted, err := t.hasFile(promotedName)
	return !promoted, err
}

// hasFile looks in the folder that holds what belongs to the whole topic.
func (t *topic) hasFile(name string) (bool, error) { return t.store.exists(filepath.Join(t.dir, name)) }

func (t *topic) Promote() error {
	s := t.store
	s.changeMu.Lock() // or the folder's name could pass to another topic
	defer s.changeMu.Unlock()
	if err := t.alive(); err != nil {
		return err
	}
	if awaits, err := t.AwaitsPromotion(); !awaits {
		return err
	}
	return s.withRoom(func() error { return disk.WriteAtomic(s.disk, filepath.Join(t.dir, promotedName), nil) })
}

func (t *topic) Demote() error {
	if promoted, err := t.hasFile(promotedName); !promoted {
		return err
	}
	if err := t.store.disk.Remove(filepath.Join(t.dir, promotedName)); err != nil {
		return err
	}
	return t.store.disk.SyncDir(t.dir)
}

// mayClean is false for a topic that awaits its promotion, and if the disk cannot tell.
func (t *topic) mayClean() (bool, error) {
	awaits, err := t.AwaitsPromotion()
	return !awaits && err == nil, err
}
