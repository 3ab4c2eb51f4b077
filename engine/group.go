package engine

import (
	"context"
	"errors"

	"topicfs/internal/groups"
)

// Position is where a group stands in a Partition. Next is the first offset that it will read, and End the one
// after the last record. Uncommitted says that it has no offset there, and Missed counts the offsets that were
// deleted before it had committed them.
type Position = groups.Position

// GroupUpdate gathers changes to a group's offsets: Commit marks a record and all before it as handled, and
// MoveTo rewinds or skips. Store then stores them together. It serves one goroutine.
type GroupUpdate = groups.Update

// Groups returns the names of the topic's groups, sorted.
func (t *Topic) Groups(ctx context.Context) ([]string, error) { return t.source.GroupNames(ctx) }

// CreateGroup makes a group at the earliest offsets.
func (t *Topic) CreateGroup(ctx context.Context, name string) error {
	if err := errors.Join(t.engine.checkWritable(), groups.CheckName(name)); err != nil {
		return err
	}
	return t.groups.Create(ctx, name)
}

// DeleteGroup removes a group. It deletes no record.
func (t *Topic) DeleteGroup(ctx context.Context, name string) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	return t.groups.Delete(ctx, name)
}

// SyncGroup makes a group's offsets durable. On a cluster, it keeps them from expiring.
func (t *Topic) SyncGroup(ctx context.Context, name string) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	return t.source.SyncGroup(ctx, name)
}

// Positions returns where a group stands in one partition, or in all.
func (t *Topic) Positions(ctx context.Context, name string, partition int) ([]Position, error) {
	return t.groups.Positions(ctx, name, partition)
}

// UpdateGroup starts a change to a group's offsets.
func (t *Topic) UpdateGroup(name string) (*GroupUpdate, error) {
	if err := t.engine.checkWritable(); err != nil {
		return nil, err
	}
	return t.groups.Update(name), nil
}
