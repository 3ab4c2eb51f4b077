package listener

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

const zstdFetchVersion = 10

// The highest versions of Fetch that two clients speak. Both advance their position only by records that they receive.
const kafkaGoFetchVersion, kafkaJSFetchVersion = 10, 11

var errUnknownEpoch = fault.Damaged.Errorf("a batch has a leader epoch that this folder has not reached, and is sent without it").
	Remedy("its records are sound; check the disk, unless the partition was brought from another folder")

// fetchResponse says where its records lie instead of holding them. Of kmsg's, it uses only the version and the error.
type fetchResponse struct {
	kmsg.FetchResponse
	topics []fetchedTopic
}

type fetchedTopic struct {
	name       string
	topic      *engine.Topic // nil if there is none
	partitions []fetchedPartition
}

type fetchedPartition struct {
	asked              *kmsg.FetchRequestTopicPartition
	log                source.StorePartition
	errorCode          int16
	start, stable, end int64
	readCommitted      bool
	records            disk.Extent
	aborted            []batch.AbortedTxn
}

// readCommitted is the isolation level at which a client gets nothing from the stable offset on.
const readCommitted = 1

// limit is where the log ends for the client.
func (p *fetchedPartition) limit() int64 {
	if p.readCommitted {
		return p.stable
	}
	return p.end
}

// fetch keeps no sessions: a session id of 0 tells the client to name all its partitions each time.
func (c *conn) fetch(ctx context.Context, request *kmsg.FetchRequest) kmsg.Response {
	if request.SessionEpoch > 0 {
		return &fetchResponse{FetchResponse: kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}}
	}
	response := c.findPartitions(ctx, request)
	defer c.withholdDenied(ctx, response)
	if c.findRecords(ctx, request, response) || request.MaxWaitMillis <= 0 || !c.charge.park(c.charge.bytes) {
		return response
	}
	wake := make(chan struct{}, 1)
	for _, topic := range response.topics {
		for _, p := range topic.partitions {
			stop := p.log.Watch(wake)
			defer stop()
		}
	}
	timeout := time.After(min(time.Duration(request.MaxWaitMillis)*time.Millisecond, maxFetchWait))
	// It looks again before the first wait, since records may have come before the watch began.
	for waiting := true; !c.findRecords(ctx, request, response) && waiting; {
		select {
		case <-wake:
		case <-timeout:
			waiting = false
		case <-ctx.Done():
			waiting = false
		}
	}
	return response
}

// withholdDenied is for a right that has ended since the request came, so that no later record gets out.
func (c *conn) withholdDenied(ctx context.Context, response *fetchResponse) {
	for _, t := range response.topics {
		if !slices.ContainsFunc(t.partitions, func(p fetchedPartition) bool { return p.errorCode == 0 }) {
			continue
		}
		if code, _ := c.refuse(t.name, c.authorize(ctx, toRead, resource{name: t.name, topic: t.topic})); code != 0 {
			for i, p := range t.partitions {
				t.partitions[i] = fetchedPartition{asked: p.asked, errorCode: code, start: -1, stable: -1, end: -1}
			}
		}
	}
}

func (c *conn) findPartitions(ctx context.Context, request *kmsg.FetchRequest) *fetchResponse {
	response := &fetchResponse{topics: make([]fetchedTopic, len(request.Topics))}
	for i, asked := range request.Topics {
		topic := c.partitionsOf(ctx, asked.Topic, toRead)
		if topic.err == nil && request.Version < zstdFetchVersion && topic.Info().Settings.Compression == "zstd" {
			topic.err = errInvalid(kerr.UnsupportedCompressionType, "the client is too old to read zstd")
		}
		fetched := make([]fetchedPartition, len(asked.Partitions))
		for j := range fetched {
			p := &asked.Partitions[j]
			log, err := topic.log(p.Partition, p.CurrentLeaderEpoch)
			fetched[j] = fetchedPartition{asked: p, log: log, start: -1, stable: -1, end: -1, readCommitted: request.IsolationLevel == readCommitted}
			fetched[j].errorCode, _ = c.refuse(asked.Topic, err)
		}
		response.topics[i] = fetchedTopic{name: asked.Topic, topic: topic.Topic, partitions: fetched}
	}
	return response
}

// findRecords fills in what each partition has now, and reports whether that is reason to answer.
func (c *conn) findRecords(ctx context.Context, request *kmsg.FetchRequest, response *fetchResponse) (ready bool) {
	wait := &archiveWait{Context: ctx}
	defer wait.stop()
	room, total := min(int64(request.MaxBytes), maxFetchBytes), int64(0)
	for _, topic := range response.topics {
		for i := range topic.partitions {
			p := &topic.partitions[i]
			if p.errorCode != 0 {
				ready = true
				continue
			}
			switch err := p.findRecords(wait, min(int64(p.asked.PartitionMaxBytes), room-total), total == 0); {
			case err != nil && errors.Is(err, wait.Err()):
				ready = true // its download goes on, and the client asks again
			case err != nil:
				p.errorCode, _ = c.refuse(partitionPath(topic.name, p.asked.Partition), err)
			case p.errorCode == 0 && p.records.Size == 0 && p.records.Next > p.asked.FetchOffset:
				ready = p.answerFinalGap(request.Version) || ready
				continue
			case slices.ContainsFunc(p.records.Pieces, func(piece disk.Piece) bool { return piece.Head != nil }):
				c.server.report(partitionPath(topic.name, p.asked.Partition), errUnknownEpoch)
			}
			total += p.records.Size
			// If a size limit or a segment's end has left records out, waiting would not make the answer larger.
			ready = ready || p.errorCode != 0 || p.records.Size > 0 && p.records.Next < p.limit()
		}
	}
	return ready || total >= int64(request.MinBytes) || len(response.topics) == 0
}

// findRecords exceeds maxBytes only for a response's first batch. A consumer could otherwise never get past a large one.
func (p *fetchedPartition) findRecords(ctx context.Context, maxBytes int64, first bool) (err error) {
	p.records, p.aborted = disk.Extent{}, nil
	if p.start, p.stable, p.end, err = p.log.Offsets(); err != nil {
		return err
	}
	from := p.asked.FetchOffset
	if from < p.start || from > p.end {
		p.errorCode = kerr.OffsetOutOfRange.Code
		return nil
	}
	if from >= p.limit() || maxBytes <= 0 && !first {
		return nil
	}
	records, aborted, err := p.log.Extent(ctx, from, p.limit(), maxBytes, p.readCommitted)
	if errors.Is(err, fault.Damaged) {
		// Clients take a storage error to be temporary, and would silently try again for ever.
		return withCode(kerr.CorruptMessage, err)
	}
	if err == nil && (first || records.Size <= maxBytes) {
		p.records, p.aborted = records, aborted
	}
	return err
}

// answerFinalGap is for a fetch that has no record between its offset and the log's end, as
// compaction or a copy can leave it. It reports whether that is reason to answer at once.
//
// Most clients need an empty batch to bring their position to the end, and programs wait for that.
// KafkaJS ignores the batch and asks again, so it must wait as at the end of any log, or it would
// spin. kafka-go goes back to offset 1 after such a batch, so it is told that the log ends here.
func (p *fetchedPartition) answerFinalGap(version int16) (ready bool) {
	if version == kafkaGoFetchVersion {
		p.stable, p.end = min(p.stable, p.asked.FetchOffset), p.asked.FetchOffset
		return false
	}
	p.records.Add(disk.Piece{Head: batch.Gap(p.asked.FetchOffset, p.records.Next)}, 0)
	return version > kafkaJSFetchVersion
}
