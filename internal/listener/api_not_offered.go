package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

func errNotOffered(key, version int16) error {
	return fault.NotPermitted.Errorf("%s (key %d) is not offered in version %d", kmsg.NameForKey(key), key, version)
}

// The requests below are offered only to be refused, as by a broker that has the feature switched off.
// Otherwise some clients would fail without asking, with the cause in no log of ours, and others would wait for ever.

func errLacks(feature, remedy string) error {
	return withCode(kerr.UnsupportedVersion, fault.NotPermitted.Errorf("topicfs does not offer %s", feature).Remedy("%s", remedy))
}

func (c *conn) shareGroupHeartbeat(context.Context, *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	response := kmsg.NewPtrShareGroupHeartbeatResponse()
	response.ErrorCode, response.ErrorMessage = c.refuse("", errLacks("share groups (KIP-932)", "use a consumer group"))
	return response
}

func (c *conn) streamsGroupHeartbeat(context.Context, *kmsg.StreamsGroupHeartbeatRequest) kmsg.Response {
	response := kmsg.NewPtrStreamsGroupHeartbeatResponse()
	response.ErrorCode, response.ErrorMessage = c.refuse("", errLacks("streams groups (KIP-1071)", "set group.protocol=classic"))
	return response
}

func (c *conn) alterQuotas(ctx context.Context, request *kmsg.AlterClientQuotasRequest) kmsg.Response {
	err := c.authorize(ctx, toAlterBroker, theCluster)
	if err == nil {
		err = errLacks("quotas", "limit the client's own rate")
	}
	code, message := c.refuse("", err)
	response := kmsg.NewPtrAlterClientQuotasResponse()
	for _, asked := range request.Entries {
		answer := kmsg.AlterClientQuotasResponseEntry{ErrorCode: code, ErrorMessage: message}
		for _, entity := range asked.Entity {
			answer.Entity = append(answer.Entity, kmsg.AlterClientQuotasResponseEntryEntity(entity))
		}
		response.Entries = append(response.Entries, answer)
	}
	return response
}
