package local

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

// topic is a topic of a data folder.
type topic struct {
	store *Store
	name  string
	dir   string // the first partition's extras folder, for what belongs to the whole topic
	state atomic.Pointer[topicState]

	isNoCopy, isDemoted bool // see copyFiles; under the store's changeMu

	appending  sync.RWMutex // read-locked through each append, so that a deletion can keep them out
	appendedAt atomic.Int64 // see Store.lastAppend

	flush           job         // for flush.ms
	unflushed       atomic.Bool // whether that job has been asked for
	unsyncedCommits atomic.Int64
}

// topicState is replaced whole, under the store's changeMu, so that appends need not take that.
type topicState struct {
	meta    metadata
	payload string // meta as it is stored
	info    source.Info
	parts   []*part
	// cleaning ends when compaction must stop: the topic is deleted, or its settings change.
	cleaning     context.Context
	stopCleaning context.CancelFunc
}

// publish puts metadata that is already durable into force.
func (t *topic) publish(meta metadata, effective *settings.Topic) {
	payload, _ := json.Marshal(meta) // such a struct always encodes
	next := &topicState{meta: meta, payload: string(payload), info: meta.info(t.name)}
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
		next.parts = append(next.parts, newPart(t, meta.ID, len(next.parts)))
		t.store.partitions++
	}
	t.state.Store(next)
	t.store.archive.changed()

	if changed {
		last.stopCleaning()
		for _, p := range last.parts {
			p.configure(effective)
		}
		t.unflushed.Store(false)
		t.noteUnflushed()
		t.store.wakeEviction()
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
	t.store.maintain(unsynced, (*part).syncToDisk)
	if t.unsyncedCommits.Load() > 0 {
		if err := t.syncCommits(); err != nil {
			t.store.report(t.name, err)
		}
	}
}

// change durably alters the topic's metadata.
func (t *topic) change(alter func(*metadata) error) error {
	s := t.store
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := cmp.Or(t.alive(), s.archive.fenced()); err != nil {
		return err
	}
	meta := t.state.Load().meta.clone()
	if err := alter(&meta); err != nil {
		return s.explainFull(err)
	}
	effective, err := s.settings.Topic(meta.Config)
	if err == nil && !t.Info().Settings.ArchiveSync {
		err = s.archive.checkSyncable(effective.ArchiveSync)
	}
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
	t.store.archive.changed()
	gone.stopCleaning()
	t.flush.stop()
	for _, p := range gone.parts {
		p.discard()
	}

}
