package listener

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

func errNotOffered(key, version int16) error {
	refusal := fault.NotPermitted.Errorf("%s (key %d) is not offered in version %d", kmsg.NameForKey(key), key, version)
	if key == kmsg.SASLHandshake.Int16() {
		return refusal.Remedy("set the client's security.protocol to PLAINTEXT, or to SSL if topicfs has --tls-cert")
	}
	return refusal
}

// consumerGroupHeartbeat is offered only to be refused, as by a broker that has the protocol switched
// off. Otherwise Java would fail without asking, with the cause in no log of ours, and librdkafka would wait for ever.
func (c *conn) consumerGroupHeartbeat(context.Context, *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	response := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	response.ErrorCode, response.ErrorMessage = c.refuse("", withCode(kerr.UnsupportedVersion,
		fault.NotPermitted.Errorf("topicfs does not offer the consumer protocol of KIP-848").Remedy("set group.protocol=classic")))
	return response
}

const noACLs = "topicfs has no ACLs: a topic's owner and mode decide"

func (c *conn) describeACLs(context.Context, *kmsg.DescribeACLsRequest) kmsg.Response {
	return &kmsg.DescribeACLsResponse{ErrorCode: kerr.SecurityDisabled.Code, ErrorMessage: new(noACLs)}
}

func (c *conn) createACLs(_ context.Context, request *kmsg.CreateACLsRequest) kmsg.Response {
	refused := []kmsg.CreateACLsResponseResult{{ErrorCode: kerr.SecurityDisabled.Code, ErrorMessage: new(noACLs)}}
	return &kmsg.CreateACLsResponse{Results: slices.Repeat(refused, len(request.Creations))}
}

func (c *conn) deleteACLs(_ context.Context, request *kmsg.DeleteACLsRequest) kmsg.Response {
	refused := []kmsg.DeleteACLsResponseResult{{ErrorCode: kerr.SecurityDisabled.Code, ErrorMessage: new(noACLs)}}
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat(refused, len(request.Filters))}
}
