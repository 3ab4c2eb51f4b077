package keys

import (
	"bytes"
	"context"
	"math"
	"slices"
	"sort"
	"time"

	"topicfs/internal/source"
)

// listTimeout is how long the sorted keys are kept after their last use.
const listTimeout = time.Minute

// keyList is the keys that had a value at one moment, sorted. It never changes.
type keyList struct {
	names   [][]byte // by partition. They are the index's own, to which it only appends.
	keys    []listedKey
	offsets []int64 // where each partition started and ended, and its losses
	expiry  *time.Timer
}

type listedKey struct {
	timestamp int64
	nameAt    int
	partition int32
	nameBytes uint16
	gone      bool
}

func (l *keyList) name(key listedKey) []byte {
	return l.names[key.partition][key.nameAt:][:key.nameBytes]
}

// List returns the keys that have a value, sorted. It leaves out the empty key and
// those over 1024 bytes, which the other methods do not know either.
func (k *Topic) List(ctx context.Context) (keys []string, err error) {
	return k.ListAfter(ctx, "", math.MaxInt)
}

// ListAfter is List a page at a time. It returns up to limit of the keys that sort after one,
// and none at the end. Going through them from "" gives each key that has a value all the
// while, and gives it once.
func (k *Topic) ListAfter(ctx context.Context, after string, limit int) (keys []string, err error) {
	list := k.latestList.Load()
	if list == nil || after == "" {
		if list, err = k.listNow(ctx); err != nil {
			return nil, err
		}
	}
	list.expiry.Reset(listTimeout)
	rest := list.keys[sort.Search(len(list.keys), func(i int) bool { return string(list.name(list.keys[i])) > after }):]
	page := rest[:min(max(limit, 0), len(rest))]
	keys = slices.Grow(keys, len(page))
	for _, key := range page {
		keys = append(keys, string(list.name(key)))
	}
	return keys, nil
}

// listNow holds the index only to copy it. Reads and writes of keys go on while the copy is sorted.
func (k *Topic) listNow(ctx context.Context) (*keyList, error) {
	if err := k.listLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer k.listLock.Release(1)
	last, list := k.latestList.Load(), &keyList{}
	err := k.withIndex(ctx, func() error {
		for _, part := range k.parts {
			list.offsets = append(list.offsets, part.start, part.next, part.losses)
		}
		// With retention, a value can expire while no offset moves: see outlived.
		expires := k.source.Info().Settings.Delete && len(k.parts) > 1
		if last != nil && !expires && slices.Equal(last.offsets, list.offsets) {
			list = last
		} else {
			k.copyIndex(list, expires)
		}
		return nil
	})
	if err != nil || list == last {
		return last, err
	}
	list.keepNewest(k.source.Info().Settings.Partitioner)
	if last != nil {
		last.expiry.Stop()
	}
	// The timer must not hold on to a list that has been replaced.
	list.expiry = time.AfterFunc(listTimeout, func() { k.latestList.Store(nil) })
	k.latestList.Store(list)
	return list, nil
}

// copyIndex needs indexLock.
func (k *Topic) copyIndex(list *keyList, expires bool) {
	count := 0
	for _, part := range k.parts {
		count += len(part.table.entries)
	}
	list.keys = make([]listedKey, 0, count)
	for _, part := range k.parts {
		list.names = append(list.names, part.table.names)
		for _, e := range part.table.entries {
			if e.offset >= part.start {
				gone := e.deleted || expires && k.outlived(part.table.key(e), part, e)
				list.keys = append(list.keys, listedKey{e.timestamp, e.nameAt, int32(part.number), e.nameBytes, gone})
			}
		}
	}
}

// keepNewest sorts the keys. Of one that is in several partitions it keeps what Topic.newest would find.
func (l *keyList) keepNewest(partitioner string) {
	slices.SortFunc(l.keys, func(a, b listedKey) int {
		if order := bytes.Compare(l.name(a), l.name(b)); order != 0 {
			return order
		}
		return int(a.partition - b.partition)
	})
	kept := l.keys[:0]
	for rest := l.keys; len(rest) > 0; {
		winner, name := rest[0], l.name(rest[0])
		for rest = rest[1:]; len(rest) > 0 && bytes.Equal(l.name(rest[0]), name); rest = rest[1:] {
			home, _ := source.PartitionOfKey(name, partitioner, len(l.names))
			if rival := rest[0]; rival.timestamp > winner.timestamp || rival.timestamp == winner.timestamp && int(rival.partition) == home {
				winner = rival
			}
		}
		if !winner.gone {
			kept = append(kept, winner)
		}
	}
	l.keys = kept
}
