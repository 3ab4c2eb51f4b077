package engine

import (
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// validate checks a record against the topic's settings, and gives it a timestamp if it needs one.
func (b *pendingBatches) validate(rec *batch.Record) error {
	if err := checkRecord(rec, &b.info); err != nil {
		return err
	}
	s := b.info.Settings
	if rec.Timestamp == batch.NoTimestamp || s.LogAppendTime {
		rec.Timestamp = b.now
		return nil
	}
	age := b.now - rec.Timestamp
	switch {
	case rec.Timestamp < 0:
		return checkTimestamp(rec.Timestamp)
	case age > s.TimestampBeforeMaxMs:
		return fault.Invalid.Errorf("the timestamp %d is %d ms old, more than message.timestamp.before.max.ms (%d)",
			rec.Timestamp, age, s.TimestampBeforeMaxMs).Remedy("raise it in %s/config", b.info.Name)
	case -age > s.TimestampAfterMaxMs:
		return fault.Invalid.Errorf("the timestamp %d is %d ms ahead, more than message.timestamp.after.max.ms (%d)",
			rec.Timestamp, -age, s.TimestampAfterMaxMs).
			Remedy("give timestamps in milliseconds, or raise it in %s/config", b.info.Name)
	case s.Delete && s.RetentionMs >= 0 && age > s.RetentionMs:
		b.expired++
	}
	return nil
}

func checkTimestamp(timestamp int64) error {
	if timestamp < 0 {
		return fault.Invalid.Errorf("the timestamp %d is before 1970", timestamp)
	}
	return nil
}

func checkRecord(rec *batch.Record, info *source.Info) error {
	if limit := info.Settings.MaxMessageBytes; !rec.FitsIn(limit) {
		return fault.TooLarge.Errorf("the record, with its framing, is over max.message.bytes (%d)", limit).
			Remedy("raise max.message.bytes in %s/config", info.Name)
	}
	if info.Settings.Compact && rec.Key == nil {
		return fault.Invalid.Errorf("%s is compacted, so every record needs a key", info.Name).
			Remedy("write to append.kv, append.jsonl or keys/")
	}
	return nil
}

// warnExpired warns at most once a minute, so that replaying old records does not flood the error log.
func (t *Topic) warnExpired(partition int, b *pendingBatches) {
	last := t.expiredWarned.Load()
	if b.now-last < time.Minute.Milliseconds() || !t.expiredWarned.CompareAndSwap(last, b.now) {
		return
	}
	t.warn(partition, fault.Invalid.Errorf(
		"stored %d records whose timestamps are already past retention (retention.ms=%d), so they may be deleted soon",
		b.expired, b.info.Settings.RetentionMs).Remedy("give timestamps in milliseconds, or raise retention.ms"))
}
