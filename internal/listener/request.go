package listener

import (
	"context"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

// answer decodes a frame and runs its handler. An error closes the connection, as it does in Kafka.
func (c *conn) answer(ctx context.Context, frame []byte) (correlationID int32, response kmsg.Response, err error) {
	r := reader{rest: frame}
	key, version, correlationID := r.int16(), r.int16(), r.int32()
	h, offered := c.server.handlers[key]
	if !offered || version < h.minVersion || version > h.maxVersion {
		if key == kmsg.ApiVersions.Int16() {
			return correlationID, apiVersionsTooNew(h), nil
		}
		return 0, nil, errNotOffered(key, version)
	}
	request := kmsg.RequestForKey(key)
	request.SetVersion(version)
	if clientID := r.Span(r.length(false, 2)); c.clientID != string(clientID) {
		c.clientID = string(clientID)
	}
	if request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if key == kmsg.Produce.Int16() && countProduceEntries(r, version) > maxProduceEntries {
		return 0, nil, fault.OverLimit.Errorf("a Produce request names more than %d topics and partitions", maxProduceEntries)
	}
	if !r.Ok() || request.ReadFrom(r.rest) != nil {
		return 0, nil, fault.Invalid.Errorf("a %s request of version %d is malformed", kmsg.NameForKey(key), version)
	}
	if response = h.serve(c, ctx, request); response != nil {
		response.SetVersion(version)
	}
	return correlationID, response, nil
}

// countProduceEntries says how many structs decoding a Produce would make, as far as the limit. kmsg
// trusts a count if there are bytes for it, so that the largest frame could take gigabytes.
func countProduceEntries(r reader, version int16) (entries int) {
	flexible := version >= 9
	count := func() int {
		n := r.length(flexible, 4)
		if entries += min(n, maxProduceEntries+1); entries > maxProduceEntries {
			r.fail()
		}
		return n
	}
	skipTags := func() {
		if flexible {
			n := int(min(r.Uvarint(), maxProduceEntries+1))
			for entries += n; n > 0 && r.Ok(); n-- {
				r.Uvarint()
				r.Span(int(r.Uvarint()))
			}
		}
	}
	if version >= 3 {
		r.Span(r.length(flexible, 2)) // the transactional id
	}
	r.Span(2 + 4) // acks and the timeout
	for topics := count(); topics > 0 && r.Ok(); topics-- {
		r.Span(r.length(flexible, 2))
		for partitions := count(); partitions > 0 && r.Ok(); partitions-- {
			r.int32()
			r.Span(r.length(flexible, 4))
			skipTags()
		}
		skipTags()
	}
	skipTags()
	return entries
}

// reader decodes what kmsg leaves to us. After a failure it gives zeros. It is a kmsg.TagReader.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) Ok() bool { return !r.failed }
func (r *reader) fail()    { r.rest, r.failed = nil, true }

func (r *reader) Span(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.fail()
		return nil
	}
	span := r.rest[:n]
	r.rest = r.rest[n:]
	return span
}

func (r *reader) Uvarint() uint32 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 || value>>32 != 0 {
		r.fail()
		return 0
	}
	r.Span(n)
	return uint32(value)
}

func (r *reader) int16() int16 {
	if b := r.Span(2); b != nil {
		return int16(binary.BigEndian.Uint16(b))
	}
	return 0
}

func (r *reader) int32() int32 {
	if b := r.Span(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

// length reads the length of a string or an array, and gives 0 for null. Unless it is compact, it takes width bytes.
func (r *reader) length(compact bool, width int) int {
	switch {
	case compact:
		return max(int(r.Uvarint())-1, 0)
	case width == 2:
		return max(int(r.int16()), 0)
	default:
		return max(int(r.int32()), 0)
	}
}
