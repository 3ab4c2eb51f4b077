package batch

import (
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
)

// zstdBounds tells from the headers of its frames and blocks how far src may inflate.
func zstdBounds(src []byte) (minSize, maxSize int64, err error) {
	const blockHeaderBytes, maxBlockBytes, checksumBytes = 3, 128 << 10, 4
	const runLength, compressed = 1, 2
	for len(src) > 0 {
		var frame zstd.Header
		if err := frame.Decode(src); err != nil {
			return 0, 0, err
		}
		var plain, packed int64
		at := int64(frame.HeaderSize) + int64(frame.SkippableSize)
		for last := frame.Skippable; !last; {
			if at+blockHeaderBytes > int64(len(src)) {
				return 0, 0, io.ErrUnexpectedEOF
			}
			header := int64(src[at]) | int64(src[at+1])<<8 | int64(src[at+2])<<16
			size := header >> 3
			last = header&1 != 0
			switch header >> 1 & 3 {
			case compressed:
				packed += maxBlockBytes
			case runLength:
				plain, size = plain+size, 1
			default:
				plain += size
			}
			at += blockHeaderBytes + size
		}
		if frame.HasCheckSum {
			at += checksumBytes
		}
		if at > int64(len(src)) {
			return 0, 0, io.ErrUnexpectedEOF
		}
		if frame.HasFCS {
			plain, packed = int64(min(frame.FrameContentSize, MaxBytes+1)), 0
		}
		minSize, maxSize, src = minSize+plain, maxSize+plain+packed, src[at:]
	}
	return minSize, maxSize, nil
}

// inflateZstd fills the empty dst, up to its capacity. Decoding in one step needs no
// window, for which a frame of a few bytes may ask 128 MiB.
func (c *coders) inflateZstd(dst, src []byte) (_ []byte, err error) {
	if c.zstdReader == nil {
		c.zstdReader, err = zstd.NewReader(nil,
			zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxBytes), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return dst, err
		}
	}
	out, err := c.zstdReader.DecodeAll(src, dst)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return dst, errNoRoom
	}
	return out, err
}
