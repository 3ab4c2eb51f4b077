package listener

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
)

func TestATransactionKeepsToItsUsersRights(t *testing.T) {
	f := newFixture(t)
	topic, ctx, id := f.createTopic("t"), f.ctx(), "teller"
	owner, other := f.as(4001), f.as(4002)
	initialize := func(c *conn) *kmsg.InitProducerIDResponse {
		request := &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}
		return c.initProducerID(ctx, request).(*kmsg.InitProducerIDResponse)
	}
	producer := initialize(owner)
	require.Zero(t, producer.ErrorCode)

	add := func(c *conn) int16 {
		return c.addPartitionsToTxn(ctx, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: id, ProducerID: producer.ProducerID, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{0}}},
		}).(*kmsg.AddPartitionsToTxnResponse).Topics[0].Partitions[0].ErrorCode
	}
	commitOffset := func(c *conn) int16 {
		return c.txnOffsetCommit(ctx, &kmsg.TxnOffsetCommitRequest{
			Version: txnOffsetCommitV2, TransactionalID: id, ProducerID: producer.ProducerID, Group: "g", Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1)}},
		}).(*kmsg.TxnOffsetCommitResponse).Topics[0].Partitions[0].ErrorCode
	}
	end := func(c *conn) int16 {
		return c.endTxn(ctx, &kmsg.EndTxnRequest{TransactionalID: id, ProducerID: producer.ProducerID, Commit: true}).(*kmsg.EndTxnResponse).ErrorCode
	}
	describe := func(c *conn) int16 {
		request := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}
		return c.describeTransactions(ctx, request).(*kmsg.DescribeTransactionsResponse).TransactionStates[0].ErrorCode
	}
	list := func(c *conn) int {
		return len(c.listTransactions(ctx, kmsg.NewPtrListTransactionsRequest()).(*kmsg.ListTransactionsResponse).TransactionStates)
	}
	writeMarker := func(c *conn, commit bool) int16 {
		return c.writeTxnMarkers(ctx, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: producer.ProducerID, Committed: commit, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0}}},
		}}}).(*kmsg.WriteTxnMarkersResponse).Markers[0].Topics[0].Partitions[0].ErrorCode
	}

	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, add(owner))
	assert.NotZero(t, commitOffset(owner))
	require.NoError(t, topic.SetAccess(ctx, engine.Access{Mode: 0o777}))
	require.NoError(t, topic.Chmod(ctx, "ctl", 0o600))
	require.Zero(t, add(owner))
	require.Zero(t, commitOffset(owner))
	request := produceRequest("t", newBatch(func(b *kmsg.RecordBatch, _ []kmsg.Record) {
		b.Attributes, b.ProducerID, b.ProducerEpoch, b.FirstSequence = 0x10, producer.ProducerID, 0, 0
	}, "a"))
	request.TransactionID = &id
	require.Zero(t, ask[*kmsg.ProduceResponse](f.dial(), request).Topics[0].Partitions[0].ErrorCode)

	for _, code := range []int16{initialize(other).ErrorCode, add(other), commitOffset(other), end(other), describe(other)} {
		assert.Equal(t, kerr.TransactionalIDAuthorizationFailed.Code, code)
	}
	assert.Equal(t, [2]int{1, 0}, [2]int{list(owner), list(other)})
	assert.NotZero(t, writeMarker(other, false))
	require.Zero(t, add(owner), "none of that has ended the transaction")

	require.NoError(t, topic.Chmod(ctx, "ctl", 0o666))
	assert.Equal(t, kerr.ClusterAuthorizationFailed.Code, writeMarker(other, true))
	assert.Zero(t, writeMarker(other, false))
	assert.Equal(t, kerr.InvalidProducerEpoch.Code, end(owner))
}
