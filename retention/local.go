package retention

import (
	"slices"
	"time"

	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

// Evictable returns the oldest segments that local.retention.ms and local.retention.bytes let go from the disk, by the rules of
// Expire. The last may be the active one, which must roll first. A compacted topic has none, since its cleaner would fetch them again.
func Evictable(log *partition.Log, policy *settings.Topic, now time.Time) (segments []*segment.Segment) {
	if policy.Compact || policy.LocalRetentionMs < 0 && policy.LocalRetentionBytes < 0 {
		return nil
	}
	local := slices.DeleteFunc(datedSegments(log), func(s segment.Summary) bool { return log.SegmentAt(s.Base).IsArchived() })
	limits := &settings.Topic{RetentionMs: policy.LocalRetentionMs, RetentionBytes: policy.LocalRetentionBytes}
	count := expired(local, len(cleanable(log, local)), limits, now.UnixMilli()).Retired
	// As in Kafka, only age rolls the active segment. A limit of 0 bytes would otherwise make a segment of every write.
	if count == len(local) && (limits.RetentionMs < 0 || now.UnixMilli()-local[count-1].MaxTimestamp <= limits.RetentionMs) {
		count--
	}
	for _, s := range local[:count] {
		segments = append(segments, log.SegmentAt(s.Base))
	}
	return segments
}
