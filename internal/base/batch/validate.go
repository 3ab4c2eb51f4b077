package batch

import (
	"encoding/binary"
	"errors"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

// Two reasons for which Validate refuses a batch. Both come with fault.Invalid.
var (
	ErrCorrupt   = errors.New("the batch is corrupt")
	ErrTimestamp = errors.New("a timestamp is out of range")
)

// Verdict is what a topic's settings say of a record.
type Verdict uint8

// Only the first two let a record be stored.
const (
	Accepted Verdict = iota
	Expired          // past retention.ms already
	Keyless          // on a compacted topic
	Before1970
	TooOld
	TooFarAhead
)

// Judge applies the rules for a record's key and timestamp, whichever way it comes in.
func Judge(rec *Record, topic *settings.Topic, now int64) Verdict {
	switch age := now - rec.Timestamp; {
	case rec.Key == nil && topic.Compact:
		return Keyless
	case topic.LogAppendTime || rec.Timestamp == NoTimestamp:
	case rec.Timestamp < 0:
		return Before1970
	case age > topic.TimestampBeforeMaxMs:
		return TooOld
	case -age > topic.TimestampAfterMaxMs:
		return TooFarAhead
	case topic.Delete && topic.RetentionMs >= 0 && age > topic.RetentionMs:
		return Expired
	}
	return Accepted
}

// Validate checks that data is one batch which a producer may append to a topic. It returns the batch as it is to be stored,
// and counts its Expired records. It may change data. The records keep their bytes, but follow the topic's compression.type.
func Validate(data []byte, topic *settings.Topic, now int64) (set Set, expired int, err error) {
	b := Batch(data)
	if err := b.checkFraming(topic); err != nil {
		return Set{}, 0, err
	}
	records := GetReader()
	defer PutReader(records)
	records.Reset(b)
	if err := records.Refusal(); err != nil {
		return Set{}, 0, err
	}
	plain := records.records
	found := newRecordCheck(records, b.Codec(), topic, now)
	if err := found.checkAll(); err != nil {
		return Set{}, 0, err
	}

	attributes, digest, maxTimestamp := b.attributes(), found.digest, found.maxTimestamp
	// Retention and lookups by time need a timestamp, so a batch without any gets the log's.
	if topic.LogAppendTime || maxTimestamp == NoTimestamp {
		attributes, maxTimestamp, digest.MinTimestamp = attributes|appendTimeFlag, now, now
	}
	if codec := codecNamed(topic.Compression); topic.Compression != "producer" && codec != b.Codec() {
		if b, err = b.withRecords(plain, codec, topic); err != nil {
			return Set{}, 0, err
		}
		attributes = attributes&^codecMask | uint16(codec)
	}
	// Some clients leave the largest timestamp out of the header.
	if attributes != b.attributes() || maxTimestamp != b.MaxTimestamp() {
		b.setAttributes(attributes)
		b.putInt64(maxTimestampAt, maxTimestamp)
		b.renewCRC()
	}
	return Set{Data: b, Digests: []Digest{digest}}, found.expired, nil
}

// checkFraming checks all that can be checked without decoding the records.
func (b Batch) checkFraming(topic *settings.Topic) error {
	size, err := Frame(b)
	switch {
	case errors.Is(err, ErrOldFormat):
		return fault.Invalid.Errorf("%v", err)
	case len(b) < HeaderBytes || err == nil && size > len(b): // not ErrCorrupt, on which a client sends it again
		return fault.Invalid.Errorf("the %d bytes are not a whole batch", len(b))
	case err != nil:
		return fault.Invalid.Errorf("%w: %v", ErrCorrupt, err)
	case size < len(b):
		return fault.Invalid.Errorf("a request may hold only one batch for a partition")
	case int64(size) > topic.MaxMessageBytes:
		return errBatchTooLarge(size, topic)
	}
	if err := b.Verify(); err != nil {
		return fault.Invalid.Errorf("%w: %v", ErrCorrupt, err)
	}
	switch {
	case b.attributes()&^(codecMask|transactionalFlag) != 0:
		return fault.Invalid.Errorf("the batch has the attributes %#x, but a producer may set only the codec and the flag of a transaction",
			b.attributes())
	case b.Transactional() && b.ProducerID() < 0:
		return fault.Invalid.Errorf("the batch belongs to a transaction, but has no producer's id")
	case b.Count() < 1 || int64(b.Count()) != b.Span():
		return fault.Invalid.Errorf("the batch holds %d records, but covers %d offsets", b.Count(), b.Span())
	case b.ProducerID() >= 0 && (b.ProducerEpoch() < 0 || b.BaseSequence() < 0):
		return fault.Invalid.Errorf("the batch has a producer's id, but no epoch or sequence")
	}
	return checkFramingForJava(b[HeaderBytes:], b.Codec())
}

func errBatchTooLarge(size int, topic *settings.Topic) error {
	return fault.TooLarge.Errorf("a batch of %d bytes is over max.message.bytes (%d)", size, topic.MaxMessageBytes).
		Remedy("raise max.message.bytes in the topic's config")
}

// recordCheck goes through a batch's records, and keeps what it learns of them.
type recordCheck struct {
	records        *Reader
	topic          *settings.Topic
	now            int64
	maxRecordBytes int64

	index        int // of the next record
	digest       Digest
	maxTimestamp int64
	expired      int
	refused      RecordsError
}

func newRecordCheck(records *Reader, codec Codec, topic *settings.Topic, now int64) recordCheck {
	c := recordCheck{records: records, topic: topic, now: now, maxRecordBytes: MaxBytes, digest: EmptyDigest(), maxTimestamp: NoTimestamp}
	if codec != Uncompressed {
		c.maxRecordBytes = topic.MaxDecompressedBytes
	}
	return c
}

func (c *recordCheck) checkAll() error {
	for c.acceptUsual(); c.records.left > 0; c.acceptUsual() {
		if err := c.checkNext(); err != nil {
			return err
		}
	}
	return c.finish()
}

// checkNext decodes one record, and applies every rule to it.
func (c *recordCheck) checkNext() error {
	var rec Record
	r, from := c.records, c.records.at
	if !r.Next(&rec) {
		return fault.Invalid.Errorf("%v", r.Err())
	}
	if delta := rec.Offset - r.baseOffset; delta != int64(c.index) {
		return fault.Invalid.Errorf("the batch's record %d has the offset delta %d", c.index, delta)
	}
	if err := checkRecordForJava(&rec, r.records[from:r.at]); err != nil {
		return fault.Invalid.Errorf("the batch's record %d %v", c.index, err)
	}
	if length, _ := binary.Varint(r.records[from:]); length > c.maxRecordBytes {
		return fault.Invalid.Errorf("the batch's record %d inflates to %d bytes, over max.decompressed.message.bytes (%d)",
			c.index, length, c.maxRecordBytes)
	}
	if verdict := Judge(&rec, c.topic, c.now); verdict == Expired {
		c.expired++
	} else if verdict != Accepted {
		c.refused.add(int32(c.index), refusals[verdict])
	}
	c.digest.Add(&rec)
	c.maxTimestamp = max(c.maxTimestamp, rec.Timestamp)
	c.index++
	return nil
}

// finish judges the batch as a whole, once no record is left.
func (c *recordCheck) finish() error {
	switch extra := c.records.UnreadBytes(); {
	case c.records.Err() != nil:
		return fault.Invalid.Errorf("%v", c.records.Err())
	case extra != 0:
		return fault.Invalid.Errorf("the batch has %d bytes after its last record", extra)
	case c.refused.cause != nil:
		return new(c.refused)
	}
	return nil
}

// refusals are made once and name no record, since one batch may need thousands of them.
var refusals = map[Verdict]error{
	Keyless:    fault.Invalid.Errorf("the topic is compacted, so every record needs a key"),
	Before1970: fault.Invalid.Errorf("%w: it is negative", ErrTimestamp).Remedy("give milliseconds since 1970, or -1 for none"),
	TooOld: fault.Invalid.Errorf("%w: it is older than message.timestamp.before.max.ms allows", ErrTimestamp).
		Remedy("give milliseconds since 1970, not seconds, or raise that setting"),
	TooFarAhead: fault.Invalid.Errorf("%w: it is further ahead than message.timestamp.after.max.ms allows", ErrTimestamp).
		Remedy("give milliseconds since 1970, check the producer's clock, or raise that setting"),
}

// MaxListed is the most refused records that a client is told of.
const MaxListed = 10_000

// RecordsError refuses a well-formed batch for some of its records.
type RecordsError struct {
	// Records is incomplete if it has over MaxListed. A client must then be told of none: it takes those left out for good ones.
	Records []RefusedRecord
	cause   error
}

// RefusedRecord is a record's place in its batch, and what is wrong with it.
type RefusedRecord struct {
	Index int32
	Cause error
}

func (e *RecordsError) add(index int32, cause error) {
	if len(e.Records) <= MaxListed {
		e.Records = append(e.Records, RefusedRecord{index, cause})
	}
	// As in Kafka, a bad timestamp decides the error code of the whole batch.
	if e.cause == nil || errors.Is(cause, ErrTimestamp) && !errors.Is(e.cause, ErrTimestamp) {
		e.cause = cause
	}
}

func (e *RecordsError) Error() string { return e.cause.Error() }
func (e *RecordsError) Unwrap() error { return e.cause }

// withRecords returns a new batch with this one's header, and records compressed anew. Its attributes and CRC are yet to be set.
func (b Batch) withRecords(records []byte, codec Codec, topic *settings.Topic) (Batch, error) {
	if codec != Uncompressed {
		var err error
		if records, err = deflate(nil, records, codec, int(topic.MaxMessageBytes)); err != nil {
			return nil, err
		}
	}
	size := HeaderBytes + len(records)
	if int64(size) > topic.MaxMessageBytes {
		return nil, errBatchTooLarge(size, topic)
	}
	out := append(append(make(Batch, 0, size), b[:HeaderBytes]...), records...)
	out.putInt32(lengthAt, int32(size-leaderEpochAt))
	return out, nil
}
