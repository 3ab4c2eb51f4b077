package listener

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/bufpool"
	"topicfs/internal/base/metrics"
)

func TestEveryOfferedVersionIsAnswered(t *testing.T) {
	w := newFixture(t).dial()
	offered := ask[*kmsg.ApiVersionsResponse](w, &kmsg.ApiVersionsRequest{}).ApiKeys
	require.Greater(t, len(offered), 15)
	require.True(t, slices.IsSortedFunc(offered, func(a, b kmsg.ApiVersionsResponseApiKey) int { return int(a.ApiKey - b.ApiKey) }))
	for _, key := range offered {
		for version := key.MinVersion; version <= key.MaxVersion; version++ {
			request := kmsg.RequestForKey(key.ApiKey)
			require.LessOrEqual(t, version, request.MaxVersion())
			if request.SetVersion(version); key.ApiKey == kmsg.Produce.Int16() {
				request.(*kmsg.ProduceRequest).Acks = 1
			}
			ask[kmsg.Response](w, request)
		}
	}
}

func TestATooNewApiVersionsLearnsTheRange(t *testing.T) {
	w := newFixture(t).dial()
	w.send(&kmsg.ApiVersionsRequest{Version: 99})
	response := receive[*kmsg.ApiVersionsResponse](w, &kmsg.ApiVersionsRequest{Version: 0})
	assert.Equal(t, kerr.UnsupportedVersion.Code, response.ErrorCode)
	assert.Zero(t, ask[*kmsg.ApiVersionsResponse](w, &kmsg.ApiVersionsRequest{Version: response.ApiKeys[0].MaxVersion}).ErrorCode)
}

func resized(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-sizeBytes))
	return frame
}

func TestABadRequestClosesOnlyItsConnection(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	bystander, whole := f.dial(), encode(produceRequest("t", newBatch(nil, "a")))
	crowded := produceRequest("t", nil)
	crowded.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, maxEntries)
	// kmsg encodes no string over maxTextBytes, so this adds the last byte and raises the length by hand.
	longName := encode(&kmsg.HeartbeatRequest{Version: 4, Group: strings.Repeat("g", maxTextBytes)})
	longName = bytes.Replace(longName, []byte("\x80\x80\x02g"), []byte("\x81\x80\x02gg"), 1)
	for cause, bytes := range map[string][]byte{
		"size, 1195725856 bytes":            []byte("GET / HTTP/1.1\r\n\r\n"),
		"size, 4294967295 bytes":            {0xff, 0xff, 0xff, 0xff, 0, 0},
		"size, 3 bytes":                     {0, 0, 0, 3, 0, 0, 0},
		"size, 104857601 bytes":             append(binary.BigEndian.AppendUint32(nil, maxProduceBytes+1), 0, 0),
		"size, 4194305 bytes":               append(binary.BigEndian.AppendUint32(nil, maxRequestBytes+1), 0, 3),
		"speaks TLS":                        {0x16, 3, 1, 2, 0, 1},
		"Produce request of version 11 is":  resized(whole[: len(whole)-9 : len(whole)-9]),
		"names more than 250000":            encode(crowded),
		"Heartbeat request of version 4 is": resized(longName),
		"ShareFetch (key 78)":               encode(&kmsg.ShareFetchRequest{}),
		"Fetch (key 1) is not offered":      encode(&kmsg.FetchRequest{Version: 13}),
	} {
		w := f.dial()
		_, err := w.Write(bytes)
		require.NoError(t, err)
		w.requireClosed()
		f.awaitLog(cause)
		assert.Zero(t, bystander.produce("t", newBatch(nil, "a")).ErrorCode, cause)
	}
	assert.EqualValues(t, 11, bystander.fetch(fetchRequest("t", 1, 0))[0].HighWatermark)
}

func TestConnectionsAreLimited(t *testing.T) {
	f := newFixture(t)
	require.True(t, f.server.connections.TryAcquire(int64(f.server.maxConnections-1)))
	last := f.dial()
	ask[kmsg.Response](last, &kmsg.ApiVersionsRequest{})
	f.dial().requireClosed()
	f.awaitLog("turned away")
	last.Close()
	require.NoError(t, f.server.connections.Acquire(f.ctx(), 1), "the place is given back")
	f.server.connections.Release(1)
	ask[kmsg.Response](f.dial(), &kmsg.ApiVersionsRequest{})
}

