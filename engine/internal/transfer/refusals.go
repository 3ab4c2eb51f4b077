package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// A broker checks a record only when it arrives, so a log may hold what its present settings forbid.
// When the destination refuses such a record, the copy eases the setting that is in the way.

// demands is what some batches need of a topic's settings, beyond what it has.
type demands struct {
	keyless bool
	eased   map[string]int64
}

func (t *topicCopy) demandsOf(set *batch.Set) demands {
	own, d := t.dest.Info().Settings, demands{eased: map[string]int64{}}
	var records batch.Reader
	var rec batch.Record
	largest := 0
	for rest := batch.Batch(set.Data); len(rest) > 0; rest = rest[rest.Size():] {
		b := rest[:rest.Size()]
		largest = max(largest, len(b))
		if b.MaxTimestamp()-t.Now().UnixMilli() > own.TimestampAfterMaxMs {
			d.eased["message.timestamp.after.max.ms"] = noLimit
		}
		for records.Reset(b); own.Compact && !d.keyless && records.Next(&rec); {
			d.keyless = rec.Key == nil
		}
	}
	// Rounding up spares a new try for each larger record.
	room := max(int64(1)<<bits.Len(uint(largest)), 1<<20)
	if int64(largest) > own.MaxMessageBytes {
		d.eased["max.message.bytes"] = room
	}
	if int64(largest) > own.SegmentBytes {
		d.eased["segment.bytes"] = room
	}
	return d
}

func (d demands) keys() []string {
	keys := slices.Sorted(maps.Keys(d.eased))
	if d.keyless {
		keys = append(keys, policyKey, retentionMsKey, retentionBytesKey)
	}
	return keys
}

// afterRefusal returns an error that leads to another pass if the next one may get the chunk stored.
func (p *partitionCopy) afterRefusal(ctx context.Context, c *chunk, refusal error) error {
	if !errors.Is(refusal, fault.Invalid) && !errors.Is(refusal, fault.TooLarge) {
		return refusal
	}
	t := p.topic
	refusal = fmt.Errorf("a record among the offsets %d-%d is refused: %w", c.from.Next, c.to.Next-1, refusal)
	again := fault.Stale.Errorf("%s", refusal.Error())
	d := t.demandsOf(&c.set)
	if len(d.keys()) == 0 {
		if t.eased.Load() { // the leader may not have heard of the change yet
			return again
		}
		return refusal
	}
	entries, err := t.dest.Config(ctx)
	if err != nil {
		return errors.Join(refusal, err)
	}
	for _, key := range d.keys() {
		if t.isChosenForDest(entries, key) {
			return fault.Invalid.Errorf("%s", refusal.Error()).Remedy("change the %s that is set in the destination or in --dest-config", key)
		}
	}
	t.change(func(s *state) {
		s.Keyless = s.Keyless || d.keyless
		maps.Copy(s.Eased, d.eased)
	})
	t.eased.Store(true)
	for key, value := range d.eased {
		t.warnOnce("eased "+key, fmt.Errorf("the destination gets %s=%d, since it would refuse records that the source holds", key, value))
	}
	if d.keyless {
		t.warnOnce("keyless", errors.New("the destination is not compacted, since Kafka would refuse and drop the source's records that have no key"))
	}
	return again
}

// isChosenForDest reports whether somebody has set a key for the destination, other than by the source's settings.
func (t *topicCopy) isChosenForDest(own []settings.Entry, key string) bool {
	t.mu.Lock()
	carried := t.state.Config[key]
	t.mu.Unlock()
	return slices.ContainsFunc(t.DestSettings.Entries(), func(e settings.Entry) bool { return e.Set && e.Key == key }) ||
		slices.ContainsFunc(own, func(e settings.Entry) bool { return e.Set && e.Key == key && e.Value != carried })
}
