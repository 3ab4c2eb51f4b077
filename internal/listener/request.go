package listener

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

// answer is a response, with the number by which its client knows the request.
type answer struct {
	correlationID int32
	response      kmsg.Response // nil if none is sent
}

// answer decodes a frame and runs its handler. An error closes the connection, as it does in Kafka.
func (c *conn) answer(ctx context.Context, frame []byte) (answer, error) {
	r := kbin.Reader{Src: frame}
	key, version, correlationID := r.Int16(), r.Int16(), r.Int32()
	h, offered := c.server.handlers[key]
	if !offered || version < h.minVersion || version > h.maxVersion {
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
	if request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if !r.Ok() {
		return answer{}, errMalformed(request)
	}
	if err := c.decode(ctx, request, r.Src); err != nil {
		return answer{}, err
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
func (c *conn) decode(ctx context.Context, request kmsg.Request, body []byte) error {
	counted := countRequest(request, body)
	if counted.entries > maxEntries {
		return fault.OverLimit.Errorf("a %s request names more than %d topics, partitions or other entries", kmsg.NameForKey(request.Key()), maxEntries).
			Remedy("ask for fewer at a time")
	}
	if !counted.Ok() {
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
