package listener

import (
	"cmp"
	"context"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
)

// The first versions of the requests that belong to KIP-890's protocol.
const produceV2, endTxnV2, txnOffsetCommitV2 = 12, 5, 5

// The first versions of the requests that know the code PRODUCER_FENCED.
const initFencedVersion, fencedVersion = 4, 2

func (c *conn) txnCaller(id string, producerID int64, epoch int16, v2 bool) source.TxnCaller {
	return source.TxnCaller{
		TransactionalID: id, Producer: source.Producer{ID: producerID, Epoch: epoch}, UID: c.user.uid, Connection: c.number, V2: v2,
	}
}

// txnCode is refuse with the codes that clients expect of a transaction coordinator. Trouble that is not
// the client's own gets a code on which it tries again, since a commit that has failed may yet stand.
func (c *conn) txnCode(err error, knowsFenced bool) int16 {
	switch {
	case err == nil:
	case errors.Is(err, producers.ErrFenced) && knowsFenced:
		err = withCode(kerr.ProducerFenced, err)
	case errors.Is(err, source.ErrLateRequest):
		c.hangUp = true // if the client is still there after all, its next connection is the newest
		err = withCode(kerr.NotCoordinator, err)
	case errors.Is(err, fault.Closed):
		return kerr.NotCoordinator.Code
	case errors.Is(err, fault.OverLimit), codeOf(err) == kerr.KafkaStorageError.Code:
		err = withCode(kerr.CoordinatorNotAvailable, err)
	}
	code, _ := c.refuse("", err)
	return code
}

// initProducerID gives a producer without a transactional id a new id even if it asks to keep its own, as Kafka does.
func (c *conn) initProducerID(_ context.Context, request *kmsg.InitProducerIDRequest) kmsg.Response {
	var producer source.Producer
	var err error
	switch id := request.TransactionalID; {
	case id == nil:
		producer.ID, err = c.server.store.NewProducerID()
	case *id == "" || !utf8.ValidString(*id):
		err = fault.Invalid.Errorf("%.100q cannot be a transactional id", *id).Remedy("use 1 to %d bytes of UTF-8", maxTextBytes)
	case (request.ProducerID < 0) != (request.ProducerEpoch < 0):
		err = fault.Invalid.Errorf("the request has only one of a producer's id and its epoch")
	default:
		timeout := time.Duration(request.TransactionTimeoutMillis) * time.Millisecond
		producer, err = c.server.transactions.InitProducer(c.txnCaller(*id, request.ProducerID, request.ProducerEpoch, false), timeout)
	}
	if err != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: c.txnCode(err, request.Version >= initFencedVersion), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.InitProducerIDResponse{ProducerID: producer.ID, ProducerEpoch: producer.Epoch}
}

// addPartitionsToTxn adds all of them or none.
func (c *conn) addPartitionsToTxn(ctx context.Context, request *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	response, byTopic, code := kmsg.NewPtrAddPartitionsToTxnResponse(), map[string][]int32{}, int16(0)
	for _, asked := range request.Topics {
		topic, answered := c.partitionsOf(ctx, asked.Topic, toAppend), kmsg.AddPartitionsToTxnResponseTopic{Topic: asked.Topic}
		for _, number := range asked.Partitions {
			answer := kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: number}
			if _, err := topic.log(number, noEpoch); err != nil {
				answer.ErrorCode, _ = c.refuse(asked.Topic, err)
				code = kerr.OperationNotAttempted.Code
			}
			answered.Partitions = append(answered.Partitions, answer)
		}
		response.Topics, byTopic[asked.Topic] = append(response.Topics, answered), append(byTopic[asked.Topic], asked.Partitions...)
	}
	if code == 0 {
		caller := c.txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, false)
		code = c.txnCode(c.server.transactions.AddPartitions(caller, byTopic), request.Version >= fencedVersion)
	}
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			topic.Partitions[i].ErrorCode = cmp.Or(topic.Partitions[i].ErrorCode, code)
		}
	}
	return response
}

// storeInTransaction runs store, unless the batch's producer may not write to the partition now.
func (c *conn) storeInTransaction(request *kmsg.ProduceRequest, topic string, partition int32, b batch.Batch, store func() error) error {
	const firstAbortableVersion = 11
	if request.TransactionID == nil {
		return errInvalid(kerr.TransactionalIDAuthorizationFailed, "the batch belongs to a transaction, but the request names none")
	}
	caller := c.txnCaller(*request.TransactionID, b.ProducerID(), b.ProducerEpoch(), request.Version >= produceV2)
	err := c.server.transactions.Produce(caller, topic, int(partition), store)
	if errors.Is(err, producers.ErrTxnState) && request.Version >= firstAbortableVersion {
		return withCode(kerr.TransactionAbortable, err)
	}
	return err
}

// addOffsetsToTxn leaves it to TxnOffsetCommit to check the user's rights, which depend on the topics.
func (c *conn) addOffsetsToTxn(_ context.Context, request *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	err := c.server.transactions.AddOffsets(c.txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, false))
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.txnCode(err, request.Version >= fencedVersion)}
}

func (c *conn) txnOffsetCommit(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	const firstAbortableVersion = 4
	asked := make([]topicCommits, len(request.Topics))
	for i, t := range request.Topics {
		asked[i].topic = t.Topic
		for _, p := range t.Partitions {
			asked[i].add(p.Partition, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	caller := c.txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Version >= txnOffsetCommitV2)
	var code int16
	var stored bool
	c.server.coordinator.CommitInTransaction(c.asPeer(), request, func(refusal *kerr.Error) {
		if valid := c.checkCommits(ctx, request.Group, asked, refusal); len(valid) > 0 {
			err := c.server.transactions.CommitOffsets(caller, valid)
			if errors.Is(err, producers.ErrTxnState) && request.Version >= firstAbortableVersion {
				err = withCode(kerr.TransactionAbortable, err)
			}
			code, stored = c.txnCode(commitError(err), false), err == nil
		}
	})
	if stored { // the group's other members need not wait for this
		code = c.txnCode(c.server.transactions.SyncOffsets(), false)
	}
	response := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, t := range asked {
		answered := kmsg.TxnOffsetCommitResponseTopic{Topic: t.topic}
		for _, p := range t.answers(code) {
			answered.Partitions = append(answered.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

func (c *conn) endTxn(_ context.Context, request *kmsg.EndTxnRequest) kmsg.Response {
	caller := c.txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Version >= endTxnV2)
	next, err := c.server.transactions.End(caller, request.Commit)
	if err != nil {
		return &kmsg.EndTxnResponse{ErrorCode: c.txnCode(err, request.Version >= fencedVersion), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.EndTxnResponse{ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
