// Package keys shows a topic as the latest value of each key, from an index in memory that follows the log.
package keys

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/fault"
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

// Topic is a topic seen as the latest value of each key, whether or not the cleaner
// has run. Within a partition the last record wins, and across partitions the newest
// timestamp. It is safe for concurrent use.
type Topic struct {
	owner   source.Source
	source  source.Topic
	produce *produce.Topic
	env     produce.Env

	// Building the index or a list may take long, so their locks are ones that a caller can stop waiting for.
	indexLock, listLock *semaphore.Weighted
	parts               []*partitionIndex
	latestList          atomic.Pointer[keyList] // shared by all who are going through the keys

	followers followers
}

// NewTopic takes a topic of owner, and the side of it that takes records. The index is built on first use.
func NewTopic(owner source.Source, topic source.Topic, writer *produce.Topic, env produce.Env) *Topic {
	return &Topic{
		owner: owner, source: topic, produce: writer, env: env,
		indexLock: semaphore.NewWeighted(1), listLock: semaphore.NewWeighted(1), followers: followers{all: map[*Changes]bool{}},
	}
}

// withIndex runs use on an index that has every acknowledged record.
func (k *Topic) withIndex(ctx context.Context, use func() error) error {
	if err := k.indexLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer k.indexLock.Release(1)
	info := k.source.Info()
	if info.Deleted {
		k.parts = nil
		return fault.TopicDeleted(info.Name)
	}
	for number := len(k.parts); number < info.Partitions; number++ {
		k.parts = append(k.parts, &partitionIndex{number: number, log: k.source.Partition(number)})
	}
	now := k.env.Now().UnixMilli()
	for _, part := range k.parts {
		if err := part.catchUp(ctx, now, info.Settings.DeleteRetentionMs); err != nil {
			return err
		}
	}
	return use()
}

// newest returns the partition and the entry that hold a key's value, or nil if it
// has none. A tie goes to the partition that the key is now routed to.
func (k *Topic) newest(key []byte) (winner *partitionIndex, entry keyEntry) {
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

// outlived reports whether a value must count as expired although it is still in the log. That is so if it is past
// retention.ms, lies in a partition to which its key is no longer routed, and retention has run in the one to which
// it is. Only whole segments expire, so the key's later tombstone may be gone while this older value is not.
func (k *Topic) outlived(key []byte, part *partitionIndex, entry keyEntry) bool {
	s := k.source.Info().Settings
	if !s.Compact || !s.Delete || s.RetentionMs < 0 || part.caughtUpAt-entry.timestamp <= s.RetentionMs {
		return false
	}
	home := k.parts[k.partitionOf(key)]
	return home != part && home.start > 0
}

func (k *Topic) partitionOf(key []byte) int {
	partition, _ := source.PartitionOfKey(key, k.source.Info().Settings.Partitioner, len(k.parts))
	return partition
}

func (k *Topic) errNoKey() error {
	return fault.NotFound.Errorf("%s has no such key", k.source.Info().Name)
}

// Get returns a key's value and timestamp, or fault.NotFound.
func (k *Topic) Get(ctx context.Context, key string) (value []byte, timestamp int64, err error) {
	if value, timestamp, err = k.get(ctx, key); err == nil {
		k.env.Metrics.Read(k.source.Info().Name, 1, len(value))
	}
	return value, timestamp, err
}

func (k *Topic) get(ctx context.Context, key string) (value []byte, timestamp int64, err error) {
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
