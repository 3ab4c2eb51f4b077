package listener

import (
	"encoding/binary"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/budget"
)

func held(pool *budget.Pool) int {
	bytes, _ := pool.Usage()
	return bytes
}

func awaitHeld(t *testing.T, pool *budget.Pool, holds func(bytes int) bool) {
	t.Helper()
	require.Eventually(t, func() bool { return holds(held(pool)) }, patience, pollInterval)
}

func none(bytes int) bool { return bytes == 0 }
func some(bytes int) bool { return bytes > 0 }

func TestStalledHugeFramesHoldUpNoUsualOnes(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	var stalled []wire
	for range 4 {
		w := f.dial()
		_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, maxProduceBytes), 0, 0))
		require.NoError(t, err)
		stalled = append(stalled, w)
	}
	awaitHeld(t, budget.Requests, func(bytes int) bool { return bytes > 2*maxProduceBytes })
	assert.Zero(t, f.dial().produce("t", newBatch(nil, strings.Repeat("x", 1e6))).ErrorCode)
	for _, w := range stalled {
		w.Close()
	}
	awaitHeld(t, budget.Requests, none)
}

func TestStalledFramesGiveWayToThoseThatWait(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for timeouts of seconds")
	}
	f := newFixture(t)
	f.createTopic("t")
	const size = 1 << 20
	slow, request := f.dial(), encode(produceRequest("t", newBatch(nil, strings.Repeat("x", size/2))))
	_, err := slow.Write(request[:100])
	require.NoError(t, err)
	time.Sleep(stallTimeout + stallTimeout/10) // it is in nobody's way
	_, err = slow.Write(request[100:])
	require.NoError(t, err)
	require.Zero(t, receive[*kmsg.ProduceResponse](slow, produceRequest("t", nil)).Topics[0].Partitions[0].ErrorCode)

	for range budget.Requests.Room()/size + 10 {
		_, err := f.dial().Write(append(binary.BigEndian.AppendUint32(nil, size), 0, 0))
		require.NoError(t, err)
	}
	awaitHeld(t, budget.Requests, func(int) bool { return budget.Requests.Room() < 2*size })
	assert.Zero(t, f.dial().produce("t", newBatch(nil, strings.Repeat("x", size-1000))).ErrorCode)
	f.awaitLog("has stalled")
}

func TestARequestOfTooManyEntriesIsRefusedBeforeItIsDecoded(t *testing.T) {
	f := newFixture(t)
	const many = 1 << 20
	nested := kmsg.NewPtrFetchRequest()
	nested.Version, nested.ReplicaState.ID = 12, 2
	for tag := range uint32(many / 2) {
		nested.ReplicaState.UnknownTags.Set(tag, nil)
	}
	for _, request := range []kmsg.Request{
		nested,
		&kmsg.MetadataRequest{Version: 9, Topics: make([]kmsg.MetadataRequestTopic, many)},
		&kmsg.DeleteTopicsRequest{Version: 4, TopicNames: make([]string, many)},
		&kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{{Partitions: make([]int32, many/2)}}},
		&kmsg.JoinGroupRequest{Version: 5, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{
			{Metadata: (&kmsg.ConsumerMemberMetadata{Topics: make([]string, many)}).AppendTo(nil)},
		}},
	} {
		w, frame := f.dial(), encode(request)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := w.Write(frame)
		require.NoError(t, err)
		w.requireClosed()
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2*len(frame)), kmsg.NameForKey(request.Key()))
	}
	awaitHeld(t, budget.Requests, none)
}

func TestErrorsThatRepeatALongNameAreCharged(t *testing.T) {
	f := newFixture(t)
	request := produceRequest("t", nil)
	request.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, 2000)
	// This leaves room for the request and its entries, but not for their messages.
	taken := budget.Requests.Room() - 2*2000*entryBytes
	budget.Requests.Force(taken)
	defer budget.Requests.Give(taken)
	w := f.dial()
	ask[kmsg.Response](w, request)
	request.Topics[0].Topic = strings.Repeat("t", 1000)
	w.send(request)
	w.requireClosed()
	f.awaitLog("a request was turned away")
}

func TestWaitingJoinsHoldUpNoOtherRequest(t *testing.T) {
	f := newFixture(t, "group.initial.rebalance.delay.ms=600000")
	subscription := (&kmsg.ConsumerMemberMetadata{Topics: []string{"t"}, UserData: make([]byte, 100_000)}).AppendTo(nil)
	request := &kmsg.JoinGroupRequest{
		Version: 1, Group: "g", SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 600_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}},
	}
	var members []wire
	for range 10 {
		members = append(members, f.dial())
		members[len(members)-1].send(request)
	}
	awaitHeld(t, budget.Members, func(bytes int) bool { return bytes > len(members)*len(subscription) })
	awaitHeld(t, budget.Requests, none)

	f.restart()
	assert.Equal(t, kerr.NotCoordinator.Code, receive[*kmsg.JoinGroupResponse](members[0], request).ErrorCode, "a wait ends with the server")
	awaitHeld(t, budget.Members, none)
}

func TestAWaitingFetchHoldsUpNoOtherRequest(t *testing.T) {
	f := newFixture(t, "num.partitions=100")
	f.createTopic("t")
	w, request := f.dial(), fetchRequest("t", 1000, make([]int64, 100)...)
	request.MaxWaitMillis = 1e6
	w.send(request)
	awaitHeld(t, budget.Waiting, some)
	assert.Zero(t, held(budget.Requests))
	f.dial().produce("t", newBatch(nil, "a"))
	assert.NotEmpty(t, receive[*kmsg.FetchResponse](w, request).Topics[0].Partitions[0].RecordBatches)
	awaitHeld(t, budget.Waiting, none)

	room := budget.Waiting.Room()
	budget.Waiting.Force(room)
	defer budget.Waiting.Give(room)
	request.Topics[0].Partitions[0].FetchOffset = 1
	assert.Empty(t, w.fetch(request)[0].RecordBatches, "without room to wait, it is answered at once")
}

func TestAnAnswerThatIsNotReadHoldsUpNoOtherRequest(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for timeouts of seconds")
	}
	f := newFixture(t)
	// Its errors make an answer that is larger than a socket's buffers.
	request := produceRequest(strings.Repeat("t", 200), nil)
	request.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, 60_000)
	w := f.dial()
	w.send(request)
	awaitHeld(t, budget.Waiting, some)
	awaitHeld(t, budget.Requests, none)

	room := budget.Waiting.Room()
	budget.Waiting.Force(room)
	defer budget.Waiting.Give(room)
	f.dial().send(request)
	f.awaitLog("there is no room to keep it")
	awaitHeld(t, budget.Requests, none)
	assert.Len(t, receive[*kmsg.ProduceResponse](w, request).Topics[0].Partitions, 60_000)
}
