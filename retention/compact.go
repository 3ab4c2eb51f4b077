package retention

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

// extent is the part of a log that compaction may touch.
type extent struct {
	// segments are closed, lie below the stable offset, and hold all of the offsets below dirtyTo.
	segments []segment.Summary
	active   segment.Summary
	start    int64
	// No compaction has seen the offsets from dirtyFrom on. Those from dirtyTo on are too young.
	dirtyFrom, dirtyTo int64
}

func extentOf(log *partition.Log, policy *settings.Topic, now int64) extent {
	start, _ := log.Bounds()
	all := datedSegments(log)
	e := extent{active: all[len(all)-1], start: start, dirtyFrom: max(log.CleanedTo(), start)}
	e.dirtyTo = e.dirtyFrom
	for _, s := range cleanable(log, all[:len(all)-1]) {
		young := s.Next > e.dirtyFrom && policy.MinCompactionLagMs > 0 && now-s.MaxTimestamp < policy.MinCompactionLagMs
		if !young || s.Base < e.dirtyFrom {
			e.segments = append(e.segments, s)
		}
		if young {
			break
		}
		e.dirtyTo = max(e.dirtyTo, s.Next)
	}
	return e
}

func isOverdue(s segment.Summary, policy *settings.Topic, now int64) bool {
	return hasRecords(s) && now-s.FirstTimestamp > policy.MaxCompactionLagMs
}

func isPast(horizon, now int64) bool { return horizon != 0 && now >= horizon }

// Dirtiness returns the share of the cleanable bytes that no compaction has seen, and
// whether the log is due: by that share, by max.compaction.lag.ms, or because
// tombstones have passed their horizon. It reads no records.
func Dirtiness(log *partition.Log, policy *settings.Topic, now time.Time) (ratio float64, due bool) {
	if !policy.Compact {
		return 0, false
	}
	ms := now.UnixMilli()
	e := extentOf(log, policy, ms)
	var dirtyBytes int64
	for _, s := range e.segments {
		dirty := s.Next > e.dirtyFrom && s.Next <= e.dirtyTo
		if dirty {
			dirtyBytes += s.Bytes
		}
		due = due || dirty && isOverdue(s, policy, ms) || isPast(s.Horizon, ms)
	}
	if dirtyBytes > 0 {
		ratio = float64(dirtyBytes) / float64(totalBytes(e.segments))
	}
	return ratio, due || ratio > policy.MinCleanableDirtyRatio || isOverdue(e.active, policy, ms)
}

// Compact leaves only the latest record of each key in the closed segments that
// min.compaction.lag.ms allows, whatever their dirty ratio. Unlike Kafka's cleaner, it keeps records
// that have no key. It drops aborted records and markers, and makes committed records ordinary ones.
// Its map of keys takes at most mapBytes; if they do not fit, it makes more passes.
//
// It works from the oldest segment on and commits as it goes. So wherever an error,
// damage or the context stops it, no tombstone is gone while a value under it stays.
//
// A partition's keys may also lie in others, as after its topic has grown. A tombstone stays for as long as it hides
// a value in one of those. Compact calls others, which may be nil, only when tombstones are due to go, and keeps all if that fails.
func Compact(
	ctx context.Context, log *partition.Log, others func(context.Context) ([]*partition.Log, error),
	policy *settings.Topic, now time.Time, mapBytes int64,
) (Result, error) {
	var result Result
	if !policy.Compact {
		return result, nil
	}
	ms := now.UnixMilli()
	// On a quiet topic no append comes to close the segment.
	if isOverdue(extentOf(log, policy, ms).active, policy, ms) {
		if err := log.Roll(); err != nil {
			return result, err
		}
	}
	e := extentOf(log, policy, ms)
	for goal := e.dirtyTo; ; e = extentOf(log, policy, ms) {
		p := &pass{log: log, policy: policy, now: ms, start: e.start, from: e.dirtyFrom, result: &result, seed: rand.Uint64()}
		p.needed = neededTombstones(ctx, log, e.segments, others, ms)
		err := p.mapKeys(ctx, e.segments, min(goal, e.dirtyTo), mapBytes)
		if err == nil {
			err = p.clean(ctx, slices.DeleteFunc(e.segments, func(s segment.Summary) bool { return s.Base >= p.to }))
		}
		if err = errors.Join(err, p.keys.close()); err != nil || p.to >= min(goal, e.dirtyTo) {
			return result, err
		}
	}
}
