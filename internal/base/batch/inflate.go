package batch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"weak"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/singleflight"

	"topicfs/internal/base/budget"
)

// maxPrivateBytes is the largest buffer that a Reader has to itself, and uses for one batch after another.
const maxPrivateBytes = 4 << 20

var (
	errInflatesTooFar = fmt.Errorf("it would take more than the limit of %d MiB", MaxBytes>>20)
	errNoRoom         = errors.New("the records do not fit in the buffer")
)

// inflate fills the empty dst, or a larger private buffer, with the records that src holds.
// It never waits, and fails with errNoRoom if they need inflateShared.
func inflate(dst, src []byte, codec Codec) ([]byte, error) {
	c := getCoders()
	defer c.release()
	if codec == Gzip || codec == LZ4 {
		return c.inflateStream(dst, src, codec)
	}
	minSize, maxSize, err := c.bounds(src, codec)
	if err != nil {
		return dst, err
	}
	dst = grow(dst, min(maxSize, maxPrivateBytes))
	if cap(dst) < minSize {
		return dst, errNoRoom
	}
	return c.inflateInto(dst, src, codec)
}

// grow returns a private buffer with dst's bytes and room for so many in all, or dst if there is none to be had.
func grow(dst []byte, size int) []byte {
	if size <= cap(dst) {
		return dst
	}
	if size <= budget.Uncharged {
		return append(make([]byte, 0, min(max(size, 2*cap(dst)), budget.Uncharged)), dst...)
	}
	if buffer := budget.Buffers.TryMake(maxPrivateBytes); buffer != nil {
		return append(buffer[:0], dst...)
	}
	return dst
}

func (c *coders) inflateStream(dst, src []byte, codec Codec) ([]byte, error) {
	r, err := c.reader(src, codec)
	for err == nil {
		if len(dst) == cap(dst) && len(dst) < maxPrivateBytes {
			dst = grow(dst, max(len(dst)+1, min(2*len(src), budget.Uncharged)))
		}
		if len(dst) == cap(dst) {
			return dst, errNoRoom
		}
		var n int
		n, err = r.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
		if err == io.EOF { //nolint:errorlint // a Reader's own end is never wrapped
			return dst, nil
		}
	}
	return dst, err
}

// bounds tells how far src inflates, without the memory for it. gzip and LZ4 do not say, so their output is counted.
func (c *coders) bounds(src []byte, codec Codec) (minSize, maxSize int, err error) {
	var low, high int64
	switch codec {
	case Snappy:
		low, err = snappySize(src)
	case Zstd:
		low, high, err = zstdBounds(src)
	default:
		var r io.Reader
		if r, err = c.reader(src, codec); err == nil {
			// Without Discard's own ReadFrom, which takes 8 KiB at a time.
			low, err = io.Copy(struct{ io.Writer }{io.Discard}, io.LimitReader(r, MaxBytes+1))
		}
	}
	if err == nil && low > MaxBytes {
		err = errInflatesTooFar
	}
	return int(low), int(min(max(low, high), MaxBytes)), err
}

// inflateInto fills the empty dst, whose capacity follows from bounds.
func (c *coders) inflateInto(dst, src []byte, codec Codec) ([]byte, error) {
	switch codec {
	case Snappy:
		return xerial.DecodeCapped(dst, src)
	case Zstd:
		return c.inflateZstd(dst, src)
	}
	r, err := c.reader(src, codec)
	if err == nil {
		_, err = io.ReadFull(r, dst[:cap(dst)])
	}
	return dst[:cap(dst)], err
}

// shared is the records of a large batch. They are charged to the budget, never
// change, and serve all who read that batch until the garbage collector frees them.
type shared struct{ records []byte }

var (
	sharedByHash sync.Map // of a weak.Pointer[shared]
	inflations   singleflight.Group
	// inflaters bounds the decoders' own buffers, which for LZ4 take 8 MiB.
	inflaters = make(chan struct{}, 4)
)

// inflateShared may wait for room, and then fail with fault.OverLimit.
func inflateShared(src []byte, codec Codec) (*shared, error) {
	hash := sha256.Sum256(src) // a CRC could be forged, to read another topic's records
	key := codec.String() + string(hash[:])
	found, err, _ := inflations.Do(key, func() (any, error) {
		if known, ok := sharedByHash.Load(key); ok {
			if s := known.(weak.Pointer[shared]).Value(); s != nil {
				return s, nil
			}
		}
		records, err := inflateLarge(src, codec)
		if err != nil {
			return nil, err
		}
		s := &shared{records}
		pointer := weak.Make(s)
		sharedByHash.Store(key, pointer)
		runtime.AddCleanup(s, func(key string) { sharedByHash.CompareAndDelete(key, pointer) }, key)
		return s, nil
	})
	s, _ := found.(*shared)
	return s, err
}

func inflateLarge(src []byte, codec Codec) (records []byte, err error) {
	inTurn := func(work func(*coders)) {
		inflaters <- struct{}{}
		defer func() { <-inflaters }()
		c := getCoders()
		defer c.release()
		work(c)
	}
	var size int
	inTurn(func(c *coders) { _, size, err = c.bounds(src, codec) })
	if err != nil || size == 0 {
		return nil, err
	}
	if records, err = budget.Inflated.Make(context.Background(), size); err != nil {
		return nil, err
	}
	inTurn(func(c *coders) { records, err = c.inflateInto(records[:0], src, codec) })
	if errors.Is(err, errNoRoom) {
		err = errInflatesTooFar
	}
	return records, err
}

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
