package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

// Put appends a key's new value. Where another partition holds the key with a
// timestamp that would beat it, the value goes there as well.
func (k *Topic) Put(ctx context.Context, key string, value []byte) error {
	return NewWriter(k, nil).Put(ctx, key, value)
}

// Update gives change a key's value and timestamp, or nil if it has none, and puts
// what change returns, unless that is nil. Nothing else that is written through this
// process comes between the two.
func (k *Topic) Update(ctx context.Context, key string, change func(value []byte, timestamp int64) []byte) error {
	return NewWriter(k, nil).Update(ctx, key, change)
}

// Writer puts values, and can hold room on the disk for one beforehand. It serves one goroutine.
type Writer struct {
	topic   *Topic
	journal source.Journal
	room    source.Room // nil until it is needed
}

// NewWriter returns a writer that holds no room yet. journal may be nil.
func NewWriter(k *Topic, journal source.Journal) *Writer { return &Writer{topic: k, journal: journal} }

// HoldRoom keeps room on the disk for a key's value of this size, in place of what it kept before.
func (w *Writer) HoldRoom(key string, size int) error {
	if w.room == nil {
		info := w.topic.source.Info()
		partition, _ := source.PartitionOfKey([]byte(key), info.Settings.Partitioner, info.Partitions)
		w.room = w.topic.produce.NewRoom(partition)
	}
	return w.room.Hold(len(key) + size)
}

// ReleaseRoom gives back what HoldRoom has taken.
func (w *Writer) ReleaseRoom() {
	if w.room != nil {
		_ = w.room.Hold(0) // giving room back cannot fail
	}
}

// Put is Topic.Put.
func (w *Writer) Put(ctx context.Context, key string, value []byte) error {
	if value == nil {
		value = []byte{}
	}
	if w.topic.source.Info().Partitions == 1 {
		// There is nothing to look up first, so other writers need not wait.
		w.topic.produce.KeysLock.RLock()
		defer w.topic.produce.KeysLock.RUnlock()
		return w.write(ctx, key, value, []int{0})
	}
	return w.topic.update(ctx, func(ctx context.Context) error { return w.set(ctx, key, value) })
}

// Update is Topic.Update.
func (w *Writer) Update(ctx context.Context, key string, change func(value []byte, timestamp int64) []byte) error {
	return w.topic.update(ctx, func(ctx context.Context) error {
		value, timestamp, err := w.topic.latest(ctx, key)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return err
		}
		if value = change(value, timestamp); value == nil {
			return nil
		}
		return w.set(ctx, key, value)
	})
}

// Delete appends a tombstone to each partition that holds a value for the key.
// It fails with fault.NotFound if the key has none.
func (k *Topic) Delete(ctx context.Context, key string) error {
	if err := k.CheckDelete(); err != nil {
		return err
	}
	return k.update(ctx, func(ctx context.Context) error { return NewWriter(k, nil).set(ctx, key, nil) })
}

// CheckDelete returns the error that any Delete or Rename would get.
func (k *Topic) CheckDelete() error {
	if k.owner.Traits().NoDelete {
		return fault.NotPermitted.Errorf("deleting or renaming a key on a cluster is not allowed").Remedy("mount with --allow-delete")
	}
	return source.CheckWritable(k.owner)
}

// Rename moves a value to another key. In a data folder that is one step. On a cluster it writes the
// target first, so that a crash cannot lose the value, and takes that back if the source then cannot be deleted.
func (k *Topic) Rename(ctx context.Context, from, to string) error {
	if err := k.CheckDelete(); err != nil {
		return err
	}
	return k.update(ctx, func(ctx context.Context) error {
		value, _, err := k.latest(ctx, from)
		if err != nil || from == to {
			return err
		}
		if _, isFolder := k.owner.(source.Store); isFolder {
			return NewWriter(k, nil).move(ctx, from, to, value)
		}
		replaced, _, err := k.get(ctx, to)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return err
		}
		w := NewWriter(k, nil)
		if err := w.set(ctx, to, value); err != nil {
			return err
		}
		ctx = context.WithoutCancel(ctx)
		if err = w.set(source.AsOfNow(ctx), from, nil); err == nil {
			return nil
		}
		// Undo only if the old key is sure to keep its value. A tombstone that timed out may yet be stored.
		if _, _, getErr := k.get(source.AsOfNow(ctx), from); getErr == nil && !errors.Is(err, fault.Timeout) {
			if undoErr := w.set(source.AsOfNow(ctx), to, replaced); undoErr == nil {
				return err
			}
		}
		return fmt.Errorf("the new name has the value, but the old one may have it too: %w", err)
	})
}

