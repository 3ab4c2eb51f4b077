package batch

import (
	"bytes"
	"encoding/binary"
	"errors"

	"topicfs/internal/base/fault"
)

// Our decoders take more than those of Kafka's Java client. A batch that only ours can read would
// stop every Java consumer of its partition for good, so Validate refuses it, as Kafka does.

// checkFramingForJava looks at compressed records. It leaves bytes that nobody can read to the decoder.
func checkFramingForJava(compressed []byte, codec Codec) (err error) {
	switch codec { //nolint:exhaustive // the others' decoders agree
	case LZ4:
		err = checkLZ4(compressed)
	case Snappy:
		err = checkSnappy(compressed)
	}
	if err != nil {
		return fault.Invalid.Errorf("Java's client could not read the %s batch: %v", codec, err).
			Remedy("let a Kafka client library compress it")
	}
	return nil
}

// checkLZ4 wants exactly one frame, of independent blocks.
func checkLZ4(frame []byte) error {
	const (
		frameMagic = "\x04\x22\x4d\x18"
		// The bits of the byte that follows the magic number.
		version1, independent, blockChecksums, hasSize, hasChecksum = 0x40, 0x20, 0x10, 0x08, 0x04
		// The bit of a block's size which says that it is not compressed.
		plainBlock = 1 << 31
	)
	if !bytes.HasPrefix(frame, []byte(frameMagic)) || len(frame) == len(frameMagic) {
		return errors.New("it does not start with an LZ4 frame")
	}
	flags := frame[len(frameMagic)]
	if flags&^(blockChecksums|hasSize|hasChecksum) != version1|independent {
		return errors.New("its blocks are linked, or need a dictionary")
	}
	ifSet := func(flag byte, bytes int64) int64 {
		if flags&flag == 0 {
			return 0
		}
		return bytes
	}
	at := int64(len(frameMagic)) + 3 + ifSet(hasSize, 8)
	for at+4 <= int64(len(frame)) {
		size := binary.LittleEndian.Uint32(frame[at:]) &^ plainBlock
		at += 4
		if size != 0 {
			at += int64(size) + ifSet(blockChecksums, 4)
		} else if at+ifSet(hasChecksum, 4) == int64(len(frame)) {
			return nil
		} else {
			break
		}
	}
	return errors.New("it is not exactly one frame")
}

// checkSnappy refuses the one thing that S2 adds to snappy's blocks: a copy from a distance of 0.
func checkSnappy(compressed []byte) error {
	const versionAt = len(snappyMagic)
	if bytes.HasPrefix(compressed, []byte(snappyMagic)) && len(compressed) >= len(snappyHeader) &&
		int32(binary.BigEndian.Uint32(compressed[versionAt:])) < 1 {
		return errors.New("its header has no version")
	}
	return eachSnappyBlock(compressed, func(block []byte) error {
		const literal, shortCopy, copy2, copy4 = 0, 1, 2, 3
		_, at := binary.Uvarint(block) // past the inflated size
		for at > 0 && at+1 < len(block) {
			switch tag := block[at]; tag & 3 {
			case literal:
				length := int(tag >> 2)
				if width := length - 59; width > 0 { // the length follows, in so many bytes
					var wide [8]byte
					copy(wide[:width], block[at+1:])
					length = width + int(min(binary.LittleEndian.Uint64(wide[:]), MaxBytes))
				}
				at += 2 + length
			case shortCopy:
				if tag>>5 == 0 && block[at+1] == 0 {
					return errors.New("it uses S2's extensions")
				}
				at += 2
			case copy2:
				at += 3
			case copy4:
				at += 5
			}
		}
		return nil
	})
}

// checkRecordForJava is given a record that was decoded, and its bytes.
func checkRecordForJava(rec *Record, encoded []byte) (err error) {
	// Java reads at most five bytes of a varint, but for the timestamp's. With a longer
	// one, the seven fields around the key and the value take twelve bytes or more.
	const widest, suspectBytes = 5, 12
	if rec.Headers.count == 0 && len(encoded)-len(rec.Key)-len(rec.Value) < suspectBytes {
		return nil
	}
	at := 0
	number := func() int {
		n, next := varint(encoded, at)
		if next-at > widest {
			err = errors.New("has a varint of over five bytes")
		}
		at = next
		return int(n)
	}
	skipField := func() (null bool) {
		length := number()
		at += max(length, 0)
		return length < 0
	}
	number()                      // the size
	_, at = varint(encoded, at+1) // the attributes and the timestamp
	number()                      // the offset
	skipField()                   // the key
	skipField()                   // the value
	for range number() {
		if skipField() {
			return errors.New("has a header without a name")
		}
		skipField()
	}
	return err
}
