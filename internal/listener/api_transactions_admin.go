package listener

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
)

// kafkaTxnStates is all that a filter may name.
var kafkaTxnStates = []string{
	"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence",
}

func (c *conn) listTransactions(ctx context.Context, request *kmsg.ListTransactionsRequest) kmsg.Response {
	pattern := valueOf(request.TransactionalIDPattern)
	matcher, err := compilePattern(pattern)
	if code, _ := c.refuse("", err); err != nil {
		return &kmsg.ListTransactionsResponse{ErrorCode: code}
	}
	response, states, now := kmsg.NewPtrListTransactionsResponse(), map[source.TxnState]bool{}, c.server.engine.Options().Now()
	for _, state := range distinct(request.StateFilters) {
		if states[source.TxnState(state)] = true; !slices.Contains(kafkaTxnStates, state) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}
	slices.Sort(request.ProducerIDFilters)
	all := c.server.transactions.List()
	slices.SortFunc(all, func(a, b source.Transaction) int { return strings.Compare(a.ID, b.ID) })
	for _, t := range all {
		_, isNamed := slices.BinarySearch(request.ProducerIDFilters, t.Producer.ID)
		isLong := t.State == source.TxnOngoing && now.Sub(t.Began).Milliseconds() > request.DurationFilterMillis
		switch {
		case len(states) > 0 && !states[t.State], len(request.ProducerIDFilters) > 0 && !isNamed:
		case request.DurationFilterMillis >= 0 && !isLong, pattern != "" && !matcher.MatchString(t.ID):
		case c.authorize(ctx, toDescribeTxnID, named(t.ID)) != nil:
		case !c.charge.add(ctx, 1, 2*len(t.ID)):
			return nil
		default:
			response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: t.ID, ProducerID: t.Producer.ID, TransactionState: string(t.State),
			})
		}
	}
	return response
}

func (c *conn) describeTransactions(ctx context.Context, request *kmsg.DescribeTransactionsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeTransactionsResponse()
	for _, id := range distinct(request.TransactionalIDs) {
		described := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
		switch t, known := c.server.transactions.Describe(id); {
		case c.authorize(ctx, toDescribeTxnID, named(id)) != nil:
			described.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		case !known:
			described.ErrorCode = kerr.TransactionalIDNotFound.Code
		default:
			described.State, described.TimeoutMillis, described.StartTimestamp = string(t.State), int32(t.Timeout.Milliseconds()), -1
			described.ProducerID, described.ProducerEpoch = t.Producer.ID, t.Producer.Epoch
			if t.State == source.TxnOngoing {
				described.StartTimestamp = t.Began.UnixMilli()
			}
			for _, topic := range slices.Sorted(maps.Keys(t.Partitions)) {
				if _, err := c.topic(ctx, topic, toDescribe); errors.Is(err, fault.Denied) {
					continue
				}
				if !c.charge.add(ctx, 1, 2*4*len(t.Partitions[topic])) {
					return nil
				}
				described.Topics = append(described.Topics,
					kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: t.Partitions[topic]})
			}
		}
		response.TransactionStates = append(response.TransactionStates, described)
	}
	return response
}

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func (c *conn) describeProducers(ctx context.Context, request *kmsg.DescribeProducersRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeProducersResponse()
	for _, asked := range request.Topics {
		topic, answered := c.partitionsOf(ctx, asked.Topic, toRead), kmsg.DescribeProducersResponseTopic{Topic: asked.Topic}
		for _, number := range asked.Partitions {
			answer := kmsg.DescribeProducersResponseTopicPartition{Partition: number}
			log, err := topic.log(number, noEpoch)
			if err == nil {
				answer.ActiveProducers, err = activeProducers(log)
			}
			answer.ErrorCode, answer.ErrorMessage = c.refuse(asked.Topic, err)
			if !c.charge.add(ctx, 0, partitionAnswerBytes*len(answer.ActiveProducers)) {
				return nil
			}
			answered.Partitions = append(answered.Partitions, answer)
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

func activeProducers(log source.StorePartition) (active []activeProducer, err error) {
	open, err := log.OpenTransactions()
	if err != nil {
		return nil, err
	}
	firsts := map[int64]int64{}
	for _, t := range open {
		firsts[t.Producer.ID] = t.First
	}
	states, err := log.Producers()
	for _, p := range states {
		first, isOpen := firsts[p.ID]
		if !isOpen {
			first = -1
		}
		active = append(active, activeProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp, CurrentTxnStartOffset: first,
		})
	}
	slices.SortFunc(active, func(a, b activeProducer) int { return cmp.Compare(a.ProducerID, b.ProducerID) })
	return active, err
}

// writeTxnMarkers is how kafka-transactions aborts. A marker in one partition alone could tear a transaction, so all of it is aborted.
func (c *conn) writeTxnMarkers(ctx context.Context, request *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, marker := range request.Markers {
		answered := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, asked := range marker.Topics {
			topic, answers := c.partitionsOf(ctx, asked.Topic, toAbort), kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: asked.Topic}
			for _, number := range asked.Partitions {
				code, _ := c.refuse(partitionPath(asked.Topic, number), c.abort(topic, number, &marker))
				answers.Partitions = append(answers.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: number, ErrorCode: code})
			}
			answered.Topics = append(answered.Topics, answers)
		}
		response.Markers = append(response.Markers, answered)
	}
	return response
}

// abort does nothing if the producer has no open transaction in the partition.
func (c *conn) abort(topic partitions, number int32, marker *kmsg.WriteTxnMarkersRequestMarker) error {
	if _, err := topic.log(number, noEpoch); err != nil {
		return err
	}
	if marker.Committed {
		return errInvalid(kerr.ClusterAuthorizationFailed, "only a transaction's own producer can commit it")
	}
	var fenced error
	_, err := topic.DeleterNamed(c.principal.String()).Abort(int(number), func(t source.OpenTransaction) bool {
		if t.Producer.ID == marker.ProducerID && t.Producer.Epoch != marker.ProducerEpoch {
			fenced = fault.Invalid.Errorf("%w: its open transaction has the epoch %d", producers.ErrFenced, t.Producer.Epoch)
		}
		return t.Producer == source.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch}
	})
	return cmp.Or(err, fenced)
}