// update runs steps that read keys and then write them, while the topic's other writers wait.
// If the steps meet a record of an open transaction, it lets the others go on for a while, and tries again.
func (k *Topic) update(ctx context.Context, steps func(context.Context) error) error {
	const pause, tries = 20 * time.Millisecond, 500
	// Building the index may take long, so it is done before other writers are locked out.
	if err := k.withIndex(ctx, func() error { return nil }); err != nil {
		return err
	}
	for try := 1; ; try++ {
		k.produce.KeysLock.Lock()
		err := steps(source.AsOfNow(ctx))
		k.produce.KeysLock.Unlock()
		if !errors.Is(err, errUndecided) || try == tries || !retry.Sleep(ctx, pause) {
			return err
		}
	}
}

var errUndecided error = fault.Busy.Errorf("the key's latest value is in an open transaction").
	Remedy("try again once it has ended; status names it, and abort in ctl ends it")

// latest is get for a change that builds on the value. It must not overlook one that an open transaction holds back.
func (k *Topic) latest(ctx context.Context, key string) (value []byte, timestamp int64, err error) {
	var newest *batch.Record
	for number := range k.source.Info().Partitions {
		log, ok := k.source.Partition(number).(source.StorePartition)
		if !ok {
			break
		}
		switch held, undecided, err := log.LastHeldBack(ctx, []byte(key)); {
		case err != nil:
			return nil, 0, err
		case undecided:
			return nil, 0, errUndecided
		case held != nil && (newest == nil || held.Timestamp > newest.Timestamp):
			newest = held
		}
	}
	switch {
	case newest == nil:
		return k.get(ctx, key)
	case newest.Value == nil:
		return nil, 0, k.errNoKey()
	}
	return newest.Value, newest.Timestamp, nil
}

// move stores a value under one key, and tombstones for another, in one step.
func (w *Writer) move(ctx context.Context, from, to string, value []byte) error {
	var targets, holders []int
	err := w.topic.withIndex(ctx, func() error {
		targets, holders = w.topic.partitionsForPut([]byte(to)), w.topic.holders([]byte(from))
		if holders == nil { // its value is held back
			holders = []int{w.topic.partitionOf([]byte(from))}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return w.store(func(producer *produce.Producer) error {
		if err := cmp.Or(add(producer, to, value, targets), add(producer, from, nil, holders)); err != nil {
			return err
		}
		return producer.FlushAtomically(ctx)
	})
}

// set writes a value, or nil for a tombstone, wherever it must go to be the key's latest.
func (w *Writer) set(ctx context.Context, key string, value []byte) error {
	name := []byte(key)
	var partitions []int
	err := w.topic.withIndex(ctx, func() error {
		if value != nil {
			partitions = w.topic.partitionsForPut(name)
		} else if partitions = w.topic.holders(name); partitions == nil {
			return w.topic.errNoKey()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return w.write(ctx, key, value, partitions)
}

func (k *Topic) partitionsForPut(key []byte) []int {
	home, now := k.partitionOf(key), k.env.Now().UnixMilli()
	partitions := []int{home}
	for _, part := range k.parts {
		if entry, found := part.find(key); found && part.number != home && entry.timestamp >= now {
			partitions = append(partitions, part.number)
		}
	}
	return partitions
}

// holders returns the partitions that have a value for a key, or nil if the key is deleted.
func (k *Topic) holders(key []byte) (partitions []int) {
	if winner, _ := k.newest(key); winner == nil {
		return nil
	}
	for _, part := range k.parts {
		if entry, found := part.find(key); found && !entry.deleted {
			partitions = append(partitions, part.number)
		}
	}
	return partitions
}

func (w *Writer) write(ctx context.Context, key string, value []byte, partitions []int) error {
	return w.store(func(producer *produce.Producer) error {
		err := add(producer, key, value, partitions)
		if err == nil {
			_, err = producer.Flush(ctx)
		}
		return err
	})
}

// store needs produce.Topic.KeysLock, which is always locked before followers.writing, or the two would deadlock.
func (w *Writer) store(addAndFlush func(*produce.Producer) error) error {
	w.topic.followers.writing.RLock()
	defer w.topic.followers.writing.RUnlock()
	producer, err := w.topic.produce.NewProducer(source.AllPartitions, produce.Options{
		Receipt: w.topic.followers.note, Journal: w.journal, Room: w.room, HoldsKeysLock: true,
	})
	if err != nil {
		return err
	}
	return addAndFlush(producer)
}

func add(producer *produce.Producer, key string, value []byte, partitions []int) error {
	name := []byte(key)
	if !indexable(name) {
		return fault.Invalid.Errorf("a key here has 1 to %d bytes", maxKeyBytes).Remedy("write it to append.kv or append.jsonl")
	}
	for _, partition := range partitions {
		if _, err := producer.Add(&batch.Record{Timestamp: batch.NoTimestamp, Key: name, Value: value}, partition); err != nil {
			return err
		}
	}
	return nil
}
