package listener

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
)

// The first versions of Produce that hold v2 batches, and that may hold zstd.
const batchesVersion, zstdProduceVersion = 3, 7

const acksAll = -1

type produceAnswer = kmsg.ProduceResponseTopicPartition

func (c *conn) produce(ctx context.Context, request *kmsg.ProduceRequest) kmsg.Response {
	ctx = context.WithoutCancel(ctx) // a request that has been read is stored and answered, even by a server that is ending
	refusal := checkProduce(request)
	if refusal == nil && request.TransactionID != nil && hasTransactionalBatch(request) {
		refusal = c.authorize(ctx, toTransact, named(*request.TransactionID))
	}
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
			stored, err := c.store(ctx, request, topic, partition.Records, answer)
			// A transaction goes on after a power cut, so it must not be told of a batch that this could take.
			if err == nil && (request.Acks == acksAll || request.TransactionID != nil) {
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

func hasTransactionalBatch(request *kmsg.ProduceRequest) bool {
	for _, topic := range request.Topics {
		for _, partition := range topic.Partitions {
			if isTransactional(partition.Records) {
				return true
			}
		}
	}
	return false
}

func isTransactional(records []byte) bool {
	return len(records) >= batch.HeaderBytes && batch.Batch(records).Transactional()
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
	case request.Acks == 0 && request.TransactionID != nil:
		return errInvalid(kerr.InvalidRequiredAcks, "acks is 0, but a transaction must learn of each failure")
	}
	return nil
}

// store checks and appends one partition's batch, and fills in the answer.
func (c *conn) store(
	ctx context.Context, request *kmsg.ProduceRequest, topic partitions, records []byte, answer *produceAnswer,
) (stored unsyncedBatch, err error) {
	partition, err := topic.log(answer.Partition, noEpoch)
	if err != nil {
		return stored, err
	}
	header, hasHeader := batch.Batch(records), len(records) >= batch.HeaderBytes
	if hasHeader && header.Codec() == batch.Zstd && request.Version < zstdProduceVersion {
		return stored, errInvalid(kerr.UnsupportedCompressionType, "Produce version %d cannot hold zstd", request.Version)
	}
	var appended batch.Batch
	var receipt producers.Receipt
	store := func() (err error) {
		appended, receipt, err = topic.Produce().AppendBatch(ctx, int(answer.Partition), records)
		return err
	}
	if isTransactional(records) {
		err = c.storeInTransaction(request, topic.Info().Name, answer.Partition, header, store)
	} else {
		err = store()
	}
	if err != nil {
		return stored, invalidAs(kerr.InvalidRecord, err)
	}
	answer.BaseOffset = receipt.Offset
	if appended.Stamp().AppendTime {
		answer.LogAppendTime = receipt.Timestamp
	}
	if start, _, _, err := partition.Offsets(); err == nil {
		answer.LogStartOffset = start
	}
	// A retry waits for the sync too: its batch was stored by the first try, but may not be durable yet.
	return unsyncedBatch{topic.Info().Name, partition, receipt.Offset + appended.Span(), answer}, nil
}
