package state

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// A record's key starts with its type. The first is Kafka's record of a committed offset. A null value deletes.
const (
	offsetKey        = 1
	pendingOffsetKey = 1001
	endOfPendingKey  = 1002
	transactionKey   = 1003
	outcomeKey       = 1004
)

const (
	offsetValueVersion = 3
	noLeaderEpoch      = -1
	// maxChangeBytes keeps a change within one batch.
	maxChangeBytes = 32 << 20
)

// Change is some records that stand or fall together.
type Change struct {
	builder    batch.Builder
	key, value []byte
	now        int64
	decides    bool // whether it commits pending offsets
}

func (c *Change) reset(now int64) {
	c.builder.Reset(batch.Shape{TargetBytes: math.MaxInt}, 0)
	c.now, c.decides = now, false
}

// release lets go of a buffer that only a rare change needs.
func (c *Change) release() {
	if c.builder.Cap() > 1<<20 {
		c.builder = batch.Builder{}
	}
}

func (c *Change) isEmpty() bool { return c.builder.NextOffset() == 0 }

// add drops what comes after the limit, for which finish then refuses the change.
func (c *Change) add(key, value []byte) {
	if c.key = key; c.builder.Len() <= maxChangeBytes {
		c.builder.Add(&batch.Record{Timestamp: c.now, Key: key, Value: value})
	}
}

// finish returns both copies of the change's batch.
func (c *Change) finish() (*batch.Set, error) {
	if c.builder.Len() > maxChangeBytes {
		return nil, fault.TooLarge.Errorf("the offsets take over %d MiB, with their names and metadata", maxChangeBytes>>20).
			Remedy("commit fewer at a time")
	}
	set := c.builder.Finish()
	set.Data, set.Digests = append(set.Data, set.Data...), append(set.Digests, set.Digests...)
	for i, b := range set.All() {
		b.SetProducer(-1, -1, int32(i))
	}
	return set, nil
}

func (c *Change) startKey(kind int16) []byte { return kbin.AppendInt16(c.key[:0], kind) }

func appendOffsetKey(key []byte, commit *source.Commit) []byte {
	return kbin.AppendInt32(kbin.AppendString(kbin.AppendString(key, commit.Group), commit.Topic), int32(commit.Partition))
}

func (c *Change) offsetValue(commit *source.Commit) []byte {
	value := kmsg.OffsetCommitValue{
		Version: offsetValueVersion, Offset: commit.Offset, LeaderEpoch: noLeaderEpoch, Metadata: commit.Metadata, CommitTimestamp: c.now,
	}
	if commit.LeaderEpoch != nil {
		value.LeaderEpoch = *commit.LeaderEpoch
	}
	c.value = value.AppendTo(c.value[:0])
	return c.value
}

// SetOffset stores a commit, and overrules those that transactions hold for its partition. A group exists
// in a topic while it has an offset there, even if that is source.NoCommit.
func (c *Change) SetOffset(commit source.Commit) {
	c.add(appendOffsetKey(c.startKey(offsetKey), &commit), c.offsetValue(&commit))
}

// DeleteOffset deletes a group's offset in a partition, and those that transactions hold for it.
func (c *Change) DeleteOffset(commit source.Commit) {
	c.add(appendOffsetKey(c.startKey(offsetKey), &commit), nil)
}

// AddPending stores a commit that counts only once its producer's transaction commits.
func (c *Change) AddPending(producerID int64, commit source.Commit) {
	c.add(appendOffsetKey(kbin.AppendInt64(c.startKey(pendingOffsetKey), producerID), &commit), c.offsetValue(&commit))
}

// EndPending commits or drops a producer's pending offsets.
func (c *Change) EndPending(producerID int64, commit bool) {
	c.add(kbin.AppendInt64(c.startKey(endOfPendingKey), producerID), kbin.AppendBool(nil, commit))
	c.decides = c.decides || commit
}

// SetTransaction stores what is known of a transactional id.
func (c *Change) SetTransaction(t Transaction) {
	value, _ := json.Marshal(t) // such a struct always encodes
	c.add(append(c.startKey(transactionKey), t.ID...), value)
}

// DeleteTransaction forgets a transactional id.
func (c *Change) DeleteTransaction(id string) { c.add(append(c.startKey(transactionKey), id...), nil) }

func (c *Change) outcomeKey(b Branch) []byte {
	key := kbin.AppendInt32(kbin.AppendString(c.startKey(outcomeKey), b.Topic), int32(b.Number))
	return kbin.AppendInt64(kbin.AppendInt64(key, b.ProducerID), b.First)
}

// SetOutcome stores which marker a partition is to get.
func (c *Change) SetOutcome(b Branch, o Outcome) {
	c.value, _ = binary.Append(c.value[:0], binary.BigEndian, o) // it fails only for a type without a fixed size
	c.add(c.outcomeKey(b), c.value)
}

// DeleteOutcome is for a marker that is durable.
func (c *Change) DeleteOutcome(b Branch) { c.add(c.outcomeKey(b), nil) }

// apply changes the tables by a batch's records.
func (t *Tables) apply(b batch.Batch) error {
	var records batch.Reader
	var rec batch.Record
	for records.Reset(b); records.Next(&rec); {
		if err := t.applyRecord(&kbin.Reader{Src: rec.Key}, rec.Value); err != nil {
			return fault.Damaged.Errorf("the record at offset %d of %s cannot be decoded: %w", rec.Offset, FolderName, err)
		}
	}
	return records.Err()
}

func (t *Tables) applyRecord(key *kbin.Reader, value []byte) (err error) {
	switch kind := key.Int16(); kind {
	case offsetKey:
		var commit source.Commit
		if commit, err = decodeCommit(key, value); err == nil && value == nil {
			t.deleteOffset(commit)
		} else if err == nil {
			t.SetOffset(commit)
		}
	case pendingOffsetKey:
		producerID := key.Int64()
		var commit source.Commit
		if commit, err = decodeCommit(key, value); err == nil {
			t.addPending(producerID, commit)
		}
	case endOfPendingKey:
		t.endPending(key.Int64(), len(value) > 0 && value[0] != 0)
	case transactionKey:
		err = t.applyTransaction(string(key.Span(len(key.Src))), value)
	case outcomeKey:
		err = t.applyOutcome(Branch{Partition{key.String(), int(key.Int32())}, key.Int64(), key.Int64()}, value)
	default:
		err = fault.Damaged.Errorf("its type, %d, is unknown", kind)
	}
	return cmp.Or(err, key.Complete())
}

func decodeCommit(key *kbin.Reader, value []byte) (source.Commit, error) {
	commit := source.Commit{Group: key.String(), Topic: key.String(), Partition: int(key.Int32())}
	if value == nil {
		return commit, key.Complete()
	}
	var stored kmsg.OffsetCommitValue
	err := stored.ReadFrom(value)
	commit.Offset, commit.Metadata = stored.Offset, stored.Metadata
	if stored.LeaderEpoch != noLeaderEpoch {
		commit.LeaderEpoch = new(stored.LeaderEpoch)
	}
	return commit, cmp.Or(err, key.Complete())
}
