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
		TransactionalID: id, Producer: source.Producer{ID: producerID, Epoch: epoch}, UID: c.principal.uid, Connection: c.number, V2: v2,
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
func (c *conn) initProducerID(ctx context.Context, request *kmsg.InitProducerIDRequest) kmsg.Response {
	var producer source.Producer
	act := toTransact
	if request.TransactionalID == nil {
		act = toWriteIdempotently
	}
	err := c.authorize(ctx, act, named(valueOf(request.TransactionalID)))
	switch id := request.TransactionalID; {
	case err != nil:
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
	denied := c.authorize(ctx, toTransact, named(request.TransactionalID))
	for _, asked := range request.Topics {
		topic, answered := c.partitionsOf(ctx, asked.Topic, toAppend), kmsg.AddPartitionsToTxnResponseTopic{Topic: asked.Topic}
		topic.err = cmp.Or(denied, topic.err)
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
	if code == 0 && denied == nil {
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

// authorizeTxnOffsets leaves the topics to TxnOffsetCommit, which names them.
func (c *conn) authorizeTxnOffsets(ctx context.Context, id, group string) error {
	return cmp.Or(c.authorize(ctx, toTransact, named(id)), c.authorize(ctx, toUseGroup, named(group)))
}

func (c *conn) addOffsetsToTxn(ctx context.Context, request *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	err := c.authorizeTxnOffsets(ctx, request.TransactionalID, request.Group)
	if err == nil {
		err = c.server.transactions.AddOffsets(c.txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, false))
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.txnCode(err, request.Version >= fencedVersion)}
}

func (c *conn) txnOffsetCommit(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	asked := make([]topicCommits, len(request.Topics))
	for i, t := range request.Topics {
		asked[i].topic = t.Topic
		for _, p := range t.Partitions {
			asked[i].add(p.Partition, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	code := c.txnCode(c.authorizeTxnOffsets(ctx, request.TransactionalID, request.Group), false)
	if code == 0 {
		code = c.commitInTransaction(ctx, request, asked)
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

// commitInTransaction returns the code for the commits that are not refused by themselves.
func (c *conn) commitInTransaction(ctx context.Context, request *kmsg.TxnOffsetCommitRequest, asked []topicCommits) (code int16) {
	const firstAbortableVersion = 4
	caller := c.txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Version >= txnOffsetCommitV2)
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
		return c.txnCode(c.server.transactions.SyncOffsets(), false)
	}
	return code
}

func (c *conn) endTxn(ctx context.Context, request *kmsg.EndTxnRequest) kmsg.Response {
	var next source.Producer
	err := c.authorize(ctx, toTransact, named(request.TransactionalID))
	if err == nil {
		caller := c.txnCaller(request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Version >= endTxnV2)
		next, err = c.server.transactions.End(caller, request.Commit)
	}
	if err != nil {
		return &kmsg.EndTxnResponse{ErrorCode: c.txnCode(err, request.Version >= fencedVersion), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.EndTxnResponse{ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
