package keys

import (
	"context"
	"errors"
	"fmt"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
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
		value, timestamp, err := w.topic.get(ctx, key)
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

// Rename moves a value to another key. It writes the target first, so that a crash
// cannot lose the value, and takes that back if the source then cannot be deleted.
func (k *Topic) Rename(ctx context.Context, from, to string) error {
	if err := k.CheckDelete(); err != nil {
		return err
	}
	return k.update(ctx, func(ctx context.Context) error {
		value, _, err := k.get(ctx, from)
		if err != nil || from == to {
			return err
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
func (k *Topic) update(ctx context.Context, steps func(context.Context) error) error {
	// Building the index may take long, so it is done before other writers are locked out.
	if err := k.withIndex(ctx, func() error { return nil }); err != nil {
		return err
	}
	k.produce.KeysLock.Lock()
	defer k.produce.KeysLock.Unlock()
	return steps(source.AsOfNow(ctx))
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

// write needs produce.Topic.KeysLock, which is always locked before followers.writing, or the two would deadlock.
func (w *Writer) write(ctx context.Context, key string, value []byte, partitions []int) error {
	name := []byte(key)
	if !indexable(name) {
		return fault.Invalid.Errorf("a key here has 1 to %d bytes", maxKeyBytes).Remedy("write it to append.kv or append.jsonl")
	}
	w.topic.followers.writing.RLock()
	defer w.topic.followers.writing.RUnlock()
	producer, err := w.topic.produce.NewProducer(source.AllPartitions, produce.Options{
		Receipt: w.topic.followers.note, Journal: w.journal, Room: w.room, HoldsKeysLock: true,
	})
	if err != nil {
		return err
	}
	for _, partition := range partitions {
		if _, err := producer.Add(&batch.Record{Timestamp: batch.NoTimestamp, Key: name, Value: value}, partition); err != nil {
			return err
		}
	}
	_, err = producer.Flush(ctx)
	return err
}
