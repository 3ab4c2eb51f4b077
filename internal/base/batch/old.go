package batch

import (
	"encoding/binary"
	"hash/crc32"
)

// OldMessage is a message in the format v0 or v1, which may wrap compressed others.
// Its records cannot be read, but it can be told from damage and stepped over.
type OldMessage []byte

// OldSize returns the size of the old message that header may start, or 0.
func OldSize(header []byte) int {
	if len(header) <= magicAt || header[magicAt] >= magic {
		return 0
	}
	if size := Batch(header).Size(); size >= smallestOldBytes && size <= MaxBytes {
		return size
	}
	return 0
}

// Valid reports whether the message is whole and passes its CRC.
func (m OldMessage) Valid() bool {
	const oldCRCAt = 12
	return len(m) > 0 && OldSize(m) == len(m) && binary.BigEndian.Uint32(m[oldCRCAt:]) == crc32.ChecksumIEEE(m[magicAt:])
}

// Version is 0 or 1.
func (m OldMessage) Version() int { return int(m[magicAt]) }

// NextOffset is the offset that follows the message. A wrapper carries its last record's.
func (m OldMessage) NextOffset() int64 { return Batch(m).BaseOffset() + 1 }

// OldVersions is the formats that some old messages have.
type OldVersions [magic]bool

func (v OldVersions) String() string {
	switch {
	case v[0] && v[1]:
		return "formats v0 and v1"
	case v[0]:
		return "format v0"
	}
	return "format v1"
}
