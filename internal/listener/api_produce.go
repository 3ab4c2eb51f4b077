package listener

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// The first versions of Produce that hold v2 batches, and that may hold zstd.
const batchesVersion, zstdProduceVersion = 3, 7

const acksAll = -1

type produceAnswer = kmsg.ProduceResponseTopicPartition

func (c *conn) produce(ctx context.Context, request *kmsg.ProduceRequest) kmsg.Response {
	ctx = context.WithoutCancel(ctx) // a request that has been read is stored and answered, even by a server that is ending
	refusal := checkProduce(request)
	mayList := batch.MaxListed // in the whole response
	response := &kmsg.ProduceResponse{Topics: make([]kmsg.ProduceResponseTopic, len(request.Topics))}
	unsynced := unsyncedResponse{ProduceResponse: response}
	for i, asked := range request.Topics {
		unsynced.bytes += len(asked.Topic) + unsyncedEntryBytes*(1+len(asked.Partitions))
		topic := c.partitionsOf(ctx, asked.Topic, toAppend)
		topic.err = cmp.Or(refusal, topic.err)
		answers := make([]produceAnswer, len(asked.Partitions))
		for j, partition := range asked.Partitions {
			answer := &answers[j]
			answer.Default()
			answer.Partition, answer.BaseOffset = partition.Partition, -1
			stored, err := store(ctx, topic, partition.Records, request.Version, answer)
			if err == nil && request.Acks == acksAll {
				unsynced.batches = append(unsynced.batches, stored)
			} else if err != nil {
				answer.ErrorCode, answer.ErrorMessage = c.refuse(partitionPath(asked.Topic, partition.Partition), err)
				c.hangUp = request.Acks == 0
				answer.ErrorRecords = recordsAtFault(err, mayList)
				mayList -= len(answer.ErrorRecords)
				unsynced.bytes += len(*answer.ErrorMessage) + unsyncedEntryBytes*len(answer.ErrorRecords)
				// Each partition's message may quote the topic's name, which the request holds only once.
				if !c.charge.add(ctx, 0, max(2*len(*answer.ErrorMessage)-entryBytes, 0)) {
					return nil
				}
			}
		}
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: asked.Topic, Partitions: answers}
	}
	switch {
	case request.Acks == 0:
		return nil
	case len(unsynced.batches) > 0:
		return new(unsynced)
	}
	return response
}

// recordsAtFault lets a client tell a batch's bad records from the good ones that were refused with them (KIP-467).
func recordsAtFault(err error, maxListed int) (listed []kmsg.ProduceResponseTopicPartitionErrorRecord) {
	if refused, ok := errors.AsType[*batch.RecordsError](err); ok && len(refused.Records) <= maxListed {
		for _, r := range refused.Records {
			cause := r.Cause.Error()
			listed = append(listed, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: &cause})
		}
	}
	return listed
}

func checkProduce(request *kmsg.ProduceRequest) error {
	switch {
	case request.Version < batchesVersion:
		return withCode(kerr.UnsupportedVersion, fault.Invalid.Errorf("the client writes a format from before Kafka 0.11").
			Remedy("upgrade it, or tell it that the broker is newer"))
	case request.Acks < acksAll || request.Acks > 1:
		return errInvalid(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or all", request.Acks)
	case request.TransactionID != nil:
		return errNoTransactions
	}
	return nil
}

// store checks and appends one partition's batch, and fills in the answer.
func store(ctx context.Context, topic partitions, records []byte, version int16, answer *produceAnswer) (stored unsyncedBatch, err error) {
	partition, err := topic.log(answer.Partition, noEpoch)
	if err != nil {
		return stored, err
	}
	if len(records) >= batch.HeaderBytes && batch.Batch(records).Codec() == batch.Zstd && version < zstdProduceVersion {
		return stored, errInvalid(kerr.UnsupportedCompressionType, "Produce version %d cannot hold zstd", version)
	}
	appended, receipt, err := topic.Produce().AppendBatch(ctx, int(answer.Partition), records)
	if err != nil {
		return stored, invalidAs(kerr.InvalidRecord, err)
	}
	answer.BaseOffset = receipt.Offset
	if appended.Stamp().AppendTime {
		answer.LogAppendTime = receipt.Timestamp
	}
	if start, _, err := partition.Bounds(ctx); err == nil {
		answer.LogStartOffset = start
	}
	// A retry waits for the sync too: its batch was stored by the first try, but may not be durable yet.
	return unsyncedBatch{topic.Info().Name, partition, receipt.Offset + appended.Span(), answer}, nil
}

// initProducerID gives a new id even to a producer that asks to keep its own, as Kafka does outside transactions.
func (c *conn) initProducerID(_ context.Context, request *kmsg.InitProducerIDRequest) kmsg.Response {
	id, err := int64(0), errNoTransactions
	if request.TransactionalID == nil {
		id, err = c.server.store.NewProducerID()
	}
	if err != nil {
		code, _ := c.refuse("", err)
		return &kmsg.InitProducerIDResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.InitProducerIDResponse{ProducerID: id}
}
