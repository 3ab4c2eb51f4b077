package keys

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

const (
	// Beyond these, Changes.Next says only that much has changed.
	maxChangedRecords = 1 << 14
	maxChangedKeys    = 1 << 10
	// Beyond these, a key that had a value before may be taken for a new one.
	maxRememberedKeys  = 1 << 18
	maxRememberedBytes = 64 << 20
	// Beyond this many between two calls of Next, a record that a Writer has stored is taken for an append.
	maxDirectWrites = 1 << 16
)

// Change is what appended records did to a key.
type Change struct {
	Key              string
	Created, Deleted bool
}

// Changes follows the changes that appends make to a topic's keys, and leaves out
// those made through this package. It serves one goroutine.
type Changes struct {
	keys   *Topic
	next   []int64           // by partition, the first offset not yet seen
	direct map[recordID]bool // the records to leave out

	hasValue map[uint64]bool // by a key's hash; nil until an append needs it
}

type recordID struct {
	partition int
	offset    int64
}

// followers is the open Changes of a topic.
type followers struct {
	// writing is read-locked from before a Writer stores a record until that is noted, so that no Changes sees it in between.
	writing sync.RWMutex

	mu  sync.Mutex
	all map[*Changes]bool
}

// note tells each follower of a record that a Writer has stored.
func (f *followers) note(partition int, offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for c := range f.all {
		if len(c.direct) < maxDirectWrites {
			c.direct[recordID{partition, offset}] = true
		}
	}
}

// keyRecord is a record without its value.
type keyRecord struct {
	key             string
	deleted, direct bool
}

// Follow starts at the topic's end, and reads no record until Next. Close must follow.
func Follow(ctx context.Context, k *Topic) (*Changes, error) {
	c := &Changes{keys: k, direct: map[recordID]bool{}}
	k.followers.mu.Lock()
	k.followers.all[c] = true
	k.followers.mu.Unlock()
	var err error
	if c.next, _, err = c.ends(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close stops following the changes.
func (c *Changes) Close() {
	c.keys.followers.mu.Lock()
	defer c.keys.followers.mu.Unlock()
	delete(c.keys.followers.all, c)
}

// ends returns each partition's end, and the records that a Writer has stored since the last call.
func (c *Changes) ends(ctx context.Context) (ends []int64, direct map[recordID]bool, err error) {
	c.keys.followers.writing.Lock()
	defer c.keys.followers.writing.Unlock()
	ends = make([]int64, c.keys.source.Info().Partitions)
	for number := range ends {
		if _, ends[number], err = c.keys.source.Partition(number).Bounds(ctx); err != nil {
			return nil, nil, err
		}
	}
	// While writing is locked, no record is noted.
	direct, c.direct = c.direct, map[recordID]bool{}
	return ends, direct, nil
}

// Next returns one change for each key that has changed since the last call. If there are
// too many, or they cannot be read, it passes over them and reports false.
func (c *Changes) Next(ctx context.Context) (changes []Change, listed bool) {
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
	changes = c.apply(records)
	if len(changes) > maxChangedKeys {
		return nil, false
	}
	return changes, true
}

func (c *Changes) each(ctx context.Context, number int, from, to int64, visit func(*batch.Record)) error {
	for rec, err := range source.Records(ctx, c.keys.source.Partition(number), from, to) {
		if err != nil {
			return err
		}
		if indexable(rec.Key) {
			visit(rec)
		}
	}
	return nil
}

func (c *Changes) read(ctx context.Context, from, to []int64, direct map[recordID]bool) (records []keyRecord, ok bool) {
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
func (c *Changes) remember(ctx context.Context, ends []int64) {
	c.hasValue = map[uint64]bool{}
	var bytes int64
	for number, end := range ends {
		status, err := c.keys.source.Partition(number).Status(ctx)
		bytes += status.Bytes
		if err != nil || bytes > maxRememberedBytes {
			return
		}
		// A key that cannot be read is only taken for a new one.
		_ = c.each(ctx, number, status.StartOffset, end, func(rec *batch.Record) {
			c.note(maphash.Bytes(seed, rec.Key), rec.Value != nil)
		})
	}
}

func (c *Changes) note(hash uint64, hasValue bool) {
	if _, known := c.hasValue[hash]; known || len(c.hasValue) < maxRememberedKeys {
		c.hasValue[hash] = hasValue
	}
}

// apply sums up each key's records, in the order in which the keys first came.
func (c *Changes) apply(records []keyRecord) (changes []Change) {
	type history struct{ hadValue, wasDeleted, deleted, appended bool }
	var order []string
	byKey := map[string]*history{}
	for _, rec := range records {
		hash := maphash.String(seed, rec.key)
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
			changes = append(changes, Change{Key: key, Created: !h.deleted && !h.hadValue, Deleted: h.deleted})
		}
	}
	return changes
}
