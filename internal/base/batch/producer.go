package batch

import "encoding/binary"

// ProducerEpoch tells apart the lives of a producer id, or is -1.
func (b Batch) ProducerEpoch() int16 { return int16(binary.BigEndian.Uint16(b[producerEpochAt:])) }

// BaseSequence is the producer's number for the batch's first record, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// SetProducer marks a whole batch as an idempotent producer's, and renews its CRC.
func (b Batch) SetProducer(id int64, epoch int16, sequence int32) {
	b.putInt64(producerIDAt, id)
	binary.BigEndian.PutUint16(b[producerEpochAt:], uint16(epoch))
	b.putInt32(baseSequenceAt, sequence)
	binary.BigEndian.PutUint32(b[crcAt:], b.checksum())
}
