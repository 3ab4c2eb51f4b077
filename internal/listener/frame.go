package listener

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/budget"
	"topicfs/internal/base/bufpool"
	"topicfs/internal/base/fault"
)

const (
	sizeBytes = 4
	// minRequestBytes is a header's key, version, correlation id and empty client id.
	minRequestBytes = 10
	noTags          = 0
)

// frame is one request, from its header on. Only a Produce's bytes are pooled,
// so the other handlers may keep parts of theirs.
type frame struct {
	bytes  []byte
	pooled *[]byte
}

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
	// A large frame also takes room for its first entries now, when it may still wait for that.
	if size > budget.Small {
		if err := c.charge.raiseTo(ctx, size+128*entryBytes); err != nil {
			return f, err
		}
	}
	f = newFrame(size, key)
	if err = c.receive(ctx, f.bytes); err != nil {
		bufpool.Put(f.pooled)
	}
	return f, err
}

// receive gives up early on a client that has stalled, if others wait for the memory that its frame holds.
func (c *conn) receive(ctx context.Context, frame []byte) error {
	for rest, waited := frame, stallTimeout; ; waited += stallTimeout {
		if c.in.Buffered() < len(rest) {
			c.setDeadline(c.socket.SetReadDeadline, stallTimeout)
		}
		n, err := io.ReadFull(c.in, rest)
		if !errors.Is(err, os.ErrDeadlineExceeded) || ctx.Err() != nil {
			return err
		}
		if waited >= frameTimeout {
			return fault.Timeout.Errorf("a request of %d bytes did not arrive within %s", len(frame), frameTimeout)
		}
		if _, waiting := budget.Requests.Usage(); waiting > 0 && n < stallBytes && c.charge.pool != nil {
			return fault.Timeout.Errorf("a request of %d bytes has stalled, while others wait for its memory", len(frame))
		}
		rest = rest[n:]
	}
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

func newFrame(size int, key kmsg.Key) frame {
	if key != kmsg.Produce {
		return frame{bytes: make([]byte, size)}
	}
	pooled := bufpool.Get(size)
	return frame{bytes: (*pooled)[:size], pooled: pooled}
}
