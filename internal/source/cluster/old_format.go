package cluster

import (
	"context"
	"errors"
	"fmt"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// oldMessageError is a fetch that starts with an intact message in the format v0 or v1.
type oldMessageError struct {
	version int
	next    int64
}

func (e *oldMessageError) Error() string { return batch.ErrOldFormat.Error() }

// oldMessageAt returns nil unless data starts with such a message.
func oldMessageAt(data []byte) *oldMessageError {
	if message := batch.OldMessage(data[:min(batch.OldSize(data), len(data))]); message.Valid() {
		return &oldMessageError{message.Version(), message.NextOffset()}
	}
	return nil
}

// explainOldFormat finds where the old messages end. It bisects, since a topic's format is only ever raised.
func (p *partition) explainOldFormat(ctx context.Context, from int64, first *oldMessageError) error {
	stable, err := p.StableEnd(ctx)
	if err != nil {
		return err
	}
	var versions batch.OldVersions
	versions[first.version] = true
	low, high := first.next, stable
	for low < high {
		middle := low + (high-low)/2
		_, err := p.fetchBatches(ctx, middle, 1)
		if old, ok := errors.AsType[*oldMessageError](err); ok {
			low, versions[old.version] = max(old.next, middle+1), true
		} else if err != nil {
			return err
		} else {
			high = middle
		}
	}
	next, remedy := "no later offset can be read", "read them with Kafka's own consumer"
	if low < stable {
		next = fmt.Sprintf("the first offset that can be read is %d", low)
		remedy = fmt.Sprintf("read %s/offset/%d-, and the older records with Kafka's own consumer", p.Path(), low)
	}
	return fault.Damaged.Errorf("%s: offsets %d-%d have message %s: %w; %s", p.Path(), from, low-1, versions, batch.ErrOldFormat, next).
		Remedy("%s", remedy)
}
