package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a way to compress a batch's records.
type Codec uint8

// The codecs, by their numbers in a batch's attributes.
const (
	Uncompressed Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

func (c Codec) String() string {
	if c > Zstd {
		return fmt.Sprintf("codec-%d", uint8(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

// codecNamed reads compression.type. topicfs is its own producer, and left to
// itself it does not compress.
func codecNamed(name string) Codec {
	for c := Gzip; c <= Zstd; c++ {
		if c.String() == name {
			return c
		}
	}
	return Uncompressed
}

var errInflatesTooFar = fmt.Errorf("it would take more than the limit of %d MiB", MaxBytes>>20)

// coders holds the libraries' reusable state, each part made on first use.
type coders struct {
	source     bytes.Reader
	gzipReader gzip.Reader
	gzipWriter *gzip.Writer
	lz4Reader  *lz4.Reader
	lz4Writer  *lz4.Writer
	zstdReader *zstd.Decoder
	zstdWriter *zstd.Encoder
}

var coderPool = sync.Pool{New: func() any { return new(coders) }}

// deflate fills the empty dst with the compressed form of src.
func deflate(dst, src []byte, codec Codec) ([]byte, error) {
	if codec == Snappy {
		// With room to spare, the encoder needs no buffer of its own.
		return xerial.Encode(slices.Grow(dst, len(src)+1<<10), src), nil
	}
	c := coderPool.Get().(*coders)
	defer coderPool.Put(c)
	out := bytes.NewBuffer(dst)
	w, err := c.writer(out, codec)
	if err != nil {
		return dst, err
	}
	_, err = w.Write(src)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func (c *coders) writer(out io.Writer, codec Codec) (w io.WriteCloser, err error) {
	switch codec {
	case Gzip:
		if c.gzipWriter == nil {
			c.gzipWriter = gzip.NewWriter(nil)
		}
		c.gzipWriter.Reset(out)
		return c.gzipWriter, nil
	case LZ4:
		if c.lz4Writer == nil {
			c.lz4Writer = lz4.NewWriter(nil)
		}
		c.lz4Writer.Reset(out)
		return c.lz4Writer, c.lz4Writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	case Zstd:
		if c.zstdWriter == nil {
			c.zstdWriter, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
				zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
			if err != nil {
				return nil, err
			}
		}
		c.zstdWriter.Reset(out)
		return c.zstdWriter, nil
	default:
		return nil, errors.New("the codec is unknown")
	}
}

func (c *coders) reader(src []byte, codec Codec) (r io.Reader, err error) {
	c.source.Reset(src)
	switch codec {
	case Gzip:
		return &c.gzipReader, c.gzipReader.Reset(&c.source)
	case LZ4:
		if c.lz4Reader == nil {
			c.lz4Reader = lz4.NewReader(nil)
		}
		c.lz4Reader.Reset(&c.source)
		return c.lz4Reader, nil
	case Zstd:
		if c.zstdReader == nil {
			c.zstdReader, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxBytes))
			if err != nil {
				return nil, err
			}
		}
		return c.zstdReader, c.zstdReader.Reset(&c.source)
	default:
		return nil, errors.New("the codec is unknown")
	}
}

// inflate fills the empty dst with the records that src holds. Streams do not
// declare their size, so a large one is counted before any memory is given to it.
func inflate(dst, src []byte, codec Codec) ([]byte, error) {
	const trustedBytes = 4 << 20
	if codec == Snappy {
		return inflateSnappy(dst, src)
	}
	c := coderPool.Get().(*coders)
	defer coderPool.Put(c)
	r, err := c.reader(src, codec)
	if err != nil {
		return dst, err
	}
	out := bytes.NewBuffer(dst)
	if n, err := out.ReadFrom(io.LimitReader(r, trustedBytes)); err != nil || n < trustedBytes {
		return out.Bytes(), err
	}
	rest, err := io.Copy(io.Discard, io.LimitReader(r, MaxBytes))
	if err != nil {
		return dst, err
	}
	size := int(trustedBytes + rest)
	if size > MaxBytes {
		return dst, errInflatesTooFar
	}
	if r, err = c.reader(src, codec); err != nil {
		return dst, err
	}
	dst = slices.Grow(dst, size)[:size]
	_, err = io.ReadFull(r, dst)
	return dst, err
}
