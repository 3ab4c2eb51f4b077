package transfer

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Compaction drops a tombstone after delete.retention.ms. A copy that comes later never sees it, and
// would keep the key. Each dropped tombstone has left an offset without a record, though. So the copy
// finds the keys that only the destination still has, and gives them new tombstones at those offsets.

const (
	// maxComparedKeys bounds the source's keys that are held for one partition, at about 40 bytes each.
	maxComparedKeys = 1 << 23
	// maxDeletedKeyBytes bounds the names of the keys that only the destination has.
	maxDeletedKeyBytes = 128 << 20
)

// deletedKey has the destination's offset and the timestamp of a key's last value.
type deletedKey struct {
	key               string
	offset, timestamp int64
}

func (p *partitionCopy) mayBeCompacted() bool {
	info := p.topic.source.Info()
	return info.Settings.Compact || info.UnknownSettings || p.topic.Source.Traits().UnknownPolicy
}

// mayHaveMissedTombstones reports whether a tombstone that was written after the last complete pass may have expired by now.
func (p *partitionCopy) mayHaveMissedTombstones(passBegan time.Time) bool {
	t := p.topic
	t.mu.Lock()
	since := t.state.CaughtUpMs
	t.mu.Unlock()
	if since == 0 {
		since = passBegan.UnixMilli()
	}
	return t.Now().UnixMilli()-since >= t.source.Info().Settings.DeleteRetentionMs
}

// copyWithTombstones is copyNew for a source that may be compacted.
func (p *partitionCopy) copyWithTombstones(ctx context.Context) error {
	began := p.topic.Now()
	// Between two runs, delete.retention.ms may have been lower than it is now.
	overdue := p.mayHaveMissedTombstones(began)
	if p.at.Last != noRecord && (overdue || !p.watched) {
		if err := p.replaceTombstones(ctx, overdue); err != nil {
			return err
		}
	}
	from, before := p.at.Next, p.records
	if err := p.copyNew(ctx); err != nil {
		return err
	}
	p.watched = true
	if gaps := p.at.Next-from > p.records-before; !gaps || !p.mayHaveMissedTombstones(began) {
		return nil
	}
	// A tombstone may have gone while the copy was on its way to it.
	deleted, _, err := p.findDeletedKeys(ctx)
	if len(deleted) > 0 {
		p.doubtKeys()
	}
	return err
}

func (p *partitionCopy) doubtKeys() {
	t := p.topic
	if t.doubted.Swap(true) {
		return
	}
	t.doubtful.Add(1)
	if t.source.Info().Settings.Compact {
		t.warn(fault.Stale.Errorf("keys that were deleted since the last copy may live on in the destination, " +
			"since their tombstones have gone").
			Remedy("copy to a new topic, and from then on once in each delete.retention.ms"))
	} else {
		t.warn(fault.Stale.Errorf("keys that the source no longer has may live on in the destination, " +
			"since the topic is not known to be compacted").
			Remedy("if it is, copy to a new topic, with -X log.cleanup.policy=compact for a broker's folder " +
				"or the right DescribeConfigs on a cluster"))
	}
}

func (p *partitionCopy) replaceTombstones(ctx context.Context, overdue bool) error {
	if gaps, err := p.hasGapsAhead(ctx); !gaps {
		return err
	}
	left, doubtful, err := p.findDeletedKeys(ctx)
	if err != nil {
		return err
	}
	// Unless compaction is known to have taken them, the source may have lost them, and the copy be all that is left.
	if p.topic.source.Info().Settings.Compact {
		left, err = p.fillGaps(ctx, left)
	}
	if err == nil && (len(left) > 0 || doubtful && overdue) {
		p.doubtKeys()
	}
	return err
}

// hasGapsAhead reports whether an offset that is yet to be copied has no record.
func (p *partitionCopy) hasGapsAhead(ctx context.Context) (bool, error) {
	in, err := openBatches(ctx, p.source, p.at.Next, source.NoEnd)
	if err != nil {
		return false, err
	}
	next := p.at.Next
	for rec, err := range in.records(ctx) {
		if err != nil || rec.Offset != next {
			return err == nil, err
		}
		next++
	}
	return next < in.end, nil
}

type keyHash [16]byte

func hashKey(key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash(sum[:len(keyHash{})])
}

