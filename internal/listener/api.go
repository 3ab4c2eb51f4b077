package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// handler answers one kind of request. It may wait, until its context ends with the server.
// A nil response sends nothing.
type handler struct {
	key, minVersion, maxVersion int16
	serve                       func(*conn, context.Context, kmsg.Request) kmsg.Response
}

func handle[R kmsg.Request](minVersion, maxVersion int16, serve func(*conn, context.Context, R) kmsg.Response) handler {
	var request R
	return handler{request.Key(), minVersion, maxVersion, func(c *conn, ctx context.Context, r kmsg.Request) kmsg.Response {
		return serve(c, ctx, r.(R))
	}}
}

// handlers returns all that is offered, by rising key. The versions stop before Produce and Fetch name topics by id.
func handlers() []handler {
	return []handler{
		handle(0, 11, (*conn).produce), // versions 0 to 2 are refused, but librdkafka does not compress unless they are offered
		handle(4, 12, (*conn).fetch),
		handle(1, 7, (*conn).listOffsets),
		handle(0, 12, (*conn).metadata),
		handle(2, 9, (*conn).offsetCommit),
		handle(1, 9, (*conn).offsetFetch),
		handle(0, 4, (*conn).findCoordinator),
		handle(0, 9, (*conn).joinGroup),
		handle(0, 4, (*conn).heartbeat),
		handle(0, 5, (*conn).leaveGroup),
		handle(0, 5, (*conn).syncGroup),
		handle(0, 5, (*conn).describeGroups),
		handle(0, 5, (*conn).listGroups),
		handle(0, 5, (*conn).apiVersions),
		handle(2, 7, (*conn).createTopics),
		handle(1, 6, (*conn).deleteTopics),
		handle(0, 2, (*conn).deleteRecords),
		handle(0, 4, (*conn).initProducerID),
		handle(2, 4, (*conn).offsetForLeaderEpoch),
		handle(1, 3, (*conn).describeACLs),
		handle(1, 3, (*conn).createACLs),
		handle(1, 3, (*conn).deleteACLs),
		handle(1, 4, (*conn).describeConfigs),
		handle(0, 2, (*conn).alterConfigs),
		handle(1, 4, (*conn).describeLogDirs),
		handle(0, 3, (*conn).createPartitions),
		handle(0, 2, (*conn).deleteGroups),
		handle(0, 1, (*conn).incrementalAlterConfigs),
		handle(0, 0, (*conn).offsetDelete),
		handle(0, 1, (*conn).describeCluster),
		handle(0, 1, (*conn).consumerGroupHeartbeat),
	}
}

func handlersByKey() map[int16]handler {
	byKey := map[int16]handler{}
	for _, h := range handlers() {
		byKey[h.key] = h
	}
	return byKey
}

func (h handler) versions() kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: h.key, MinVersion: h.minVersion, MaxVersion: h.maxVersion}
}

func (c *conn) apiVersions(context.Context, *kmsg.ApiVersionsRequest) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, h := range handlers() {
		response.ApiKeys = append(response.ApiKeys, h.versions())
	}
	return response
}

// apiVersionsTooNew is in version 0, which every client reads, and says which versions to ask in.
func apiVersionsTooNew(h handler) kmsg.Response {
	return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: []kmsg.ApiVersionsResponseApiKey{h.versions()}}
}
