package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type apiKey = kmsg.ApiVersionsResponseApiKey

// handler answers one kind of request. It may wait, until its context ends with the server.
// A nil response sends nothing.
type handler struct {
	apiKey
	layout field // nil for a request whose body is not read
	serve  func(*conn, context.Context, kmsg.Request) kmsg.Response
}

func handle[R kmsg.Request](minVersion, maxVersion int16, serve func(*conn, context.Context, R) kmsg.Response, layout ...field) handler {
	var request R
	versions := apiKey{ApiKey: request.Key(), MinVersion: minVersion, MaxVersion: maxVersion}
	return handler{versions, structOf(layout...), func(c *conn, ctx context.Context, r kmsg.Request) kmsg.Response {
		return serve(c, ctx, r.(R))
	}}
}

// refused is handle for a request that gets the same answer whatever it holds.
func refused[R kmsg.Request](minVersion, maxVersion int16, serve func(*conn, context.Context, R) kmsg.Response) handler {
	h := handle(minVersion, maxVersion, serve)
	h.layout = nil
	return h
}

// handlers returns all that is offered, by rising key. The versions stop before Produce and Fetch name topics by id.
// Each row ends with the request's layout in those versions, which a test compares with what kmsg encodes.
func handlers() []handler {
	return []handler{
		// Versions 0 to 2 of Produce are refused, but librdkafka does not compress unless they are offered.
		handle(0, 12, (*conn).produce, text.from(3), i16, i32, array(text, array(i32, blob))),
		handle(4, 12, (*conn).fetch,
			i32, i32, i32, i32, i8, i32.from(7), i32.from(7),
			array(text, array(i32, i32.from(9), i64, i32.from(12), i64.from(5), i32)), array(text, list(i32)).from(7), text.from(11)),
		handle(1, 11, (*conn).listOffsets, i32, i8.from(2), array(text, array(i32, i32.from(4), i64)), i32.from(10)),
		handle(0, 12, (*conn).metadata, array(uuid.from(10), text), i8.from(4), i8.in(8, 10), i8.from(8)),
		handle(2, 9, (*conn).offsetCommit, text, i32, text, text.from(7), i64.until(4), array(text, array(i32, i64, i32.from(6), text))),
		handle(1, 9, (*conn).offsetFetch,
			text.until(7), array(text, list(i32)).until(7), array(text, text.from(9), i32.from(9), array(text, list(i32))).from(8), i8.from(7)),
		handle(0, 4, (*conn).findCoordinator, text.until(3), i8.from(1), list(text).from(4)),
		handle(0, 9, (*conn).joinGroup, text, i32, i32.from(1), text, text.from(5), text, array(text, blob), text.from(8)),
		handle(0, 4, (*conn).heartbeat, text, i32, text, text.from(3)),
		handle(0, 5, (*conn).leaveGroup, text, text.until(2), array(text, text, text.from(5)).from(3)),
		handle(0, 5, (*conn).syncGroup, text, i32, text, text.from(3), text.from(5), text.from(5), array(text, blob)),
		handle(0, 5, (*conn).describeGroups, list(text), i8.from(3)),
		handle(0, 5, (*conn).listGroups, list(text).from(4), list(text).from(5)),
		handle(0, 1, (*conn).saslHandshake, text),
		handle(0, 5, (*conn).apiVersions, text.from(3), text.from(3), text.from(5), i32.from(5)),
		handle(2, 7, (*conn).createTopics, array(text, i32, i16, array(i32, list(i32)), array(text, text)), i32, i8),
		handle(1, 6, (*conn).deleteTopics, list(text).until(5), array(text, uuid).from(6), i32),
		handle(0, 2, (*conn).deleteRecords, array(text, array(i32, i64)), i32),
		handle(0, 5, (*conn).initProducerID, text, i32, i64.from(3), i16.from(3)),
		handle(2, 4, (*conn).offsetForLeaderEpoch, i32.from(3), array(text, array(i32, i32, i32))),
		// The later versions of AddPartitionsToTxn are for brokers.
		handle(0, 3, (*conn).addPartitionsToTxn, text, i64, i16, array(text, list(i32))),
		handle(0, 4, (*conn).addOffsetsToTxn, text, i64, i16, text),
		handle(0, 5, (*conn).endTxn, text, i64, i16, i8),
		handle(1, 1, (*conn).writeTxnMarkers, array(i64, i16, i8, array(text, list(i32)), i32)),
		handle(0, 5, (*conn).txnOffsetCommit,
			text, text, i64, i16, i32.from(3), text.from(3), text.from(3), array(text, array(i32, i64, i32.from(2), text))),
		handle(1, 3, (*conn).describeACLs, i8, text, i8, text, text, i8, i8),
		handle(1, 3, (*conn).createACLs, array(i8, text, i8, text, text, i8, i8)),
		handle(1, 3, (*conn).deleteACLs, array(i8, text, i8, text, text, i8, i8)),
		handle(1, 4, (*conn).describeConfigs, array(i8, text, list(text)), i8, i8.from(3)),
		handle(0, 2, (*conn).alterConfigs, array(i8, text, array(text, text)), i8),
		handle(1, 4, (*conn).describeLogDirs, array(text, list(i32))),
		handle(0, 2, (*conn).saslAuthenticate, blob),
		handle(0, 3, (*conn).createPartitions, array(text, i32, array(list(i32))), i32, i8),
		handle(0, 2, (*conn).deleteGroups, list(text)),
		handle(0, 2, (*conn).electLeaders, i8.from(1), array(text, list(i32)), i32),
		handle(0, 1, (*conn).incrementalAlterConfigs, array(i8, text, array(text, i8, text)), i8),
		handle(0, 1, (*conn).reassign, i32, i8.from(1), array(text, array(i32, list(i32)))),
		handle(0, 0, (*conn).listReassignments, i32, array(text, list(i32))),
		handle(0, 0, (*conn).offsetDelete, text, array(text, array(i32))),
		handle(0, 1, (*conn).describeQuotas, array(text, i8, text), i8),
		handle(0, 1, (*conn).alterQuotas, array(array(text, text), array(text, i64, i8)), i8),
		handle(0, 0, (*conn).describeUsers, array(text)),
		handle(0, 0, (*conn).alterUsers, array(text, i8), array(text, i8, i32, blob, blob)),
		handle(0, 2, (*conn).describeQuorum, array(text, array(i32))),
		handle(0, 2, (*conn).updateFeatures, i32, array(text, i16, i8), i8.from(1)),
		handle(0, 2, (*conn).describeCluster, i8, i8.from(1), i8.from(2)),
		handle(0, 0, (*conn).describeProducers, array(text, list(i32))),
		handle(0, 0, (*conn).describeTransactions, list(text)),
		handle(0, 2, (*conn).listTransactions, list(text), list(i64), i64.from(1), text.from(2)),
		handle(0, 1, (*conn).consumerGroupHeartbeat,
			text, text, i32, text, text, i32, list(text), text.from(1), text, array(uuid, list(i32))),
		handle(0, 1, (*conn).consumerGroupDescribe, list(text), i8),
		refused(1, 1, (*conn).shareGroupHeartbeat),
		refused(0, 0, (*conn).streamsGroupHeartbeat),
	}
}

func (c *conn) apiVersions(context.Context, *kmsg.ApiVersionsRequest) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, h := range c.server.handlers {
		response.ApiKeys = append(response.ApiKeys, h.apiKey)
	}
	for _, f := range features {
		response.SupportedFeatures = append(response.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MinVersion: f.MinVersionLevel, MaxVersion: f.MaxVersionLevel})
	}
	response.FinalizedFeatures, response.FinalizedFeaturesEpoch = features, 1
	return response
}

// apiVersionsTooNew is in version 0, which every client reads, and says which versions to ask in.
func apiVersionsTooNew(h handler) kmsg.Response {
	return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: []apiKey{h.apiKey}}
}
