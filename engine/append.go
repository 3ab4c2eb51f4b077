package engine

import (
	"cmp"
	"context"
	"time"

	"topicfs/engine/internal/backend"
	"topicfs/engine/internal/cluster"
	"topicfs/internal/base/fault"
)

// appendBatches is the one path by which records reach a source. It fills in each
// write's outcome, and returns the number of records stored and the first error.
// The caller has checked the records, the partitions and any expected end.
func (t *Topic) appendBatches(ctx context.Context, writes []backend.Write) (stored int, err error) {
	began, info := time.Now(), t.Info()
	// Nothing may be stored between the read and the write of a key's update.
	if info.Settings.Compact && ctx.Value(updating{}) == nil {
		keys := t.Keys()
		keys.writing.RLock()
		defer keys.writing.RUnlock()
	}
	t.source.Append(ctx, writes)
	storedBytes := 0
	for _, w := range writes {
		stored += w.Stored
		if err = cmp.Or(err, w.Err); w.Err == nil {
			storedBytes += len(w.Batches.Data)
		}
	}
	t.engine.metrics.Appended(info.Name, stored, storedBytes, time.Since(began))
	return stored, err
}

// checkExpectedEnd returns any reason why an append cannot be conditional on this offset.
func (t *Topic) checkExpectedEnd(partition int, offset int64) error {
	if _, isCluster := t.engine.source.(*cluster.Source); isCluster {
		return fault.NotPermitted.Errorf("a Kafka cluster has no conditional append, since a producer cannot ask for an offset").
			Remedy("append without an offset, or use a data folder")
	}
	if partition == AllPartitions {
		return fault.Invalid.Errorf("a conditional append needs a partition, since each has its own offsets")
	}
	return checkOffset(offset)
}

func checkOffset(offset int64) error {
	if offset < 0 {
		return fault.Invalid.Errorf("the offset %d is negative", offset)
	}
	return nil
}
