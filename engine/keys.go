package engine

import (
	"context"
	"errors"

	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Keys is a topic seen as the latest value of each key, whether or not the cleaner
// has run. Within a partition the last record wins, and across partitions the newest
// timestamp. It is safe for concurrent use.
type Keys struct {
	topic     *Topic
	indexLock chan struct{} // a lock that a caller can stop waiting for while the index is built
	parts     []*keyPartition

	direct directWrites
	lister keyLister
}

// Keys returns the topic's keys. Their index is built on first use.
func (t *Topic) Keys() *Keys {
	if t.keys.Load() == nil {
		t.keys.CompareAndSwap(nil, &Keys{topic: t, indexLock: make(chan struct{}, 1), lister: keyLister{building: make(chan struct{}, 1)}})
	}
	return t.keys.Load()
}

// withIndex runs use on an index that has every acknowledged record.
func (k *Keys) withIndex(ctx context.Context, use func() error) error {
	select {
	case k.indexLock <- struct{}{}:
		defer func() { <-k.indexLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	info := k.topic.Info()
	if info.Deleted {
		k.parts = nil
		return fault.TopicDeleted(info.Name)
	}
	for number := len(k.parts); number < info.Partitions; number++ {
		k.parts = append(k.parts, &keyPartition{number: number, log: k.topic.source.Partition(number)})
	}
	now := k.topic.engine.opts.Now().UnixMilli()
	for _, part := range k.parts {
		if err := part.catchUp(ctx, now, info.Settings.DeleteRetentionMs); err != nil {
			return err
		}
	}
	return use()
}

// newest returns the partition and the entry that hold a key's value, or nil if it
// has none. A tie goes to the partition that the key is now routed to.
func (k *Keys) newest(key []byte) (winner *keyPartition, entry keyEntry) {
	for _, part := range k.parts {
		e, found := part.find(key)
		if !found {
			continue
		}
		if winner == nil || e.timestamp > entry.timestamp || (e.timestamp == entry.timestamp && part.number == k.partitionOf(key)) {
			winner, entry = part, e
		}
	}
	if entry.deleted || winner != nil && k.outlived(key, winner, entry) {
		return nil, entry
	}
	return winner, entry
}

// outlived reports whether a value lies where its key is no longer routed, and retention
// may have taken a later record from where it is. Whole segments expire, so a value can
// outlast its own tombstone. It is then past retention.ms itself.
func (k *Keys) outlived(key []byte, part *keyPartition, entry keyEntry) bool {
	s := k.topic.Info().Settings
	if !s.Compact || !s.Delete || s.RetentionMs < 0 || part.caughtUpAt-entry.timestamp <= s.RetentionMs {
		return false
	}
	home := k.parts[k.partitionOf(key)]
	return home != part && home.start > 0
}

func (k *Keys) partitionOf(key []byte) int {
	partition, _ := source.PartitionOfKey(key, k.topic.Info().Settings.Partitioner, len(k.parts))
	return partition
}

func (k *Keys) errNoKey() error {
	return fault.NotFound.Errorf("%s has no such key", k.topic.Info().Name)
}

// Get returns a key's value and timestamp, or fault.NotFound.
func (k *Keys) Get(ctx context.Context, key string) (value []byte, timestamp int64, err error) {
	if value, timestamp, err = k.get(ctx, key); err == nil {
		k.topic.Metrics().Read(k.topic.Info().Name, 1, len(value))
	}
	return value, timestamp, err
}

func (k *Keys) get(ctx context.Context, key string) (value []byte, timestamp int64, err error) {
	const attempts = 3
	var missed int64 = -1
	for range attempts {
		err = k.withIndex(ctx, func() error {
			part, entry := k.newest([]byte(key))
			if part == nil {
				return k.errNoKey()
			}
			value, err = part.valueAt(ctx, entry.offset)
			timestamp = entry.timestamp
			// Cleaning has just taken the record. If catching up shows no reason, the index is wrong.
			if errors.Is(err, fault.Stale) {
				if missed == entry.offset {
					part.reset()
				}
				missed = entry.offset
			}
			return err
		})
		if !errors.Is(err, fault.Stale) {
			break
		}
	}
	if err != nil {
		return nil, 0, err
	}
	return value, timestamp, nil
}
