// Package retention holds a log to its cleanup policy: it decides what to delete,
// compacts, and packs. The caller brings the clock, and runs one call at a time on a log.
// Appends and reads go on meanwhile.
package retention

import (
	"math"
	"sort"
	"time"

	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

// Result says what a call did, also when it then failed.
type Result struct {
	// Retired counts the segments that left the log, and wait for its Purge.
	Retired int
	// FreedBytes is how much smaller the log's .log files became.
	FreedBytes int64
	// From and To bound the offsets that those segments covered.
	From, To int64
	// ByAge and BySize say which of retention.ms and retention.bytes took them, if either.
	ByAge, BySize bool
}

// add takes in what a later step of the same call did.
func (r *Result) add(later Result) {
	if r.Retired == 0 {
		r.From = later.From
	}
	r.Retired, r.FreedBytes = r.Retired+later.Retired, r.FreedBytes+later.FreedBytes
	r.From, r.To = min(r.From, later.From), max(r.To, later.To)
}

// retiring is the result of replacing a run of segments with so many bytes.
func retiring(segments []segment.Summary, written int64) Result {
	return Result{
		Retired: len(segments), FreedBytes: totalBytes(segments) - written,
		From: segments[0].Base, To: segments[len(segments)-1].Next,
	}
}

// HasExpired reports whether Expire has anything to delete.
func HasExpired(log *partition.Log, policy *settings.Topic, now time.Time) bool {
	if !policy.Delete || policy.RetentionMs < 0 && policy.RetentionBytes < 0 {
		return false
	}
	segments := datedSegments(log)
	return expired(segments, len(cleanable(log, segments)), policy, now.UnixMilli()).Retired > 0
}

// Expire deletes the oldest segments, for as long as the delete policy finds them
// too old or the log too large. If that takes the active one, the log rolls first.
func Expire(log *partition.Log, policy *settings.Topic, now time.Time) (Result, error) {
	if !HasExpired(log, policy, now) {
		return Result{}, nil
	}
	segments := datedSegments(log)
	result := expired(segments, len(cleanable(log, segments)), policy, now.UnixMilli())
	if result.Retired == len(segments) {
		if err := log.Roll(); err != nil {
			return Result{}, err
		}
		// Records may have arrived just before the roll, so judge again.
		segments = datedSegments(log)
		result = expired(segments, len(cleanable(log, segments[:len(segments)-1])), policy, now.UnixMilli())
	}
	if result.Retired == 0 {
		return Result{}, nil
	}
	start, _ := log.Bounds()
	if err := log.DeleteBefore(segments[result.Retired].Base); err != nil {
		return Result{}, err
	}
	result.From = max(result.From, start)
	return result, nil
}

// expired describes the deletion of the oldest segments that the policy lets go, of which there are at most limit.
// A segment without records has no age and frees no room, so it is deleted only along with a later one.
func expired(segments []segment.Summary, limit int, policy *settings.Topic, now int64) (result Result) {
	remaining, count := totalBytes(segments), 0
	var byAge, bySize bool
	for i, s := range segments[:limit] {
		remaining -= s.Bytes
		if !hasRecords(s) {
			continue
		}
		tooLarge := policy.RetentionBytes >= 0 && remaining >= policy.RetentionBytes
		tooOld := policy.RetentionMs >= 0 && now-s.MaxTimestamp > policy.RetentionMs
		if !tooLarge && !tooOld {
			break
		}
		count, byAge, bySize = i+1, byAge || tooOld, bySize || !tooOld
	}
	if count > 0 {
		result = retiring(segments[:count], 0)
		result.ByAge, result.BySize = byAge, bySize
	}
	return result
}

// datedSegments describes the log's segments. As in Kafka, one whose records have no timestamps is
// dated by its file's mtime. If that cannot be read, it counts as too young for any rule.
func datedSegments(log *partition.Log) []segment.Summary {
	segments := log.Segments()
	for i := range segments {
		s := &segments[i]
		if !hasRecords(*s) || s.MaxTimestamp >= 0 {
			continue
		}
		s.MaxTimestamp = math.MaxInt64
		if modified, err := log.SegmentAt(s.Base).Modified(); err == nil {
			s.MaxTimestamp = modified.UnixMilli()
		}
		s.FirstTimestamp = s.MaxTimestamp
	}
	return segments
}

// cleanable returns the first segments, which have no open transaction and are archived. No cleaning touches the others.
func cleanable(log *partition.Log, segments []segment.Summary) []segment.Summary {
	end := log.Cleanable()
	return segments[:sort.Search(len(segments), func(i int) bool { return segments[i].Next > end })]
}

func hasRecords(s segment.Summary) bool { return s.LineBytes > 0 }

func totalBytes(segments []segment.Summary) (bytes int64) {
	for _, s := range segments {
		bytes += s.Bytes
	}
	return bytes
}
