package listener

import (
	"context"
	"maps"
	"slices"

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

// handlersByKey is all that is offered. The versions stop before Produce and Fetch name topics by id.
func handlersByKey() map[int16]handler {
	table := []handler{
		handle(0, 5, (*conn).apiVersions),
		handle(0, 12, (*conn).metadata),
		// Versions 0 to 2 are refused, but without them librdkafka does not compress.
		handle(0, 11, (*conn).produce),
		handle(0, 4, (*conn).initProducerID),
		handle(4, 12, (*conn).fetch),
		handle(1, 7, (*conn).listOffsets),
		handle(2, 4, (*conn).offsetForLeaderEpoch),

		handle(2, 7, (*conn).createTopics),
		handle(1, 6, (*conn).deleteTopics),
		handle(0, 3, (*conn).createPartitions),
		handle(0, 2, (*conn).deleteRecords),
		handle(1, 4, (*conn).describeConfigs),
		handle(0, 2, (*conn).alterConfigs),
		handle(0, 1, (*conn).incrementalAlterConfigs),
		handle(0, 1, (*conn).describeCluster),
		handle(1, 4, (*conn).describeLogDirs),

		handle(1, 3, (*conn).describeACLs),
		handle(1, 3, (*conn).createACLs),
		handle(1, 3, (*conn).deleteACLs),
		handle(0, 1, (*conn).consumerGroupHeartbeat),
	}
	byKey := map[int16]handler{}
	for _, h := range append(table, groupHandlers()...) {
		byKey[h.key] = h
	}
	return byKey
}

func (h handler) versions() kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: h.key, MinVersion: h.minVersion, MaxVersion: h.maxVersion}
}

func (c *conn) apiVersions(context.Context, *kmsg.ApiVersionsRequest) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(c.server.handlers)) {
		response.ApiKeys = append(response.ApiKeys, c.server.handlers[key].versions())
	}
	return response
}

// apiVersionsTooNew is in version 0, which every client reads, and says which versions to ask in.
func apiVersionsTooNew(h handler) kmsg.Response {
	return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: []kmsg.ApiVersionsResponseApiKey{h.versions()}}
}
