package engine

import (
	"context"
	"hash/maphash"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

const (
	// Beyond these, KeyChanges.Next says only that much has changed.
	maxChangedRecords = 1 << 14
	maxChangedKeys    = 1 << 10
	// Beyond these, a key that had a value before may be taken for a new one.
	maxRememberedKeys  = 1 << 18
	maxRememberedBytes = 64 << 20
)

// KeyChange is what appended records did to a key.
type KeyChange struct {
	Key              string
	Created, Deleted bool
}

// KeyChanges follows the changes that appends make to a topic's keys, and leaves out
// those made through Keys. It serves one goroutine.
type KeyChanges struct {
	keys   *Keys
	next   []int64           // by partition, the first offset not yet seen
	direct map[recordID]bool // guarded by keys.direct.mu

	seed     maphash.Seed
	hasValue map[uint64]bool // by a key's hash; nil until an append needs it
}

// keyRecord is a record without its value.
type keyRecord struct {
	key             string
	deleted, direct bool
}

// Changes starts at the topic's end, and reads no record until Next. Close must follow.
func (k *Keys) Changes(ctx context.Context) (*KeyChanges, error) {
	c := &KeyChanges{keys: k, seed: maphash.MakeSeed(), direct: map[recordID]bool{}}
	k.direct.listen(&c.direct)
	var err error
	if c.next, _, err = c.ends(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close stops following the changes.
func (c *KeyChanges) Close() { c.keys.direct.ignore(&c.direct) }

// ends returns each partition's end, and the records below them that Keys has lately written.
func (c *KeyChanges) ends(ctx context.Context) (ends []int64, direct map[recordID]bool, err error) {
	c.keys.direct.writing.Lock()
	defer c.keys.direct.writing.Unlock()
	ends = make([]int64, c.keys.topic.Info().Partitions)
	for number := range ends {
		if _, ends[number], err = c.keys.topic.source.Partition(number).Bounds(ctx); err != nil {
			return nil, nil, err
		}
	}
	return ends, c.keys.direct.take(&c.direct), nil
}

// Next returns one change for each key that has changed since the last call. If there are
// too many, or they cannot be read, it passes over them and reports false.
func (c *KeyChanges) Next(ctx context.Context) (changes []KeyChange, listed bool) {
	ends, direct, err := c.ends(ctx)
	if err != nil {
		return nil, false
	}
	from := append(c.next, make([]int64, len(ends)-len(c.next))...)
	c.next = ends
	records, listed := c.read(ctx, from, ends, direct)
	if !listed {
		c.hasValue = nil
		return nil, false
	}
	if c.hasValue == nil {
		if !slices.ContainsFunc(records, func(rec keyRecord) bool { return !rec.direct }) {
			return nil, true
		}
		c.remember(ctx, from)
	}
	if changes = c.apply(records); len(changes) > maxChangedKeys {
		return nil, false
	}
	return changes, true
}

func (c *KeyChanges) each(ctx context.Context, number int, from, to int64, visit func(*batch.Record)) error {
	for rec, err := range source.Records(ctx, c.keys.topic.source.Partition(number), from, to) {
		if err != nil {
			return err
		}
		if indexable(rec.Key) {
			visit(rec)
		}
	}
	return nil
}

func (c *KeyChanges) read(ctx context.Context, from, to []int64, direct map[recordID]bool) (records []keyRecord, ok bool) {
	var count int64
	for number := range to {
		count += to[number] - from[number]
	}
	if count > maxChangedRecords {
		return nil, false
	}
	for number := range to {
		err := c.each(ctx, number, from[number], to[number], func(rec *batch.Record) {
			records = append(records, keyRecord{string(rec.Key), rec.Value == nil, direct[recordID{number, rec.Offset}]})
		})
		if err != nil {
			return nil, false
		}
	}
	return records, true
}

// remember learns which keys had a value below the given offsets, as far as that is cheap.
func (c *KeyChanges) remember(ctx context.Context, ends []int64) {
	c.hasValue = map[uint64]bool{}
	var bytes int64
	for number, end := range ends {
		status, err := c.keys.topic.source.Partition(number).Status(ctx)
		if bytes += status.Bytes; err != nil || bytes > maxRememberedBytes {
			return
		}
		// A key that cannot be read is only taken for a new one.
		_ = c.each(ctx, number, status.StartOffset, end, func(rec *batch.Record) {
			c.note(maphash.Bytes(c.seed, rec.Key), rec.Value != nil)
		})
	}
}

func (c *KeyChanges) note(hash uint64, hasValue bool) {
	if _, known := c.hasValue[hash]; known || len(c.hasValue) < maxRememberedKeys {
		c.hasValue[hash] = hasValue
	}
}

// apply sums up each key's records, in the order in which the keys first came.
func (c *KeyChanges) apply(records []keyRecord) (changes []KeyChange) {
	type history struct{ hadValue, wasDeleted, deleted, appended bool }
	var order []string
	byKey := map[string]*history{}
	for _, rec := range records {
		hash := maphash.String(c.seed, rec.key)
		h := byKey[rec.key]
		if h == nil {
			hasValue, known := c.hasValue[hash]
			h = &history{hadValue: hasValue, wasDeleted: known && !hasValue}
			order, byKey[rec.key] = append(order, rec.key), h
		}
		if rec.direct { // the write through keys/ has raised its own events
			h.hadValue, h.wasDeleted = !rec.deleted, rec.deleted
		}
		h.deleted, h.appended = rec.deleted, !rec.direct
		c.note(hash, !rec.deleted)
	}
	for _, key := range order {
		if h := byKey[key]; h.appended && (!h.deleted || !h.wasDeleted) {
			changes = append(changes, KeyChange{Key: key, Created: !h.deleted && !h.hadValue, Deleted: h.deleted})
		}
	}
	return changes
}
