package batch

import (
	"encoding/binary"
	"slices"
)

// These change a finished batch by its header alone, so its records need not be decoded.

// SetProducer marks a whole batch as an idempotent producer's, and renews its CRC.
func (b Batch) SetProducer(id int64, epoch int16, sequence int32) {
	b.putProducer(id, epoch, sequence)
	b.renewCRC()
}

func (b Batch) putProducer(id int64, epoch int16, sequence int32) {
	b.putInt64(producerIDAt, id)
	binary.BigEndian.PutUint16(b[producerEpochAt:], uint16(epoch))
	b.putInt32(baseSequenceAt, sequence)
}

// SignAs rewrites a batch's header, in place, as an idempotent producer sends it. It clears what only
// a broker may set: the offset, the leader epoch, and the flag that says that the log chose the time.
func (b Batch) SignAs(id int64, epoch int16, sequence int32) {
	b.SetBaseOffset(0)
	b.putInt32(leaderEpochAt, noLeaderEpoch)
	b.setAttributes(b.attributes() &^ appendTimeFlag)
	b.SetProducer(id, epoch, sequence)
}

// StripProducer clears a batch's leader epoch, producer and transaction, in place. In another
// log the first two mean nothing, and no marker would end its transaction.
func (b Batch) StripProducer() {
	b.putInt32(leaderEpochAt, 0)
	if b.ProducerID() != -1 || b.Transactional() {
		b.LeaveTransaction()
	}
}

// noLeaderEpoch is what Kafka's clients take for a batch whose epoch is unknown.
const noLeaderEpoch = -1

// HeadWithoutEpoch returns what to send in place of the batch's first bytes, so that it has no leader epoch.
func (b Batch) HeadWithoutEpoch() []byte {
	head := slices.Clone(b[:magicAt])
	head.putInt32(leaderEpochAt, noLeaderEpoch)
	return head
}

// SetLeaderEpoch stamps all the batches. The CRC does not cover the field, so it stays right.
func (s Set) SetLeaderEpoch(epoch int32) {
	for _, b := range s.All() {
		b.putInt32(leaderEpochAt, epoch)
	}
}

// StampUntimed gives the time now to each batch that a Builder has made of records without timestamps.
// Those hold only a distance of 0 from the header's timestamp, so they need not be decoded.
func (s Set) StampUntimed(now int64, appendTime bool) {
	for i, b := range s.All() {
		if b.MaxTimestamp() != NoTimestamp {
			continue
		}
		b.editHeader(func() {
			if appendTime {
				b.setAttributes(b.attributes() | appendTimeFlag)
			}
			b.putInt64(baseTimestampAt, now)
			b.putInt64(maxTimestampAt, now)
		})
		s.Digests[i].MinTimestamp = now
	}
}
