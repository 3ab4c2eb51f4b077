// Package retention holds a log to its cleanup policy: it decides what to delete,
// compacts, and packs. The caller brings the clock, and runs one call at a time on a log.
// Appends and reads go on meanwhile.
package retention

import (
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
	// Keyless counts the records that compaction dropped for having no key.
	Keyless int64
}

// Expire deletes the oldest segments, for as long as the delete policy finds them
// too old or the log too large. If that takes the active one, the log rolls first.
func Expire(log *partition.Log, policy *settings.Topic, now time.Time) (Result, error) {
	if !policy.Delete {
		return Result{}, nil
	}
	segments := log.Segments()
	count := countExpired(segments, policy, now.UnixMilli())
	if count == len(segments) {
		if err := log.Roll(); err != nil {
			return Result{}, err
		}
		// Records may have arrived just before the roll, so judge again.
		segments = log.Segments()
		count = min(countExpired(segments, policy, now.UnixMilli()), len(segments)-1)
	}
	if count == 0 {
		return Result{}, nil
	}
	if err := log.DeleteBefore(segments[count].Base); err != nil {
		return Result{}, err
	}
	return Result{Retired: count, FreedBytes: totalBytes(segments[:count])}, nil
}

// countExpired returns how many of the oldest segments go. One without records has
// no age and frees no room, so it goes only with a later one.
func countExpired(segments []segment.Summary, policy *settings.Topic, now int64) (count int) {
	remaining := totalBytes(segments)
	for i, s := range segments {
		remaining -= s.Bytes
		if !hasRecords(s) {
			continue
		}
		tooLarge := policy.RetentionBytes >= 0 && remaining >= policy.RetentionBytes
		tooOld := policy.RetentionMs >= 0 && now-s.MaxTimestamp > policy.RetentionMs
		if !tooLarge && !tooOld {
			break
		}
		count = i + 1
	}
	return count
}

func hasRecords(s segment.Summary) bool { return s.LineBytes > 0 }

func totalBytes(segments []segment.Summary) (bytes int64) {
	for _, s := range segments {
		bytes += s.Bytes
	}
	return bytes
}
