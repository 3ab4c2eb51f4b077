package listener

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"os"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/fault"
)

const (
	sizeBytes = 4
	// minRequestBytes is a header's key, version, correlation id and empty client id.
	minRequestBytes = 10
	noTags          = 0
)

// frame is one request, from its header on. Only a Produce's bytes are used again after
// release, so the other handlers may keep parts of theirs.
type frame struct {
	bytes  []byte
	pooled *[]byte
	budget *semaphore.Weighted
	cost   int64
}

// produceBuffers holds buffers by the logarithm of their size.
var produceBuffers [22]sync.Pool

func (c *conn) readFrame(ctx context.Context) (f frame, err error) {
	if c.in.Buffered() < sizeBytes+2 {
		c.setDeadline(c.socket.SetReadDeadline, idleTimeout)
	}
	head, err := c.in.Peek(sizeBytes + 2)
	if err != nil {
		return f, err
	}
	size, key, err := checkFrame(head)
	if err != nil {
		return f, err
	}
	_, _ = c.in.Discard(sizeBytes) // they are buffered
	if err := c.server.allocate(ctx, &f, size, key); err != nil {
		return f, err
	}
	if c.in.Buffered() < size {
		c.setDeadline(c.socket.SetReadDeadline, frameTimeout)
	}
	if _, err = io.ReadFull(c.in, f.bytes); err != nil {
		f.release()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fault.Timeout.Errorf("a request of %d bytes did not arrive within %s", size, frameTimeout)
	}
	return f, err
}

// checkFrame judges a request by its first bytes, before it is given any memory.
func checkFrame(head []byte) (size int, key kmsg.Key, err error) {
	const tlsHandshake = 0x1603
	declared, key := binary.BigEndian.Uint32(head), kmsg.Key(binary.BigEndian.Uint16(head[sizeBytes:]))
	limit := uint32(maxRequestBytes)
	if key == kmsg.Produce {
		limit = maxProduceBytes
	}
	switch {
	case declared>>16 == tlsHandshake:
		return 0, 0, fault.Invalid.Errorf("the client speaks TLS, and this listener does not").
			Remedy("set its security.protocol to PLAINTEXT, or give topicfs --tls-cert")
	case declared < minRequestBytes || declared > limit:
		return 0, 0, fault.Invalid.Errorf("a request's size, %d bytes, is not between %d and %d", declared, minRequestBytes, limit).
			Remedy("check that it is a Kafka client, and lower its max.request.size")
	}
	return int(declared), key, nil
}

// allocate waits until the server has room for a frame.
func (s *Server) allocate(ctx context.Context, f *frame, size int, key kmsg.Key) error {
	if size > connectionBufferBytes {
		if f.budget, f.cost = s.smallFrames, int64(size); key != kmsg.Produce {
			f.cost *= decodedFactor
		}
		if f.cost > smallFrameBytes {
			f.budget = s.largeFrames
		}
		if err := f.budget.Acquire(ctx, f.cost); err != nil {
			return err
		}
	}
	shift := bits.Len(uint(size - 1))
	if key != kmsg.Produce || shift >= len(produceBuffers) {
		f.bytes = make([]byte, size)
		return nil
	}
	if f.pooled, _ = produceBuffers[shift].Get().(*[]byte); f.pooled == nil {
		f.pooled = new(make([]byte, 1<<shift))
	}
	f.bytes = (*f.pooled)[:size]
	return nil
}

func (f *frame) release() {
	if f.pooled != nil {
		produceBuffers[bits.Len(uint(len(*f.pooled)-1))].Put(f.pooled)
	}
	if f.budget != nil {
		f.budget.Release(f.cost)
	}
}
