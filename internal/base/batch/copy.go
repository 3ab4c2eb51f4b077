package batch

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
)

// StripProducer frees a batch from the log that it came from, in place. In another log its leader
// epoch and producer mean nothing, and no marker would end its transaction.
func (b Batch) StripProducer() {
	b.putInt32(leaderEpochAt, 0)
	if b.ProducerID() == -1 && !b.Transactional() {
		return
	}
	binary.BigEndian.PutUint16(b[attributesAt:], b.attributes()&^transactionalFlag)
	copy(b[producerIDAt:countAt], bytes.Repeat([]byte{0xff}, countAt-producerIDAt))
	binary.BigEndian.PutUint32(b[crcAt:], b.checksum())
}

// SameContent reports whether two records differ in their offsets at most.
func (r *Record) SameContent(other *Record) bool {
	same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	return r.Timestamp == other.Timestamp && same(r.Key, other.Key) && same(r.Value, other.Value) &&
		bytes.Equal(r.Headers.encoded, other.Headers.encoded)
}

// Fingerprint is a hash of all but the record's offset. Copies store it, so it never changes.
func (r *Record) Fingerprint() uint64 {
	hash := fnv.New64a()
	var numbers []byte
	for _, n := range []int64{r.Timestamp, fieldLength(r.Key), fieldLength(r.Value)} {
		numbers = binary.BigEndian.AppendUint64(numbers, uint64(n))
	}
	for _, part := range [][]byte{numbers, r.Key, r.Value, r.Headers.encoded} {
		hash.Write(part)
	}
	return hash.Sum64()
}
