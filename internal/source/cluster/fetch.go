package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// fetchResult is one partition's part of a fetch. Once made it never changes, so readers share it.
type fetchResult struct {
	// It covers the offsets [from, next), of a log that readers may see up to stable.
	from, next, stable int64
	batches            []fetchedBatch
	seen               leadership
}

type fetchedBatch struct {
	batch.Batch
	visible bool
}

type fetchAnswer = kmsg.FetchResponseTopicPartition

// fetchRequest is where to read a partition, and about how much.
type fetchRequest struct {
	partition   *partition
	from, bytes int64
	seen        leadership
}

func (p *partition) fetchRequest(from, bytes int64) fetchRequest {
	return fetchRequest{p, from, bytes, p.leadership()}
}

// fetch asks a broker once. An answer is nil where it gave none.
func (s *Source) fetch(ctx context.Context, broker kmsg.Requestor, requests []fetchRequest, waitMillis int32) ([]*fetchAnswer, error) {
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MaxWaitMillis, req.MinBytes, req.MaxBytes = s.isolation(), waitMillis, 1, int32(s.config.FetchBytes)
	type name struct {
		topic  string
		id     [16]byte
		number int32
	}
	// A response names a topic by its id or by its name, as its version has it.
	topics, places := map[*topic]int{}, make(map[name]int, 2*len(requests))
	for i, request := range requests {
		t, number := request.partition.topic, request.partition.number
		if _, seen := topics[t]; !seen {
			topics[t] = len(req.Topics)
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: t.name, TopicID: t.id})
		}
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = number, request.from, int32(request.bytes)
		wanted.CurrentLeaderEpoch = request.seen.epoch
		req.Topics[topics[t]].Partitions = append(req.Topics[topics[t]].Partitions, wanted)
		places[name{topic: t.name, number: number}], places[name{id: t.id, number: number}] = i, i
	}
	resp, err := ask(ctx, broker, req)
	answers := make([]*fetchAnswer, len(requests))
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			if place, asked := places[name{t.Topic, t.TopicID, t.Partitions[i].Partition}]; asked {
				answers[place] = &t.Partitions[i]
			}
		}
	}
	return answers, cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode))
}

// fetchOne asks a leader once about one partition.
func (p *partition) fetchOne(ctx context.Context, leader kmsg.Requestor, from, bytes int64) (*fetchResult, error) {
	s, request := p.topic.source, p.fetchRequest(from, bytes)
	// The broker may take its time over records that are known to be there. It answers as soon
	// as it has them, but gives up on remote storage when the wait is over.
	var waitMillis int32
	if b := p.bounds.Load(); b != nil && from < b.stable {
		waitMillis = s.requestMillis()
	}
	answers, err := s.fetch(ctx, leader, []fetchRequest{request}, waitMillis)
	if err != nil {
		return nil, err
	}
	return request.parse(answers[0])
}

// fetchBatches returns what there is from an offset on, without waiting for more.
func (p *partition) fetchBatches(ctx context.Context, from, bytes int64) (c *fetchResult, err error) {
	err = p.onLeader(ctx, "read", func(ctx context.Context, leader kmsg.Requestor) (err error) {
		expected := p.end()
		c, err = p.fetchOne(ctx, leader, from, bytes)
		bytes = min(bytes, minFetchBytes) // the next try asks for less, in case the link is slow
		if err != nil || c.next > from || from >= max(expected, c.stable) {
			return err
		}
		// Records were expected and none came. A new leader hides its last records until its followers
		// have reported, and remote storage needs a wait, which fetchOne allows once the bounds are known.
		if b, err := p.refreshBounds(ctx); err != nil || b.stable <= from {
			return err
		}
		return errUnanswered
	})
	if err == nil {
		p.raiseEnd(c.stable)
	}
	return c, err
}

