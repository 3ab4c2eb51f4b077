package engine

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
func (k *Keys) Put(ctx context.Context, key string, value []byte) error {
	return k.NewWriter(nil).Put(ctx, key, value)
}

// Update gives change a key's value and timestamp, or nil if it has none, and puts
// what change returns, unless that is nil. Nothing else that is written through this
// Engine comes between the two.
func (k *Keys) Update(ctx context.Context, key string, change func(value []byte, timestamp int64) []byte) error {
	return k.NewWriter(nil).Update(ctx, key, change)
}

// KeyWriter puts values, and can hold room on the disk for one beforehand. It serves one goroutine.
type KeyWriter struct {
	*Keys
	journal source.Journal
	room    source.Room // nil until it is needed
}

// NewWriter returns a writer that holds no room yet. journal may be nil.
func (k *Keys) NewWriter(journal source.Journal) *KeyWriter {
	return &KeyWriter{Keys: k, journal: journal}
}

// HoldRoom keeps room on the disk for a key's value of this size, in place of what it kept before.
func (k *KeyWriter) HoldRoom(key string, size int) error {
	if k.room == nil {
		info := k.topic.Info()
		partition, _ := source.PartitionOfKey([]byte(key), info.Settings.Partitioner, info.Partitions)
		k.room = k.topic.produce.NewRoom(partition)
	}
	return k.room.Hold(len(key) + size)
}

// ReleaseRoom gives back what HoldRoom has taken.
func (k *KeyWriter) ReleaseRoom() {
	if k.room != nil {
		_ = k.room.Hold(0) // giving room back cannot fail
	}
}

// Put is Keys.Put.
func (k *KeyWriter) Put(ctx context.Context, key string, value []byte) error {
	if value == nil {
		value = []byte{}
	}
	if k.topic.Info().Partitions == 1 {
		// There is nothing to look up first, so other writers need not wait.
		k.topic.produce.KeysLock.RLock()
		defer k.topic.produce.KeysLock.RUnlock()
		return k.write(ctx, key, value, []int{0})
	}
	return k.update(ctx, func(ctx context.Context) error { return k.set(ctx, key, value) })
}

// Update is Keys.Update.
func (k *KeyWriter) Update(ctx context.Context, key string, change func(value []byte, timestamp int64) []byte) error {
	return k.update(ctx, func(ctx context.Context) error {
		value, timestamp, err := k.get(ctx, key)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return err
		}
		if value = change(value, timestamp); value == nil {
			return nil
		}
		return k.set(ctx, key, value)
	})
}

// Delete appends a tombstone to each partition that holds a value for the key.
// It fails with fault.NotFound if the key has none.
func (k *Keys) Delete(ctx context.Context, key string) error {
	if err := k.CheckDelete(); err != nil {
		return err
	}
	return k.update(ctx, func(ctx context.Context) error { return k.NewWriter(nil).set(ctx, key, nil) })
}

// CheckDelete returns the error that any Delete or Rename would get.
func (k *Keys) CheckDelete() error {
	if k.topic.engine.Source().Traits().NoDelete {
		return fault.NotPermitted.Errorf("deleting or renaming a key on a cluster is not allowed").Remedy("mount with --allow-delete")
	}
	return k.topic.engine.checkWritable()
}

// Rename moves a value to another key. It writes the target first, so that a crash
// cannot lose the value, and takes that back if the source then cannot be deleted.
func (k *Keys) Rename(ctx context.Context, from, to string) error {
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
		w := k.NewWriter(nil)
		if err := w.set(ctx, to, value); err != nil {
			return err
		}
		ctx = context.WithoutCancel(ctx)
		if err = w.set(AsOfNow(ctx), from, nil); err == nil {
			return nil
		}
		// A tombstone that timed out may yet be stored, and then the target has the only copy.
		if _, _, gone := k.get(AsOfNow(ctx), from); gone != nil || errors.Is(err, fault.Timeout) || w.set(AsOfNow(ctx), to, replaced) != nil {
			return fmt.Errorf("the new name has the value, but the old one may have it too: %w", err)
		}
		return err
	})
}

// update runs steps that read keys and then write them, while the topic's other writers wait.
func (k *Keys) update(ctx context.Context, steps func(context.Context) error) error {
	// Building the index may take long, so it is done before other writers are locked out.
	if err := k.withIndex(ctx, func() error { return nil }); err != nil {
		return err
	}
	k.topic.produce.KeysLock.Lock()
	defer k.topic.produce.KeysLock.Unlock()
	return steps(AsOfNow(ctx))
}

// set writes a value, or nil for a tombstone, wherever it must go to be the key's latest.
func (k *KeyWriter) set(ctx context.Context, key string, value []byte) error {
	name := []byte(key)
	var partitions []int
	err := k.withIndex(ctx, func() error {
		if value != nil {
			partitions = k.partitionsForPut(name)
		} else if partitions = k.holders(name); partitions == nil {
			return k.errNoKey()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return k.write(ctx, key, value, partitions)
}

func (k *Keys) partitionsForPut(key []byte) []int {
	home, now := k.partitionOf(key), k.topic.engine.opts.Now().UnixMilli()
	partitions := []int{home}
	for _, part := range k.parts {
		if entry, found := part.find(key); found && part.number != home && entry.timestamp >= now {
			partitions = append(partitions, part.number)
		}
	}
	return partitions
}

// holders returns the partitions that have a value for a key, or nil if the key is deleted.
func (k *Keys) holders(key []byte) (partitions []int) {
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

// write needs produce.Topic.KeysLock, which is always locked before directWrites.writing, or the two would deadlock.
func (k *KeyWriter) write(ctx context.Context, key string, value []byte, partitions []int) error {
	name := []byte(key)
	if !indexable(name) {
		return fault.Invalid.Errorf("a key here has 1 to %d bytes", maxKeyBytes).Remedy("write it to append.kv or append.jsonl")
	}
	k.direct.writing.RLock()
	defer k.direct.writing.RUnlock()
	producer, err := k.topic.produce.NewProducer(AllPartitions, produce.Options{
		Receipt: k.direct.note, Journal: k.journal, Room: k.room, HoldsKeysLock: true,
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
