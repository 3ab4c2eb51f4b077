package batch

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/klauspost/compress/s2"
)

// Kafka frames snappy as snappy-java does: this header, which ends in two version
// numbers, and then blocks that each follow their length. Some clients write one
// bare block instead.
const (
	snappyMagic  = "\x82SNAPPY\x00"
	snappyHeader = snappyMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
)

func snappySize(src []byte) (size int64, err error) {
	err = eachSnappyBlock(src, func(block []byte) error {
		n, err := s2.DecodedLen(block)
		size += int64(n)
		return err
	})
	return size, err
}

func eachSnappyBlock(src []byte, visit func(block []byte) error) error {
	if len(src) < len(snappyHeader) || !bytes.HasPrefix(src, []byte(snappyMagic)) {
		return visit(src)
	}
	for src = src[len(snappyHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return errors.New("a block is cut short")
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		if err := visit(src[4:end]); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}
