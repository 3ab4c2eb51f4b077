package produce

import (
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// CheckStart returns the error that a record would get for its size or its missing key,
// so that a writer can refuse one that is not yet complete.
func (t *Topic) CheckStart(key, value []byte) error {
	info := t.Info()
	if info.Deleted {
		return fault.TopicDeleted(info.Name)
	}
	_, err := checkRecord(&batch.Record{Key: key, Value: value, Timestamp: batch.NoTimestamp}, &info, 0)
	return err
}

// checkRecord applies max.message.bytes and batch.Judge to a record that is yet to be encoded.
func checkRecord(rec *batch.Record, info *source.Info, now int64) (expired bool, err error) {
	s := info.Settings
	if !rec.FitsIn(s.MaxMessageBytes) {
		return false, fault.TooLarge.Errorf("the record, with its framing, is over max.message.bytes (%d)", s.MaxMessageBytes).
			Remedy("raise max.message.bytes in %s/config", info.Name)
	}
	switch batch.Judge(rec, s, now) {
	case batch.Accepted:
	case batch.Expired:
		expired = true
	case batch.Keyless:
		err = fault.Invalid.Errorf("%s is compacted, so every record needs a key", info.Name).
			Remedy("write to append.kv, append.jsonl or keys/")
	case batch.Before1970:
		err = ErrBefore1970(rec.Timestamp)
	case batch.TooOld:
		err = fault.Invalid.Errorf("the timestamp %d is %d ms old, more than message.timestamp.before.max.ms (%d)",
			rec.Timestamp, now-rec.Timestamp, s.TimestampBeforeMaxMs).Remedy("raise it in %s/config", info.Name)
	case batch.TooFarAhead:
		err = fault.Invalid.Errorf("the timestamp %d is %d ms ahead, more than message.timestamp.after.max.ms (%d)",
			rec.Timestamp, rec.Timestamp-now, s.TimestampAfterMaxMs).
			Remedy("give timestamps in milliseconds, or raise it in %s/config", info.Name)
	}
	return expired, err
}

// ErrBefore1970 refuses a negative timestamp.
func ErrBefore1970(timestamp int64) error {
	return fault.Invalid.Errorf("the timestamp %d is before 1970", timestamp)
}
