package produce

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// Commit stores the records of some stages of one source, together with a group's commits. A data folder does all
// or nothing, durably. A cluster stores the records first, so a failure in between can repeat them.
//
// It fails with fault.Exists, and stores nothing, if the group has already passed one of the
// commits, and with fault.Busy if it has members.
func Commit(ctx context.Context, stages []*Stage, update *groups.Update) error {
	for _, s := range stages {
		defer s.release()
	}
	owner := stages[0].Producer.topic.owner
	return groups.StoreWith(ctx, update, owner, func(commit source.GroupCommit) error {
		var producers []*Producer
		for _, s := range stages {
			p, err := s.finish()
			if err != nil {
				return err
			}
			if p.pending.info.Deleted {
				return fault.TopicDeleted(p.pending.info.Name)
			} else if p.pending.count() > 0 {
				producers = append(producers, p)
			}
		}
		if store, ok := owner.(source.Store); ok && producers != nil {
			return transact(ctx, store, producers, &commit)
		}
		for _, p := range producers {
			if _, err := p.store(ctx, p.pending, source.AppendOptions{}); err != nil {
				return err
			}
		}
		return commit.Topic.SetGroupOffsets(ctx, commit.Group, commit.To)
	})
}

// FlushAtomically is Flush for a data folder, and leaves all the records or none after any crash. The producer has no journal.
func (p *Producer) FlushAtomically(ctx context.Context) error {
	b := p.begin()
	b.finish()
	// A single batch needs no transaction, with its syncs and its marker, since its checksum makes it whole or absent.
	if len(b.writes) == 0 || len(b.writes) == 1 && len(b.writes[0].Batches.Digests) == 1 {
		_, err := p.Flush(ctx)
		return err
	}
	defer b.release()
	defer func() { p.pending = nil }()
	return transact(ctx, p.topic.owner.(source.Store), []*Producer{p}, nil)
}

// transact is Topic.append for the finished batches of several producers.
func transact(ctx context.Context, store source.Store, producers []*Producer, commit *source.GroupCommit) error {
	began, all, locked := time.Now(), make([]source.TopicWrites, len(producers)), map[*Topic]bool{}
	for i, p := range producers {
		all[i] = source.TopicWrites{Topic: p.topic.source, Writes: p.pending.writes}
		if p.pending.info.Settings.Compact && !p.opts.HoldsKeysLock {
			locked[p.topic] = true
		}
	}
	// Each is locked once and in one order, or an update of a key could deadlock with this.
	for _, t := range slices.SortedFunc(maps.Keys(locked), func(a, b *Topic) int { return strings.Compare(a.name, b.name) }) {
		t.KeysLock.RLock()
		defer t.KeysLock.RUnlock()
	}
	if err := store.Transact(ctx, all, commit); err != nil {
		return err
	}
	for _, p := range producers {
		_, _ = p.topic.count(p.pending.writes, began) // none has an error
		p.noteStored(p.pending)
	}
	return nil
}
