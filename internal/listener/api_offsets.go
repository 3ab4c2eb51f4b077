package listener

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// What ListOffsets takes in place of a timestamp.
const (
	latestOffset    = -1
	earliestOffset  = -2
	offsetOfMaxTime = -3
	// These three are about tiered storage, which is the archive.
	earliestLocal   = -4
	latestTiered    = -5
	earliestPending = -6
)

func (c *conn) listOffsets(ctx context.Context, request *kmsg.ListOffsetsRequest) kmsg.Response {
	response := kmsg.NewPtrListOffsetsResponse()
	for _, asked := range request.Topics {
		topic := c.partitionsOf(ctx, asked.Topic, toListOffsets)
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			answer := &answers[i]
			*answer = kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Timestamp: -1, Offset: -1, LeaderEpoch: noEpoch}
			log, err := topic.log(p.Partition, p.CurrentLeaderEpoch)
			if err == nil {
				answer.Offset, answer.Timestamp, err = findOffset(ctx, log, p.Timestamp, request.IsolationLevel)
			}
			answer.ErrorCode, _ = c.refuse(asked.Topic, err)
			if answer.Offset >= 0 {
				answer.LeaderEpoch = c.server.leaderEpoch
			}
		}
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: asked.Topic, Partitions: answers})
	}
	return response
}

// findOffset gives -1 for an offset or a timestamp that there is none of.
func findOffset(ctx context.Context, log source.StorePartition, asked int64, isolation int8) (offset, timestamp int64, err error) {
	start, stable, end, err := log.Offsets()
	if isolation == readCommitted {
		end = stable
	}
	switch {
	case err != nil:
		return -1, -1, err
	case asked == latestOffset:
		return end, -1, nil
	case asked == earliestOffset:
		return start, -1, nil
	case asked == offsetOfMaxTime:
		return newestRecord(ctx, log, end)
	case earliestPending <= asked && asked <= earliestLocal:
		offset, err = tieredOffset(ctx, log, asked)
		return offset, -1, err
	case asked < 0:
		return -1, -1, errInvalid(kerr.UnsupportedVersion, "ListOffsets does not take the timestamp %d", asked)
	}
	return log.RecordForTime(ctx, asked, end)
}

// tieredOffset gives -1 for what is in the archive or awaits it, if there is none.
func tieredOffset(ctx context.Context, log source.StorePartition, asked int64) (int64, error) {
	switch status, err := log.Status(ctx); {
	case err != nil:
		return -1, err
	case status.Archive == nil && asked == earliestLocal:
		return status.StartOffset, nil
	case status.Archive == nil:
		return -1, nil
	case asked == earliestLocal:
		return max(status.StartOffset, status.Archive.LocalStart), nil
	case asked == latestTiered:
		return max(status.Archive.EndOffset, 0) - 1, nil
	default:
		return max(status.StartOffset, status.Archive.EndOffset), nil
	}
}

// newestRecord returns the offset and timestamp of the first record with the largest timestamp, or -1 and -1.
func newestRecord(ctx context.Context, log source.StorePartition, end int64) (offset, timestamp int64, err error) {
	status, err := log.Status(ctx)
	if err != nil || status.LastTimestamp == batch.NoTimestamp {
		return -1, -1, err
	}
	if offset, timestamp, err = log.RecordForTime(ctx, status.LastTimestamp, end); err != nil || offset >= 0 {
		return offset, timestamp, err
	}
	// The segment's largest timestamp is that of a deleted record, or of one that is held back.
	for rec, err := range source.Records(ctx, log, status.StartOffset, end) {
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
		topic := c.partitionsOf(ctx, asked.Topic, toFindEpoch)
		answers := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			answer := &answers[i]
			*answer = kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: noEpoch, EndOffset: -1}
			log, err := topic.log(p.Partition, p.CurrentLeaderEpoch)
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
		topic := c.partitionsOf(ctx, asked.Topic, toDeleteRecords)
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			start, err := c.deleteBefore(ctx, topic, p.Partition, p.Offset)
			code, _ := c.refuse(partitionPath(asked.Topic, p.Partition), err)
			answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: start, ErrorCode: code}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: answers})
	}
	return response
}

// deleteBefore returns the partition's new start.
func (c *conn) deleteBefore(ctx context.Context, topic partitions, number int32, offset int64) (int64, error) {
	log, err := topic.log(number, noEpoch)
	if err != nil {
		return -1, err
	}
	if !topic.Info().Settings.Delete {
		return -1, fault.NotPermitted.Errorf("records cannot be deleted, since cleanup.policy lacks delete")
	}
	start, _, end, err := log.Offsets()
	if offset == latestOffset {
		offset = end
	}
	if err == nil {
		err = topic.DeleterNamed(c.principal.String()).DeleteBefore(ctx, int(number), offset)
	}
	if err != nil {
		return -1, invalidAs(kerr.OffsetOutOfRange, err)
	}
	return max(start, offset), nil
}