// parse verifies the batches of an answer, and marks those that a reader must not see.
func (r fetchRequest) parse(answer *fetchAnswer) (*fetchResult, error) {
	p, from := r.partition, r.from
	if answer == nil {
		return nil, errUnanswered
	}
	if err := kerr.ErrorForCode(answer.ErrorCode); errors.Is(err, kerr.OffsetOutOfRange) {
		return nil, fault.Stale.Errorf("the broker no longer has offset %d of %s", from, p.Path()).
			Remedy("open the file again, to start at the new head")
	} else if errors.Is(err, kerr.CorruptMessage) {
		return nil, fault.Damaged.Errorf("%s, at offset %d: the leader finds its batch damaged", p.Path(), from).
			Remedy("see the leader's log, and check its disk")
	} else if err != nil {
		return nil, lacking(err, "Read", p.topic.name)
	}
	c := &fetchResult{from: from, next: from, stable: answer.HighWatermark, seen: r.seen}
	if p.topic.source.opts.Settings.ReadCommitted && answer.LastStableOffset >= 0 {
		c.stable = answer.LastStableOffset
	}
	hides := newAbortFilter(answer.AbortedTransactions)
	for rest := answer.RecordBatches; len(rest) > 0; {
		if old := oldMessageAt(rest); old != nil && c.next == from {
			return nil, fault.Damaged.Errorf("%s, at offset %d: %w", p.Path(), from, old)
		}
		b, err := firstBatch(rest)
		if err != nil && c.next == from {
			return nil, fault.Damaged.Errorf("%s, at offset %d: %w", p.Path(), from, err).Remedy("check the leader's disk")
		}
		if b == nil { // the next fetch starts at this batch, and reports it if it is damaged
			break
		}
		rest = rest[len(b):]
		hidden := hides(b) // it must see every batch
		if b.NextOffset() > c.next {
			c.batches, c.next = append(c.batches, fetchedBatch{b, !hidden && b.Count() > 0}), b.NextOffset()
		}
	}
	return c, nil
}

// firstBatch returns nil for a batch that the fetch's size limit has cut short.
func firstBatch(data []byte) (batch.Batch, error) {
	const prefixBytes = 12 // the offset and the length, in every message format
	if len(data) < prefixBytes {
		return nil, nil
	}
	if size := batch.Batch(data).Size(); size > len(data) && size <= batch.MaxBytes {
		return nil, nil
	}
	size, err := batch.Frame(data)
	if err != nil {
		return nil, err
	}
	b := batch.Batch(data[:size:size])
	if err := b.Verify(); err != nil {
		return nil, fmt.Errorf("offsets %d-%d: %w", b.BaseOffset(), b.NextOffset()-1, err)
	}
	return b, nil
}

// newAbortFilter returns what tells, for each batch in turn, whether a reader must not see it.
// A broker lists where aborted transactions start, and each lasts until its producer's abort marker.
func newAbortFilter(listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) func(batch.Batch) bool {
	slices.SortFunc(listed, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	open := batch.Aborted{}
	return func(b batch.Batch) bool {
		for ; len(listed) > 0 && listed[0].FirstOffset < b.NextOffset(); listed = listed[1:] {
			open.Add(batch.AbortedTxn{ProducerID: listed[0].ProducerID, First: listed[0].FirstOffset, Last: math.MaxInt64})
		}
		if b.Control() {
			if _, aborts := b.Marker(); aborts {
				delete(open, b.ProducerID())
			}
		}
		return open.Hides(b)
	}
}

// oldMessageError is a fetch that starts with an intact message in the format v0 or v1.
type oldMessageError struct {
	version int
	next    int64
}

func (e *oldMessageError) Error() string { return batch.ErrOldFormat.Error() }

// oldMessageAt returns nil unless data starts with such a message.
func oldMessageAt(data []byte) *oldMessageError {
	if message := batch.OldMessage(data[:min(batch.OldSize(data), len(data))]); message.Valid() {
		return &oldMessageError{message.Version(), message.NextOffset()}
	}
	return nil
}

// explainOldFormat finds where the old messages end. It bisects, since a topic's format is only ever raised.
func (p *partition) explainOldFormat(ctx context.Context, from int64, first *oldMessageError) error {
	stable, err := p.StableEnd(ctx)
	if err != nil {
		return err
	}
	var versions batch.OldVersions
	versions[first.version] = true
	low, high := first.next, stable
	for low < high {
		middle := low + (high-low)/2
		_, err := p.fetchBatches(ctx, middle, 1)
		if old, ok := errors.AsType[*oldMessageError](err); ok {
			low, versions[old.version] = max(old.next, middle+1), true
		} else if err != nil {
			return err
		} else {
			high = middle
		}
	}
	next, remedy := "no later offset can be read", "read them with Kafka's own consumer"
	if low < stable {
		next = fmt.Sprintf("the first offset that can be read is %d", low)
		remedy = fmt.Sprintf("read %s/offset/%d-, and the older records with Kafka's own consumer", p.Path(), low)
	}
	return fault.Damaged.Errorf("%s: offsets %d-%d have message %s: %w; %s", p.Path(), from, low-1, versions, batch.ErrOldFormat, next).
		Remedy("%s", remedy)
}
