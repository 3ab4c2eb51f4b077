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

// coders holds the libraries' reusable state. zstd's is made on first use; the others take no memory until then.
type coders struct {
	source     bytes.Reader
	gzipReader gzip.Reader
	gzipWriter *gzip.Writer
	lz4Reader  *lz4.Reader
	lz4Writer  *lz4.Writer
	zstdReader *zstd.Decoder
	zstdWriter *zstd.Encoder
}

var coderPool = sync.Pool{New: func() any {
	return &coders{gzipWriter: gzip.NewWriter(nil), lz4Reader: lz4.NewReader(nil), lz4Writer: lz4.NewWriter(nil)}
}}

func getCoders() *coders { return coderPool.Get().(*coders) }

func (c *coders) release() {
	c.source.Reset(nil) // or the pool would keep the batch in memory
	coderPool.Put(c)
}

// deflate fills the empty dst with the compressed form of src. It stops short once
// the result is over a limit, so that it takes little more memory than that.
func deflate(dst, src []byte, codec Codec, limit int) ([]byte, error) {
	const step = 1 << 20
	if codec == Snappy {
		for first := true; first || len(src) > 0 && len(dst) <= limit; first = false {
			n := min(len(src), step)
			// With room to spare, the encoder needs no buffer of its own.
			dst, src = xerial.Encode(slices.Grow(dst, n+1<<10), src[:n]), src[n:]
		}
		return dst, nil
	}
	c := getCoders()
	defer c.release()
	out := bytes.NewBuffer(dst)
	w, err := c.writer(out, codec)
	if err != nil {
		return dst, err
	}
	for piece := range slices.Chunk(src, step) {
		if _, err = w.Write(piece); err != nil || out.Len() > limit {
			break
		}
	}
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func (c *coders) writer(out io.Writer, codec Codec) (w io.WriteCloser, err error) {
	switch codec {
	case Gzip:
		c.gzipWriter.Reset(out)
		return c.gzipWriter, nil
	case LZ4:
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

func (c *coders) reader(src []byte, codec Codec) (io.Reader, error) {
	c.source.Reset(src)
	switch codec {
	case Gzip:
		return &c.gzipReader, c.gzipReader.Reset(&c.source)
	case LZ4:
		c.lz4Reader.Reset(&c.source)
		return c.lz4Reader, nil
	default:
		return nil, errors.New("the codec is unknown")
	}
}
