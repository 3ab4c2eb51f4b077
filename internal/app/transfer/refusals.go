package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// A broker checks a record only when it arrives, so a log may hold what its present settings forbid.
// When the destination refuses such a record, the copy eases the setting that is in the way.

// demandsOf returns the settings that some batches need raised, and whether compaction would refuse a record for having no key.
func (t *topicCopy) demandsOf(set *batch.Set) (eased map[string]int64, keyless bool) {
	own, eased := t.dest.Info().Settings, map[string]int64{}
	var records batch.Reader
	var rec batch.Record
	largest := 0
	for _, b := range set.All() {
		largest = max(largest, len(b))
		if b.MaxTimestamp()-t.Now().UnixMilli() > own.TimestampAfterMaxMs {
			eased["message.timestamp.after.max.ms"] = noLimit
		}
		for records.Reset(b); own.Compact && !keyless && records.Next(&rec); {
			keyless = rec.Key == nil
		}
	}
	// Rounding up spares a new try for each larger record.
	room := max(int64(1)<<bits.Len(uint(largest)), 1<<20)
	if int64(largest) > own.MaxMessageBytes {
		eased["max.message.bytes"] = room
	}
	if int64(largest) > own.SegmentBytes {
		eased["segment.bytes"] = room
	}
	return eased, keyless
}

// afterRefusal takes the error of a store. If easing a setting may get the chunk stored, it notes that
// in the state and returns fault.Stale, so that another pass changes the setting and tries again.
func (p *partitionCopy) afterRefusal(ctx context.Context, c *chunk, refusal error) error {
	if !errors.Is(refusal, fault.Invalid) && !errors.Is(refusal, fault.TooLarge) {
		return refusal
	}
	t := p.topic
	refusal = fmt.Errorf("a record among the offsets %d-%d is refused: %w", c.from.Next, c.to.Next-1, refusal)
	again := fault.Stale.Errorf("%s", refusal.Error())
	eased, keyless := t.demandsOf(&c.set)
	if len(eased) == 0 && !keyless {
		if t.eased.Load() { // the leader may not have heard of the change yet
			return again
		}
		return refusal
	}
	entries, err := t.dest.Config(ctx)
	if err != nil {
		return errors.Join(refusal, err)
	}
	isFree := func(key string) bool { return len(t.chosenForDest(entries, key)) == 0 }
	inTheWay := slices.DeleteFunc(slices.Sorted(maps.Keys(eased)), isFree)
	if keyless {
		inTheWay = append(inTheWay, t.inTheWayOfPolicy(entries, true)...)
	}
	if len(inTheWay) > 0 {
		return fault.Invalid.Errorf("%s", refusal.Error()).
			Remedy("change the %s that is set in the destination or in --dest-config", inTheWay[0])
	}
	t.change(func(s *state) {
		s.Keyless = s.Keyless || keyless
		maps.Copy(s.Eased, eased)
	})
	t.eased.Store(true)
	for key, value := range eased {
		t.warnOnce("eased "+key, fmt.Errorf("the destination gets %s=%d, since it would refuse records that the source holds", key, value))
	}
	if keyless {
		t.warnOnce("keyless", errors.New(
			"the destination is not compacted, since Kafka would refuse and drop the source's records that have no key"))
	}
	return again
}

// chosenForDest returns the values that somebody has given a key for the destination, other than by the source's settings.
func (t *topicCopy) chosenForDest(own []settings.Entry, key string) (values []string) {
	t.mu.Lock()
	carried := t.state.Config[key]
	t.mu.Unlock()
	for _, e := range t.DestSettings.Entries() {
		if e.Set && e.Key == key {
			values = append(values, e.Value)
		}
	}
	for _, e := range own {
		if e.Set && e.Key == key && e.Value != carried {
			values = append(values, e.Value)
		}
	}
	return values
}

// inTheWayOfPolicy returns the chosen settings that a new cleanup.policy would overrule. A limit
// of retention is among them only if the policy would put it into force, or out of it.
func (t *topicCopy) inTheWayOfPolicy(own []settings.Entry, deletes bool) (keys []string) {
	if len(t.chosenForDest(own, policyKey)) > 0 {
		keys = append(keys, policyKey)
	}
	isLimit := func(value string) bool { return !strings.HasPrefix(value, "-") }
	for _, key := range []string{retentionMsKey, retentionBytesKey} {
		if deletes != t.dest.Info().Settings.Delete && slices.ContainsFunc(t.chosenForDest(own, key), isLimit) {
			keys = append(keys, key)
		}
	}
	return keys
}
