package engine

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/settings"
	"topicfs/internal/groups"
	"topicfs/internal/keys"
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

// AllPartitions stands for a partition's number where the whole topic is meant.
const AllPartitions = source.AllPartitions

// Info is what is known of a topic without asking a disk or a broker: its Name, ID, Partitions,
// Access, the time when it was Created, its Settings, and whether it has been Deleted.
type Info = source.Info

// Setting is a line of a topic's config: its Key and Value, and whether the topic has Set it for itself.
type Setting = settings.Entry

// Keys is a topic seen as the latest value of each key. It has Get, Put, Update, Delete, Rename, List and ListAfter.
type Keys = keys.Topic

// Topic is a set of partitions with their settings and groups.
type Topic struct {
	engine *Engine
	source source.Topic

	produce *produce.Topic
	groups  *groups.Topic
	keys    *keys.Topic
}

func (e *Engine) newTopic(found source.Topic) *Topic {
	env := produce.Env{Now: e.opts.Now, Log: e.opts.Log, Metrics: e.opts.Metrics}
	writer := produce.NewTopic(e.source, found, env)
	return &Topic{
		engine: e, source: found, produce: writer,
		groups: groups.Of(e.source).In(found, env.Log, env.Metrics), keys: keys.NewTopic(e.source, found, writer, env),
	}
}

// Info returns what is known of the topic without asking a disk or a broker.
func (t *Topic) Info() Info { return t.source.Info() }

// Keys returns the topic's keys. Their index is built on first use.
func (t *Topic) Keys() *Keys { return t.keys }

// Partition is for topicfs's own front ends, which read more than single records.
func (t *Topic) Partition(number int) (source.Reader, error) {
	if err := source.CheckPartition(t.source, number, fault.NotFound); err != nil {
		return nil, err
	}
	return t.source.Partition(number), nil
}

// Reader is Partition for a number that is known to be below Info().Partitions, which never falls.
func (t *Topic) Reader(number int) source.Reader { return t.source.Partition(number) }

// Produce is for topicfs's own front ends, which append more than single records.
func (t *Topic) Produce() *produce.Topic { return t.produce }

// Metrics is for topicfs's own front ends, which count there what they read. It may be nil.
func (t *Topic) Metrics() *metrics.Metrics { return t.engine.opts.Metrics }

// LastAppend returns when records last arrived in any partition, as far as is known without
// asking a broker. It is zero if none have.
func (t *Topic) LastAppend() time.Time { return t.source.LastAppend() }

// Grow raises the number of partitions to count.
func (t *Topic) Grow(ctx context.Context, count int) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	info := t.Info()
	if count == info.Partitions {
		return nil
	}
	if count < info.Partitions {
		return fault.Invalid.Errorf("%s has %d partitions, and partitions are never removed", info.Name, info.Partitions)
	}
	if count > settings.MaxPartitions {
		return fault.Invalid.Errorf("%d partitions are more than the limit of %d", count, settings.MaxPartitions)
	}
	movesKeys := info.Settings.Compact && len(t.heldOffsets(ctx)) > 0
	if err := t.source.Grow(ctx, count); err != nil {
		return err
	}
	if movesKeys {
		t.warn(fault.Invalid.Errorf(
			"growing a compacted topic from %d to %d partitions moves keys, and their old values stay where they are",
			info.Partitions, count).Remedy("read it through keys/, where the newest value wins, or replay it into a new topic"))
	}
	return nil
}

// SetAccess durably changes the topic's owner, group and mode.
func (t *Topic) SetAccess(ctx context.Context, access Access) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	return t.source.SetAccess(ctx, access)
}

// Config lists every effective setting.
func (t *Topic) Config(ctx context.Context) ([]Setting, error) { return t.source.Config(ctx) }

// Configure durably sets one setting. An empty value inherits again.
func (t *Topic) Configure(ctx context.Context, key, value string) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	if key == "partitions" {
		count, err := strconv.Atoi(value)
		if err != nil {
			return fault.Invalid.Errorf("partitions: %q is not a whole number", value)
		}
		return t.Grow(ctx, count)
	}
	if err := t.source.Configure(ctx, key, value); err != nil {
		return err
	}
	now := t.Info().Settings
	if (key == "retention.bytes" || key == "segment.bytes") && now.RetentionBytes >= 0 && now.RetentionBytes < now.SegmentBytes {
		t.warn(fault.Invalid.Errorf(
			"retention.bytes (%d) is below segment.bytes (%d), and retention removes only whole segments",
			now.RetentionBytes, now.SegmentBytes).Remedy("set segment.bytes to a fraction of retention.bytes"))
	}
	return nil
}

// Sync makes the acknowledged records of one partition, or of all, durable.
func (t *Topic) Sync(ctx context.Context, partition int) error {
	defer func(began time.Time) { t.engine.opts.Metrics.Synced(time.Since(began)) }(time.Now())
	if t.Info().Settings.ArchiveSync {
		ctx = source.AsOfNow(ctx) // or each partition would wait for a point of its own
	}
	return t.control(partition, func(p source.Partition) error { return p.Sync(ctx) })
}

// Roll starts a new segment in one partition, or in all.
func (t *Topic) Roll(ctx context.Context, partition int) error {
	return t.control(partition, func(p source.Partition) error { return p.Roll(ctx) })
}

// Clean runs retention and compaction now, on one partition or on all. Deleted records are then in none of their segments.
func (t *Topic) Clean(ctx context.Context, partition int) error {
	return t.control(partition, func(p source.Partition) error { return p.Clean(ctx) })
}

// Promote lets retention and compaction run on a topic that a copy has filled. It does nothing to any other.
func (t *Topic) Promote() error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	if stored, ok := t.source.(source.StoreTopic); ok {
		return stored.Promote()
	}
	return nil
}

// AwaitsPromotion reports whether the topic is not cleaned, since a copy has filled it.
func (t *Topic) AwaitsPromotion() (bool, error) {
	if stored, ok := t.source.(source.StoreTopic); ok {
		return stored.AwaitsPromotion()
	}
	return false, nil
}

// control acts on every partition meant, even after one fails, and returns the first error.
func (t *Topic) control(partition int, act func(source.Partition) error) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	if partition != AllPartitions {
		if err := source.CheckPartition(t.source, partition, fault.NotFound); err != nil {
			return err
		}
		return act(t.source.Partition(partition))
	}
	var first error
	for number := range t.Info().Partitions {
		err := act(t.source.Partition(number))
		first = cmp.Or(first, err)
	}
	return first
}

func (t *Topic) warn(err error) { fault.Report(t.engine.opts.Log, t.Info().Name, err) }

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
