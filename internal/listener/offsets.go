package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// What ListOffsets takes in place of a timestamp.
const (
	latestOffset    = -1
	earliestOffset  = -2
	offsetOfMaxTime = -3
)

func (c *conn) listOffsets(ctx context.Context, request *kmsg.ListOffsetsRequest) kmsg.Response {
	response := kmsg.NewPtrListOffsetsResponse()
	for _, asked := range request.Topics {
		topic, topicErr := c.topic(ctx, asked.Topic, toRead)
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			answer, err := &answers[i], topicErr
			*answer = kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Timestamp: -1, Offset: -1, LeaderEpoch: -1}
			if err == nil {
				err = c.listOffset(ctx, topic, p, answer)
			}
			if answer.ErrorCode, _ = c.refuse(asked.Topic, err); answer.Offset >= 0 {
				answer.LeaderEpoch = c.server.leaderEpoch
			}
		}
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: asked.Topic, Partitions: answers})
	}
	return response
}

func (c *conn) listOffset(ctx context.Context, topic *engine.Topic, asked kmsg.ListOffsetsRequestTopicPartition, answer *kmsg.ListOffsetsResponseTopicPartition) error {
	log, err := c.server.partitionOf(topic, asked.Partition, asked.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	start, end, err := log.Bounds(ctx)
	switch {
	case err != nil:
	case asked.Timestamp == latestOffset:
		answer.Offset = end
	case asked.Timestamp == earliestOffset:
		answer.Offset = start
	case asked.Timestamp == offsetOfMaxTime:
		answer.Offset, answer.Timestamp, err = newestRecord(ctx, log)
	case asked.Timestamp < 0:
		err = withCode(kerr.UnsupportedVersion, fault.Invalid.Errorf("ListOffsets does not take the timestamp %d", asked.Timestamp))
	default:
		answer.Offset, answer.Timestamp, err = firstRecordSince(ctx, log, asked.Timestamp)
	}
	return err
}

// firstRecordSince returns the offset and timestamp of the first record that is stamped at or after a time, or -1 and -1.
func firstRecordSince(ctx context.Context, log source.Reader, since int64) (offset, timestamp int64, err error) {
	from, found, err := log.OffsetForTime(ctx, since)
	if err != nil || !found {
		return -1, -1, err
	}
	for rec, err := range source.Records(ctx, log, from, source.NoEnd) {
		if err != nil {
			return -1, -1, err
		}
		return rec.Offset, rec.Timestamp, nil
	}
	return -1, -1, nil
}

// newestRecord returns the offset and timestamp of the first record with the largest timestamp, or -1 and -1.
func newestRecord(ctx context.Context, log source.Reader) (offset, timestamp int64, err error) {
	status, err := log.Status(ctx)
	if err != nil || status.LastTimestamp == batch.NoTimestamp {
		return -1, -1, err
	}
	if offset, timestamp, err = firstRecordSince(ctx, log, status.LastTimestamp); err != nil || offset >= 0 {
		return offset, timestamp, err
	}
	// The segment's largest timestamp is that of a deleted record.
	for rec, err := range source.Records(ctx, log, status.StartOffset, status.EndOffset) {
		if err != nil {
			return -1, -1, err
		}
		if rec.Timestamp > timestamp {
			offset, timestamp = rec.Offset, rec.Timestamp
		}
	}
	return offset, timestamp, nil
}

// offsetForLeaderEpoch tells a consumer where an epoch ends. If it has read further than that, the log has lost its tail.
func (c *conn) offsetForLeaderEpoch(ctx context.Context, request *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, asked := range request.Topics {
		topic, topicErr := c.topic(ctx, asked.Topic, toRead)
		answers := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			answer, err := &answers[i], topicErr
			*answer = kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: -1, EndOffset: -1}
			var log source.StorePartition
			if err == nil {
				log, err = c.server.partitionOf(topic, p.Partition, p.CurrentLeaderEpoch)
			}
			if err == nil && 0 <= p.LeaderEpoch && p.LeaderEpoch <= c.server.leaderEpoch {
				answer.LeaderEpoch = p.LeaderEpoch
				answer.EndOffset, err = log.EndOfEpoch(p.LeaderEpoch)
			}
			answer.ErrorCode, _ = c.refuse(asked.Topic, err)
		}
		response.Topics = append(response.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: asked.Topic, Partitions: answers})
	}
	return response
}

func (c *conn) deleteRecords(ctx context.Context, request *kmsg.DeleteRecordsRequest) kmsg.Response {
	response := kmsg.NewPtrDeleteRecordsResponse()
	for _, asked := range request.Topics {
		topic, topicErr := c.topic(ctx, asked.Topic, toDeleteRecords)
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			start, err := int64(-1), topicErr
			if err == nil {
				start, err = c.deleteBefore(ctx, topic, int(p.Partition), p.Offset)
			}
			code, _ := c.refuse(partitionPath(asked.Topic, p.Partition), err)
			answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: start, ErrorCode: code}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: answers})
	}
	return response
}

// deleteBefore returns the partition's new start.
func (c *conn) deleteBefore(ctx context.Context, topic *engine.Topic, number int, offset int64) (int64, error) {
	log, err := topic.Partition(number)
	if err != nil {
		return -1, err
	}
	if !topic.Info().Settings.Delete {
		return -1, fault.NotPermitted.Errorf("records cannot be deleted, since cleanup.policy lacks delete")
	}
	start, end, err := log.Bounds(ctx)
	if offset == latestOffset {
		offset = end
	}
	if err == nil {
		err = topic.DeleterFor(c.user.uid).DeleteBefore(ctx, number, offset)
	}
	if err != nil {
		return -1, invalidAs(kerr.OffsetOutOfRange, err)
	}
	return max(start, offset), nil
}
