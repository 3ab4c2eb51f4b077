package archive

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"topicfs/internal/base/fault"
)

// Every object but a pack and a segment starts with a frame: frameMagic, the size and the CRC of what follows, and JSON in zstd.
const (
	frameMagic     = "TFSA"
	frameHeadBytes = len(frameMagic) + 4 + 4
	// maxFrameBytes is about five million segments' worth of JSON.
	maxFrameBytes = 1 << 31
	// firstReadBytes holds the frame of most points, which then takes one request and few of the records after it.
	firstReadBytes = 32 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Neither can fail with these options.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxFrameBytes))
		return decoder
	})
)

// framed is what a frame may hold.
type framed interface{ Point | Catalog | blockList }

func encodeFrame[T framed](content *T) ([]byte, error) {
	text, err := json.Marshal(content)
	if err == nil && int64(len(text)) > maxFrameBytes {
		err = fault.OverLimit.Errorf("the archive's list of segments takes over %d GiB", maxFrameBytes>>30).Remedy("raise segment.bytes")
	}
	if err != nil {
		return nil, err
	}
	frame := compressor().EncodeAll(text, append(make([]byte, 0, len(text)/4), frameMagic+"sizecrc "...))
	binary.BigEndian.PutUint32(frame[len(frameMagic):], uint32(len(frame)-frameHeadBytes))
	binary.BigEndian.PutUint32(frame[len(frameMagic)+4:], crc32.Checksum(frame[frameHeadBytes:], castagnoli))
	return frame, nil
}

// frameSize returns 0 unless the bytes start like a frame.
func frameSize(start []byte) int64 {
	if len(start) < frameHeadBytes || !bytes.HasPrefix(start, []byte(frameMagic)) {
		return 0
	}
	return int64(frameHeadBytes) + int64(binary.BigEndian.Uint32(start[len(frameMagic):]))
}

func isSound(frame []byte) bool {
	return len(frame) > 0 && frameSize(frame) == int64(len(frame)) &&
		binary.BigEndian.Uint32(frame[len(frameMagic)+4:]) == crc32.Checksum(frame[frameHeadBytes:], castagnoli)
}

var errChecksum = errors.New("it is cut short or fails its checksum")

func decodeFrame[T framed](frame []byte) (*T, error) {
	if !isSound(frame) {
		return nil, errChecksum
	}
	text, err := decompressor().DecodeAll(frame[frameHeadBytes:], nil)
	if err != nil {
		return nil, err
	}
	content := new(T)
	return content, json.Unmarshal(text, content)
}

// readTries is how often bytes are fetched before their damage is taken to be the store's, and not the network's.
const readTries = 3

// getFrame returns the sound frame with which an object starts.
func (a *Archive) getFrame(ctx context.Context, key string) (frame []byte, err error) {
	first := int64(maxFrameBytes)
	if strings.HasPrefix(key, pointsFolder) {
		first = firstReadBytes
	}
	for range readTries {
		frame, err = a.get(ctx, key, 0, first)
		size := frameSize(frame)
		if err == nil && size > first && int64(len(frame)) == first {
			var rest []byte
			rest, err = a.get(ctx, key, first, size-first)
			frame = append(frame, rest...)
		}
		if frame = frame[:min(size, int64(len(frame)))]; err == nil && isSound(frame) {
			return frame, nil
		} else if err != nil && !errors.Is(err, errCutOff) {
			return nil, err
		}
	}
	if err == nil {
		err = a.errDamaged(key, errChecksum)
	}
	return nil, err
}

// fetch returns the content of an object's frame, and the frame's size.
func fetch[T framed](ctx context.Context, a *Archive, key string) (*T, int64, error) {
	frame, err := a.getFrame(ctx, key)
	if err != nil {
		return nil, 0, err
	}
	content, err := decodeFrame[T](frame)
	if err != nil {
		return nil, 0, a.errDamaged(key, err)
	}
	return content, int64(len(frame)), nil
}

// errCutOff marks an answer that broke off, which the client does not ask for again by itself.
var errCutOff = errors.New("the store's answer broke off")

func (a *Archive) get(ctx context.Context, key string, position, size int64) ([]byte, error) {
	body, err := a.store.Get(ctx, key, position, size)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	content, err := io.ReadAll(io.LimitReader(body, size))
	if err != nil {
		return nil, a.errCutOff(key, err)
	}
	return content, nil
}

// joined is two stretches of memory as one.
type joined struct{ head, tail []byte }

func (j joined) ReadAt(p []byte, position int64) (int, error) {
	n := copy(p, j.head[min(position, int64(len(j.head))):])
	return n + copy(p[n:], j.tail[max(position-int64(len(j.head)), 0):]), nil
}

func bodyOf(head, tail []byte) *io.SectionReader {
	return io.NewSectionReader(joined{head, tail}, 0, int64(len(head)+len(tail)))
}
