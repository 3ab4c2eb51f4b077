// Package batch encodes and decodes Kafka's v2 record batches.
package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"topicfs/internal/base/fault"
)

// Where the fields of a batch's header lie. The CRC covers attributesAt onwards.
const (
	lengthAt        = 8
	leaderEpochAt   = 12
	magicAt         = 16
	crcAt           = 17
	attributesAt    = 21
	lastDeltaAt     = 23
	baseTimestampAt = 27
	maxTimestampAt  = 35
	producerIDAt    = 43
	producerEpochAt = 51
	baseSequenceAt  = 53
	countAt         = 57

	// HeaderBytes is the size of a batch that holds no records.
	HeaderBytes = 61
)

const (
	magic            = 2
	smallestOldBytes = 26 // of a v0 message

	codecMask         = 0x07
	appendTimeFlag    = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	horizonFlag       = 0x40
)

const (
	// MaxBytes bounds a batch, both as stored and once inflated, so that a
	// damaged length or a compression bomb cannot take the machine's memory.
	MaxBytes = 128 << 20
	// NoTimestamp is the timestamp of a record or batch that has none.
	NoTimestamp = -1
)

// ErrOldFormat refuses the messages that Kafka wrote before its version 0.11.
var ErrOldFormat = errors.New("the old formats v0 and v1 cannot be read, only v2")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is one encoded record batch. The accessors need only its header.
type Batch []byte

// Frame returns the size of the batch that starts with header, which may be cut short.
func Frame(header []byte) (int, error) {
	if len(header) <= magicAt {
		return 0, fault.Damaged.Errorf("the file ends inside a batch header")
	}
	size := int(int32(binary.BigEndian.Uint32(header[lengthAt:]))) + leaderEpochAt
	switch version := header[magicAt]; {
	case version < magic && size >= smallestOldBytes:
		return 0, fault.Damaged.Errorf("the batch has message format v%d: %w", version, ErrOldFormat)
	case version != magic:
		return 0, fault.Damaged.Errorf("no batch starts here")
	case size < HeaderBytes || size > MaxBytes:
		return 0, fault.Damaged.Errorf("the batch's size, %d, is not between %d and %d", size, HeaderBytes, MaxBytes)
	case len(header) < HeaderBytes:
		return 0, fault.Damaged.Errorf("the file ends inside a batch header")
	}
	return size, nil
}

// Verify checks a whole batch against its CRC.
func (b Batch) Verify() error {
	if stored, actual := b.CRC(), b.checksum(); stored != actual {
		return fault.Damaged.Errorf("the batch's CRC is %08x but its bytes give %08x", stored, actual)
	}
	return nil
}

func (b Batch) checksum() uint32         { return crc32.Checksum(b[attributesAt:], castagnoli) }
func (b Batch) int64At(at int) int64     { return int64(binary.BigEndian.Uint64(b[at:])) }
func (b Batch) int32At(at int) int32     { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) attributes() uint16       { return binary.BigEndian.Uint16(b[attributesAt:]) }
func (b Batch) has(flag uint16) bool     { return b.attributes()&flag != 0 }
func (b Batch) putInt64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }
func (b Batch) putInt32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b Batch) setAttributes(a uint16)   { binary.BigEndian.PutUint16(b[attributesAt:], a) }
func (b Batch) renewCRC()                { binary.BigEndian.PutUint32(b[crcAt:], b.checksum()) }

// Size is the batch's size in bytes, header included.
func (b Batch) Size() int { return int(b.int32At(lengthAt)) + leaderEpochAt }

// BaseOffset is the first offset that the batch covers. Compaction may have dropped its record.
func (b Batch) BaseOffset() int64 { return b.int64At(0) }

// SetBaseOffset moves the batch. The CRC does not cover the field, so it stays right.
func (b Batch) SetBaseOffset(offset int64) { b.putInt64(0, offset) }

// Span is the number of offsets that the batch covers: its count, plus any gaps.
func (b Batch) Span() int64 { return int64(b.int32At(lastDeltaAt)) + 1 }

// NextOffset is the offset that follows the batch.
func (b Batch) NextOffset() int64 { return b.BaseOffset() + b.Span() }

// Count is the number of records in the batch.
func (b Batch) Count() int { return int(b.int32At(countAt)) }

// CRC is the stored checksum.
func (b Batch) CRC() uint32 { return binary.BigEndian.Uint32(b[crcAt:]) }

// MaxTimestamp is the largest timestamp of the batch's records.
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// Codec says how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// LeaderEpoch is the epoch of the broker that stored the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32At(leaderEpochAt) }

// ProducerID names an idempotent or transactional producer, or is -1.
func (b Batch) ProducerID() int64 { return b.int64At(producerIDAt) }

// ProducerEpoch tells apart the lives of a producer id, or is -1.
func (b Batch) ProducerEpoch() int16 { return int16(binary.BigEndian.Uint16(b[producerEpochAt:])) }

// BaseSequence is the producer's number for the batch's first record, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b.has(transactionalFlag) }

// Control reports whether the batch holds markers rather than users' records.
func (b Batch) Control() bool { return b.has(controlFlag) }

// Stamp is what a batch says of time, apart from its records' own timestamps.
type Stamp struct {
	// AppendTime says that the log set the timestamps, all to the same value.
	AppendTime bool
	// Horizon is when the batch's tombstones may go, or 0 before their first compaction.
	Horizon int64
}

// Stamp returns the batch's stamp.
func (b Batch) Stamp() Stamp {
	stamp := Stamp{AppendTime: b.has(appendTimeFlag)}
	if b.has(horizonFlag) {
		stamp.Horizon = b.int64At(baseTimestampAt)
	}
	return stamp
}

// FindHeader returns the first place in data where a whole header might start, or -1.
func FindHeader(data []byte) int {
	for at := 0; at+HeaderBytes <= len(data); at++ {
		skip := bytes.IndexByte(data[at+magicAt:len(data)-HeaderBytes+magicAt+1], magic)
		if skip < 0 {
			break
		}
		at += skip
		if size := Batch(data[at:]).Size(); size >= HeaderBytes && size <= MaxBytes {
			return at
		}
	}
	return -1
}
