package engine

import (
	"context"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/groups"
	"topicfs/internal/source"
)

// BeginTransaction says that the records added from now on are for Commit. The producer
// copies them at once, so the text given to AddLines need not last.
func (p *Producer) BeginTransaction() { p.inTransaction = true }

// Commit stores the records added since BeginTransaction together with the commits in update,
// which may be for a group of any topic of the same engine. A data folder does both or neither,
// durably. A cluster stores the records first, so a failure in between can repeat them.
//
// It fails with ErrExists, and stores nothing, if the group has already passed one of the commits,
// and with ErrBusy if it has members.
func (p *Producer) Commit(ctx context.Context, update *GroupUpdate) error {
	b := p.begin()
	p.pending = nil
	defer b.release()
	p.inTransaction = false

	err := groups.StoreWith(ctx, update, p.topic.engine.source, func(commit source.GroupCommit) error {
		if info := p.topic.Info(); info.Deleted {
			return fault.TopicDeleted(info.Name)
		}
		b.finish(p.expectedEnd)
		return p.storeAndCommit(ctx, b, commit)
	})
	p.giveReceipts(b)
	if err == nil && b.expired > 0 {
		p.topic.warnExpired(p.partition, b)
	}
	return err
}

func (p *Producer) storeAndCommit(ctx context.Context, b *pendingBatches, commit source.GroupCommit) error {
	if b.count() > 0 {
		if transactor, ok := p.topic.source.(source.StoreTopic); ok {
			return p.topic.appendAndCommit(ctx, transactor, b, commit)
		}
		if _, err := p.store(ctx, b); err != nil {
			return err
		}
	}
	return commit.Topic.SetGroupOffsets(ctx, commit.Group, commit.To)
}

func (t *Topic) appendAndCommit(ctx context.Context, transactor source.StoreTopic, b *pendingBatches, commit source.GroupCommit) error {
	began, info := time.Now(), t.Info()
	// Nothing may be stored between the read and the write of a key's update.
	if info.Settings.Compact {
		keys := t.Keys()
		keys.writing.RLock()
		defer keys.writing.RUnlock()
	}
	if err := transactor.AppendAndCommit(ctx, b.writes, commit); err != nil {
		return err
	}
	storedBytes := 0
	for _, w := range b.writes {
		storedBytes += len(w.Batches.Data)
	}
	t.engine.opts.Metrics.Appended(info.Name, b.count(), storedBytes, time.Since(began))
	return nil
}