func TestAnswersKeepTheirOrderBehindAWait(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	w, waiting, next := f.dial(), fetchRequest("t", 1, 0), &kmsg.MetadataRequest{Version: 12}
	waiting.MaxWaitMillis = 1e6
	w.send(waiting)
	w.send(next)
	f.dial().produce("t", newBatch(nil, "a"))
	assert.NotEmpty(t, receive[*kmsg.FetchResponse](w, waiting).Topics[0].Partitions[0].RecordBatches)
	assert.Len(t, receive[*kmsg.MetadataResponse](w, next).Topics, 1)
}

func TestRepeatedRefusalsAreLoggedOnce(t *testing.T) {
	f := newFixture(t)
	w := f.dial()
	for range 50 {
		response := ask[*kmsg.InitProducerIDResponse](w, &kmsg.InitProducerIDRequest{TransactionalID: new("x")})
		require.Equal(t, kerr.InvalidTransactionTimeout.Code, response.ErrorCode)
	}
	// A slow run may cross the end of a period.
	assert.Contains(t, []int{1, 2}, strings.Count(f.logged(), "timeout is out of range"))
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"9092": "127.0.0.1:9092", ":9092": "127.0.0.1:9092", "[::1]:0": "[::1]:0", "kafka:9092": "kafka:9092",
		"": "", "kafka": "", "65536": "", "::1:9092": "", "PLAINTEXT://kafka:9092": "", "a:1,b:2": "",
	} {
		address, err := ParseAddress(text)
		if assert.Equal(t, want == "", err != nil, text) && err == nil {
			assert.Equal(t, want, address.String())
		}
	}
}

// FuzzRequests sends any bytes through the framing and the handlers. Each answer must decode.
func FuzzRequests(f *testing.F) {
	for key, h := range handlersByKey() {
		for _, version := range []int16{h.MinVersion, h.MaxVersion} {
			request := kmsg.RequestForKey(key)
			request.SetVersion(version)
			f.Add(encode(request))
		}
	}
	f.Add(append(encode(produceRequest("t", newBatch(nil, "a", "b"))), encode(fetchRequest("t", 100, 0, 0))...))
	f.Add(encode(&kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: 1}}},
	}}))
	f.Add(encode(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("compact")},
		},
	}}}))
	// The client may not make topics, or the fuzzer would fill the disk with them.
	fixture := newFixture(f)
	fixture.opts.Root.Mode = 0o777
	fixture.createTopic("t", "retention.bytes=1MiB", "segment.bytes=1MiB")
	socket := fixture.dial().Conn.(*net.TCPConn) // only for its deadlines
	ended, end := context.WithCancel(context.Background())
	end() // so that no request waits

	f.Fuzz(func(t *testing.T, input []byte) {
		c := fixture.as(fixture.opts.Root.UID + 1)
		c.socket, c.in = socket, bufio.NewReader(bytes.NewReader(input))
		defer c.charge.release()
		for {
			frame, pooled, err := c.readFrame(ended)
			if err != nil {
				return
			}
			a, err := c.answer(ended, frame)
			bufpool.Put(pooled)
			if err != nil {
				return
			}
			c.charge.release()
			response := a.response
			if fetched, ok := response.(*fetchResponse); ok {
				c.out = appendHeader(c.out[:0], a)
				_, err = c.encodeFetched(fetched)
				require.NoError(t, err)
			} else if response != nil {
				again := kmsg.ResponseForKey(response.Key())
				again.SetVersion(response.GetVersion())
				require.NoError(t, again.ReadFrom(response.AppendTo(nil)))
			}
		}
	})
}

func TestConnectionsAndRequestsAreCounted(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	w, refused := f.dial(), f.dial()
	w.produce("t", newBatch(nil, "a"))
	w.produce("missing", newBatch(nil, "a"))
	refused.send(&kmsg.ShareFetchRequest{})
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var text strings.Builder
		require.NoError(t, f.metrics.Write(&text, metrics.NewScrape()))
		assert.Subset(t, strings.Split(text.String(), "\n"), []string{
			`topicfs_kafka_connections 1`,
			`topicfs_kafka_connections_total 2`,
			`topicfs_kafka_connections_refused_total 1`,
			`topicfs_kafka_requests_total{request="Produce"} 2`,
			`topicfs_kafka_errors_total{error="UNKNOWN_TOPIC_OR_PARTITION"} 1`,
			`topicfs_sync_seconds_count 1`,
		})
	}, patience, 10*pollInterval)
}
