package listener

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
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

// readFrame returns one request, from its header on. A Produce lies in a buffer that the caller puts back
// into bufpool. No other request does, so that its handler may keep parts of it.
func (c *conn) readFrame(ctx context.Context) (frame []byte, pooled *[]byte, err error) {
	if c.in.Buffered() < sizeBytes+2 {
		c.setDeadline(c.socket.SetReadDeadline, idleTimeout)
	}
	head, err := c.in.Peek(sizeBytes + 2)
	if err != nil {
		return nil, nil, err
	}
	size, key, err := checkFrame(head)
	if err == nil && c.login != nil {
		err = c.checkFrameBeforeLogin(size, key)
	}
	if err != nil {
		return nil, nil, err
	}
	_, _ = c.in.Discard(sizeBytes) // they are buffered
	// A request that holds memory may not wait for more, so a large frame takes room for its first entries along with its bytes.
	if size > budget.Small {
		if err := c.charge.raiseTo(ctx, size+128*entryBytes); err != nil {
			return nil, nil, err
		}
	}
	if key == kmsg.Produce {
		pooled = bufpool.Get(size)
		frame = (*pooled)[:size]
	} else {
		frame = make([]byte, size)
	}
	return frame, pooled, c.receive(ctx, frame)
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
			Remedy("set its security.protocol to the listener's, or give topicfs --tls-cert")
	case declared < minRequestBytes || declared > limit:
		return 0, 0, fault.Invalid.Errorf("a request's size, %d bytes, is not between %d and %d", declared, minRequestBytes, limit).
			Remedy("check that it is a Kafka client, and lower its max.request.size")
	}
	return int(declared), key, nil
}

// answer is a response, with the number by which its client knows the request.
type answer struct {
	correlationID int32
	response      kmsg.Response // nil if none is sent
}

// answer decodes a frame and runs its handler. An error closes the connection, as it does in Kafka.
func (c *conn) answer(ctx context.Context, frame []byte) (answer, error) {
	r := &counter{Reader: kbin.Reader{Src: frame}}
	key, version, correlationID := r.Int16(), r.Int16(), r.Int32()
	i := slices.IndexFunc(c.server.handlers, func(h handler) bool { return h.ApiKey == key })
	if i < 0 {
		return answer{}, errNotOffered(key, version)
	}
	h := c.server.handlers[i]
	if version < h.MinVersion || version > h.MaxVersion {
		if key == kmsg.ApiVersions.Int16() {
			return answer{correlationID, apiVersionsTooNew(h)}, nil
		}
		return answer{}, errNotOffered(key, version)
	}
	request := kmsg.RequestForKey(key)
	request.SetVersion(version)
	if clientID := r.Span(max(int(r.Int16()), 0)); c.clientID != string(clientID) {
		c.clientID = string(clientID)
	}
	r.version, r.flexible = version, request.IsFlexible()
	r.skipTags()
	if body := r.Src; h.layout != nil {
		h.layout(r)
		if err := c.decode(ctx, request, body, r); err != nil {
			return answer{}, err
		}
	}
	began := time.Now()
	response := h.serve(c, ctx, request)
	c.server.metrics.Handled(kmsg.NameForKey(key), time.Since(began))
	if response != nil {
		response.SetVersion(version)
	}
	return answer{correlationID, response}, c.charge.refusal
}

// decode first charges what the request and its answer will take.
func (c *conn) decode(ctx context.Context, request kmsg.Request, body []byte, counted *counter) error {
	if counted.entries > maxEntries {
		return fault.OverLimit.Errorf("a %s request names more than %d topics, partitions or other entries",
			kmsg.NameForKey(request.Key()), maxEntries).Remedy("ask for fewer at a time")
	}
	if !counted.Ok() || counted.longestText > maxTextBytes {
		return errMalformed(request)
	}
	if c.login != nil && counted.entries > maxLoginEntries {
		return errMalformed(request)
	}
	if err := c.charge.raiseTo(ctx, len(body)+counted.entries*entryBytes+counted.textBytes*textCopies); err != nil {
		return err
	}
	if request.ReadFrom(body) != nil {
		return errMalformed(request)
	}
	return nil
}

func errMalformed(request kmsg.Request) error {
	return fault.Invalid.Errorf("a %s request of version %d is malformed", kmsg.NameForKey(request.Key()), request.GetVersion())
}
