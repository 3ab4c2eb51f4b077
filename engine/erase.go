package engine

import (
	"context"
	"fmt"
	"os"

	"topicfs/internal/base/erasure"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// Erase takes a partition's records from the offset first to last, both included, off the disk. The others keep
// their offsets. It needs a data folder, whose archive follows.
func (t *Topic) Erase(ctx context.Context, partition int, first, last int64) error {
	return t.DeleterFor(uint32(os.Geteuid())).Erase(ctx, partition, first, last)
}

// EraseKey is Erase for all records of a key, in one partition or in AllPartitions.
func (t *Topic) EraseKey(ctx context.Context, partition int, key string) error {
	return t.DeleterFor(uint32(os.Geteuid())).EraseKey(ctx, partition, key)
}

// Erase is Topic.Erase.
func (d Deleter) Erase(ctx context.Context, partition int, first, last int64) error {
	stored, err := d.erasable(partition)
	if err != nil {
		return err
	} else if partition == AllPartitions {
		return d.errNeedsPartition("erase")
	}
	_, _, end, err := stored.Partition(partition).(source.StorePartition).Offsets()
	switch {
	case err != nil:
		return err
	case first < 0 || first > last:
		return fault.Invalid.Errorf("%d-%d is no range of offsets", first, last).Remedy("give the lower offset first")
	case last >= end:
		return fault.Invalid.Errorf("the offset %d is past the end of partition %d, whose next record gets %d", last, partition, end)
	}
	return d.erase(ctx, stored, partition, erasure.OfOffsets(first, last+1), fmt.Sprintf("the offsets %d-%d", first, last))
}

// EraseKey is Topic.EraseKey.
func (d Deleter) EraseKey(ctx context.Context, partition int, key string) error {
	stored, err := d.erasable(partition)
	if err != nil {
		return err
	} else if key == "" {
		return fault.Invalid.Errorf("the key is empty").Remedy("erase such records by their offsets")
	}
	return d.erase(ctx, stored, partition, erasure.OfKey(key), "a key")
}

func (d Deleter) erasable(partition int) (source.StoreTopic, error) {
	if err := d.topic.engine.checkWritable(); err != nil {
		return nil, err
	}
	stored, ok := d.topic.source.(source.StoreTopic)
	if !ok {
		return nil, fault.NotPermitted.Errorf("Kafka cannot erase single records").
			Remedy("use delete-before or, in a compacted topic, rm keys/KEY")
	} else if partition == AllPartitions {
		return stored, nil
	}
	return stored, source.CheckPartition(stored, partition, fault.NotFound)
}

// erase logs nothing of the records' content, of which their key is a part.
func (d Deleter) erase(ctx context.Context, stored source.StoreTopic, partition int, e erasure.Erasure, what string) error {
	count, err := stored.Erase(ctx, partition, e)
	log, path := d.topic.engine.opts.Log, source.PathOf(d.topic.Info().Name, partition)
	if err == nil || count > 0 {
		message := fmt.Sprintf("%s erased %s, with %d of the log's records", d.who, what, count)
		if err != nil {
			message += ", but did not finish"
		}
		log.Info(message, fault.PathKey, path)
	}
	// That is no error, since an erasure may be repeated, or be meant for the archive's history.
	if err == nil && count == 0 {
		fault.Report(log, path, fault.NotFound.Errorf("erasing %s found no record in the log", what).
			Remedy("if there should be some, look for them in history/KEY or log.long; a key takes no quotes"))
	}
	return err
}