// sourceKeys returns nil if they cannot all be known. Beside them it returns the source's start.
func (p *partitionCopy) sourceKeys(ctx context.Context) (keys map[keyHash]struct{}, start int64, err error) {
	keys = map[keyHash]struct{}{}
	// Compaction may move a key past the end while it is looked for, so what has arrived meanwhile is read too.
	for round, next := 0, int64(0); round < 3; round++ {
		in, err := openBatches(ctx, p.source, next, source.NoEnd)
		if err != nil {
			return nil, 0, err
		}
		for rec, err := range in.records(ctx) {
			if err != nil || len(keys) > maxComparedKeys {
				return nil, 0, err
			}
			if rec.Key != nil {
				keys[hashKey(rec.Key)] = struct{}{}
			}
		}
		if in.sawDamaged {
			return nil, 0, nil
		}
		start, next = in.start, in.end
	}
	return keys, start, nil
}

// findDeletedKeys returns the keys that have a value in the destination, and no record in the source.
// doubtful says that there may be others, which cannot be told from keys that retention or damage has taken.
func (p *partitionCopy) findDeletedKeys(ctx context.Context) (deleted []deletedKey, doubtful bool, err error) {
	inSource, start, err := p.sourceKeys(ctx)
	if inSource == nil {
		return nil, true, err
	}
	offsets, err := p.target.offsets()
	if err != nil {
		return nil, false, err
	}
	defer offsets.close()
	dest, err := openBatches(ctx, p.dest, 0, p.at.End)
	if err != nil {
		return nil, false, err
	}
	// lastValue has each such key's last record, unless that is a tombstone.
	lastValue, size := map[string]deletedKey{}, 0
	for rec, err := range dest.records(ctx) {
		if err != nil {
			return nil, false, err
		}
		if _, kept := inSource[hashKey(rec.Key)]; kept || rec.Key == nil {
			continue
		}
		const entryBytes = 96
		if _, known := lastValue[string(rec.Key)]; known {
			delete(lastValue, string(rec.Key))
			size -= len(rec.Key) + entryBytes
		}
		if rec.Value != nil && size < maxDeletedKeyBytes {
			key := string(rec.Key)
			lastValue[key] = deletedKey{key, rec.Offset, rec.Timestamp}
			size += len(rec.Key) + entryBytes
		} else if rec.Value != nil {
			doubtful = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(lastValue)) {
		if own, known := offsets.toSource(lastValue[key].offset); known && own >= start {
			deleted = append(deleted, lastValue[key])
		} else {
			doubtful = true
		}
	}
	return deleted, doubtful, nil
}

// fillGaps copies records, and puts a tombstone for one of the keys at each offset that has no record.
// It stops when all keys have one, and returns those for which no gap was left.
func (p *partitionCopy) fillGaps(ctx context.Context, keys []deletedKey) (left []deletedKey, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	in, err := openCursor(ctx, p.source, p.at.Next, source.NoEnd)
	if err != nil {
		return keys, err
	}
	defer in.stop()
	if _, err := p.checkSource(ctx, p.at, bounds{in.start, in.end}); err != nil {
		return keys, err
	}
	var builder batch.Builder
	for len(keys) > 0 && p.at.Next < in.end && in.start <= p.at.Next {
		builder.Reset(batch.Shape{TargetBytes: chunkBytes / 16}, p.at.Next)
		for len(keys) > 0 && builder.NextOffset() < in.end && builder.Len() < chunkBytes {
			if in.sawDamaged { // damaged offsets are no gap to fill, and copyNew reports them
				return keys, nil
			}
			if in.current != nil && in.current.Offset == builder.NextOffset() {
				builder.Add(in.current)
				if err := in.advance(); err != nil {
					return keys, err
				}
			} else {
				// It gets the deleted value's timestamp. A later one could hide a newer value of the key in another partition.
				builder.Add(&batch.Record{Key: append([]byte{}, keys[0].key...), Timestamp: keys[0].timestamp})
				keys = keys[1:]
			}
		}
		if err := p.writeBuilt(ctx, builder.Finish()); err != nil {
			return keys, err
		}
	}
	return keys, nil
}

func (p *partitionCopy) writeBuilt(ctx context.Context, set *batch.Set) error {
	c := newChunk(p.at)
	for _, b := range set.All() {
		if err := p.add(c, b); err != nil {
			return err
		}
	}
	if err := p.target.seal(c); err != nil {
		return err
	}
	return p.write(ctx, c)
}
